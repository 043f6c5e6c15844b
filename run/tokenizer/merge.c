#include "run/tokenizer/merge.h"

bool merge_table_init(merge_table *table, size_t count, gguf_error *err) {
    table->results = gguf_alloc(count + 1, sizeof *table->results, err);
    return table->results && pair_map_init(&table->ranks, count, err);
}

void merge_table_free(merge_table *table) {
    free(table->ranks.slots);
    free(table->results);
}

void merge_table_set(merge_table *table, uint32_t index, uint32_t left, uint32_t right, uint32_t result) {
    pair_map_set(&table->ranks, left, right, index + 1);
    table->results[index + 1] = (int32_t)result;
}

void merge_scratch_free(merge_scratch *scratch) {
    free(scratch->symbols);
    free(scratch->heap);
}

/* The symbols that are left form a list. The first is never absorbed, and the last points past the end. */
typedef struct merge_symbol {
    uint32_t previous, next;
    uint32_t rank; /* Of merging with the next, or 0. A heap entry with another rank is out of date. */
} merge_symbol;

typedef struct {
    const merge_table *table;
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
    uint32_t next = word->symbols[at].next, rank = 0;
    if (next < word->count)
        rank = pair_map_get(&word->table->ranks, (uint32_t)word->ids[at], (uint32_t)word->ids[next]);
    word->symbols[at].rank = rank;
    if (rank) push(word, (uint64_t)rank << 32 | at);
}

static void absorb_next(merging *word, uint32_t at) {
    merge_symbol *symbol = &word->symbols[at], *absorbed = &word->symbols[symbol->next];
    word->ids[at] = word->table->results[symbol->rank];
    absorbed->rank = 0;
    symbol->next = absorbed->next;
    if (symbol->next < word->count) word->symbols[symbol->next].previous = at;
    if (at) rank_pair(word, symbol->previous);
    rank_pair(word, at);
}

static bool reserve(merge_scratch *scratch, size_t count, gguf_error *err) {
    merge_symbol *symbols =
        gguf_grow(scratch->symbols, &scratch->symbol_capacity, count, sizeof *symbols, err);
    if (!symbols) return false;
    scratch->symbols = symbols;
    /* Each merge takes one entry out and puts at most two in. */
    uint64_t *heap = gguf_grow(scratch->heap, &scratch->heap_capacity, 2 * count, sizeof *heap, err);
    if (heap) scratch->heap = heap;
    return heap != NULL;
}

bool merge_tail(const merge_table *table, token_list *list, size_t first, merge_scratch *scratch,
                gguf_error *err) {
    uint32_t count = (uint32_t)(list->count - first);
    if (count < 2) return true;
    if (!reserve(scratch, count, err)) return false;
    merging word = { table, list->ids + first, scratch->symbols, count, scratch->heap, 0 };
    for (uint32_t at = 0; at < count; at++) {
        word.symbols[at] = (merge_symbol){ .previous = at - 1, .next = at + 1 };
        rank_pair(&word, at);
    }
    while (word.waiting) {
        uint64_t entry = pop(&word);
        if (word.symbols[(uint32_t)entry].rank == entry >> 32) absorb_next(&word, (uint32_t)entry);
    }
    list->count = first;
    for (uint32_t at = 0; at < count; at = word.symbols[at].next) list->ids[list->count++] = word.ids[at];
    return true;
}
