/* What encoding takes and gives: ranges of a text, and a list of token ids. */
#ifndef RUN_TEXT_TOKENIZER_TOKEN_LIST_H
#define RUN_TEXT_TOKENIZER_TOKEN_LIST_H

#include "libgguf/support/memory.h"

/* Byte offsets, each between two characters. */
typedef struct {
    size_t start, end;
} tokenizer_range;

/* Start from { 0 }, and release `ids` with free(). */
typedef struct {
    int32_t *ids;
    size_t count, capacity;
} token_list;

bool token_list_append(token_list *list, int32_t id, gguf_error *err);

#endif
