#include "run/text/tokenizer/merge.h"

void merger_free(merger *self) {
    free(self->symbols);
    free(self->heap);
}

/* The symbols that are left form a list. The first is never absorbed, and the last points past the end. */
typedef struct merge_symbol {
    uint32_t previous, next;
    merge_rule rule; /* For merging with the next. A heap entry with another rank is out of date. */
} merge_symbol;

typedef struct {
    const merger *self;
    int32_t *ids;
    merge_symbol *symbols;
    uint32_t count;
    uint64_t *heap; /* Rank in the high half and position in the low, so the least entry goes first. */
    size_t waiting;
} merging;

static void push(merging *word, uint64_t entry) {
    size_t at = word->waiting++;
    for (; at && word->heap[(at - 1) / 2] > entry; at = (at - 1) / 2)
        word->heap[at] = word->heap[(at - 1) / 2];
    word->heap[at] = entry;
}

static uint64_t pop(merging *word) {
    uint64_t *heap = word->heap, least = heap[0], moved = heap[--word->waiting];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < word->waiting; at = child) {
        child += child + 1 < word->waiting && heap[child + 1] < heap[child];
        if (moved <= heap[child]) break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
    return least;
}

static void rank_pair(merging *word, uint32_t at) {
    uint32_t next = word->symbols[at].next;
    merge_rule rule = { 0 };
    if (next < word->count)
        rule = word->self->find(word->self->rules, word->ids, at, next, word->symbols[next].next);
    word->symbols[at].rule = rule;
    if (rule.rank) push(word, (uint64_t)rule.rank << 32 | at);
}

static void absorb_next(merging *word, uint32_t at) {
    merge_symbol *symbol = &word->symbols[at], *absorbed = &word->symbols[symbol->next];
    word->ids[at] = symbol->rule.result;
    absorbed->rule.rank = 0;
    symbol->next = absorbed->next;
    if (symbol->next < word->count) word->symbols[symbol->next].previous = at;
    if (at) rank_pair(word, symbol->previous);
    rank_pair(word, at);
}

static bool reserve(merger *self, size_t count, gguf_error *err) {
    merge_symbol *symbols = gguf_grow(self->symbols, &self->symbol_capacity, count, sizeof *symbols, err);
    if (!symbols) return false;
    self->symbols = symbols;
    /* Each merge takes one entry out and puts at most two in. */
    uint64_t *heap = gguf_grow(self->heap, &self->heap_capacity, 2 * count, sizeof *heap, err);
    if (heap) self->heap = heap;
    return heap != NULL;
}

bool merge_tail(merger *self, token_list *list, size_t first, gguf_error *err) {
    uint32_t count = (uint32_t)(list->count - first);
    if (count < 2) return true;
    if (!reserve(self, count, err)) return false;
    merging word = {
        .self = self, .ids = list->ids + first, .symbols = self->symbols, .count = count, .heap = self->heap
    };
    for (uint32_t at = 0; at < count; at++)
        word.symbols[at] = (merge_symbol){ .previous = at - 1, .next = at + 1 };
    for (uint32_t at = 0; at < count; at++) rank_pair(&word, at);
    while (word.waiting) {
        uint64_t entry = pop(&word);
        uint32_t at = (uint32_t)entry, rank = (uint32_t)(entry >> 32);
        if (word.symbols[at].rule.rank != rank) continue;
        self->last_rank = rank;
        absorb_next(&word, at);
    }
    list->count = first;
    for (uint32_t at = 0; at < count; at = word.symbols[at].next) list->ids[list->count++] = word.ids[at];
    return true;
}
