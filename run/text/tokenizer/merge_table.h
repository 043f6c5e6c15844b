/* Merges that are listed in order of rank. */
#ifndef RUN_TEXT_TOKENIZER_MERGE_TABLE_H
#define RUN_TEXT_TOKENIZER_MERGE_TABLE_H

#include "run/text/tokenizer/merge.h"
#include "run/text/tokenizer/pair_map.h"
#include "run/text/tokenizer/token_table.h"

typedef struct {
    pair_map ranks;   /* Two ids to their rank, which counts from 1. */
    int32_t *results; /* By rank. */
} merge_table;

/* Makes room for `count` merges in a zeroed table, which must be freed also after a failure. */
bool merge_table_init(merge_table *table, size_t count, gguf_error *err);
/* The same, and fills it from tokenizer.ggml.merges. */
bool merge_table_read(merge_table *table, const gguf_keys *keys, const token_table *tokens, gguf_error *err);
void merge_table_free(merge_table *table);
/* `index` is the merge's place in the list. Of two with the same pair, the later call wins. */
void merge_table_set(merge_table *table, uint32_t index, uint32_t left, uint32_t right, uint32_t result);

merge_lookup merge_table_find; /* Its rules are a merge_table. */

#endif
