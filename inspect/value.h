/* Writes what a file holds: for people, for scripts, and as JSON. */
#ifndef INSPECT_VALUE_H
#define INSPECT_VALUE_H

#include "libgguf/source.h"
#include "libgguf/support/json_writer.h"

/* Escaped, and cut to about `limit` bytes. */
void inspect_write_brief(FILE *stream, gguf_str text, size_t limit);
/* Escaped and whole, then spaces up to `width`. */
void inspect_write_padded(FILE *stream, gguf_str text, size_t width);

/* A column of that width, widened for one more name unless that is absurdly long. */
size_t inspect_widen_column(size_t width, size_t name);
/* The width of a column with the source's tensors. */
size_t inspect_name_column(const gguf_source *source);

static inline const char *inspect_plural(uint64_t count) { return count == 1 ? "" : "s"; }

typedef struct {
    char text[40];
} inspect_type_text;

/* For printf: inspect_type_of(value).text is "u32" or "str[49152]". */
inspect_type_text inspect_type_of(const gguf_value *value);

/* A string as it is, with no line break added; anything else on a line, an array as JSON. */
void inspect_print_value(FILE *stream, const gguf_value *value);
/* The start of a value, escaped, with no line break. */
void inspect_print_value_briefly(FILE *stream, const gguf_value *value);
/* As the value of the member just named, or as an item. */
void inspect_json_value(json_writer *json, const gguf_value *value);

#endif
