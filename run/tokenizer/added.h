/* Finds added tokens in raw text, in linear time whatever the tokens and the text. */
#ifndef RUN_TOKENIZER_ADDED_H
#define RUN_TOKENIZER_ADDED_H

#include "run/tokenizer/token_table.h"

typedef struct added_finder added_finder;

added_finder *added_finder_create(const token_table *table, gguf_error *err);
void added_finder_free(added_finder *finder); /* Accepts NULL. */

/* A walk from the end of a text to its start. Begin with { .offset = text.size }. */
typedef struct {
    size_t offset;
    uint32_t id; /* The longest added token that starts at `offset`. */
    uint32_t node;
} added_cursor;

/* Moves back to the next offset at which an added token starts. False if there is none. */
bool added_finder_previous(const added_finder *finder, gguf_str text, added_cursor *cursor);

#endif
