/* Byte-pair merging: always the pair of lowest rank, and the leftmost of those. */
#ifndef RUN_TEXT_TOKENIZER_MERGE_H
#define RUN_TEXT_TOKENIZER_MERGE_H

#include "run/text/tokenizer/token_list.h"

typedef struct {
    uint32_t rank; /* 0 if the two do not merge. */
    int32_t result;
} merge_rule;

/* The rule for two neighbours. `left` and `right` are the places in `ids` where they start, and `end` is
 * where the second ends, all as they were before any merge. */
typedef merge_rule merge_lookup(const void *rules, const int32_t *ids, uint32_t left, uint32_t right,
                                uint32_t end);

/* Working memory is kept from one word to the next. Start from { find, rules }. */
typedef struct {
    merge_lookup *find;
    const void *rules;
    uint32_t last_rank; /* The rank of the last merge that was made. */
    struct merge_symbol *symbols;
    uint64_t *heap;
    size_t symbol_capacity, heap_capacity;
} merger;

void merger_free(merger *self);

/* Merges the ids of `list` from `first` on, in place, in n log n time. There must be fewer than 2^31. */
bool merge_tail(merger *self, token_list *list, size_t first, gguf_error *err);

#endif
