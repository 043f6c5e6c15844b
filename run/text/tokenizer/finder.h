/* Finds any of many strings in a text, in linear time whatever the strings and the text. */
#ifndef RUN_TEXT_TOKENIZER_FINDER_H
#define RUN_TEXT_TOKENIZER_FINDER_H

#include "libgguf/support/str.h"

typedef struct string_finder string_finder;

/* None of the strings may be empty. They need not outlive the call. */
string_finder *string_finder_create(const gguf_str *strings, size_t count, gguf_error *err);
void string_finder_free(string_finder *finder); /* Accepts NULL. */

/* A walk from the end of a text to its start. Begin with { .offset = text.size }. */
typedef struct {
    size_t offset;
    uint32_t index; /* The longest string that starts at `offset`. */
    uint32_t node;
} finder_cursor;

/* Moves back to the next offset at which a string starts. False if there is none. */
bool string_finder_previous(const string_finder *finder, gguf_str text, finder_cursor *cursor);

#endif
