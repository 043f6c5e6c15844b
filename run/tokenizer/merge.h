/* Byte-pair merging over token ids: always the pair of lowest rank, and the leftmost of those. */
#ifndef RUN_TOKENIZER_MERGE_H
#define RUN_TOKENIZER_MERGE_H

#include "run/tokenizer/pair_map.h"
#include "run/tokenizer/tokenizer.h"

typedef struct {
    pair_map ranks;   /* Two ids to their rank, which counts from 1. */
    int32_t *results; /* By rank. */
} merge_table;

/* Makes room for `count` merges in a zeroed table, which must be freed also after a failure. */
bool merge_table_init(merge_table *table, size_t count, gguf_error *err);
void merge_table_free(merge_table *table);
/* `index` is the merge's place in the list. Of two with the same pair, the later call wins. */
void merge_table_set(merge_table *table, uint32_t index, uint32_t left, uint32_t right, uint32_t result);

/* Working memory, kept from one word to the next. Start from { 0 }. */
typedef struct {
    struct merge_symbol *symbols;
    uint64_t *heap;
    size_t symbol_capacity, heap_capacity;
} merge_scratch;

void merge_scratch_free(merge_scratch *scratch);

/* Merges the ids of `list` from `first` on, in place, in n log n time. There must be fewer than 2^31. */
bool merge_tail(const merge_table *table, token_list *list, size_t first, merge_scratch *scratch,
                gguf_error *err);

#endif
