/* Finds the tokens, values and members of JSON in its text, to split or edit it and keep every other byte. It
 * never reads past the text, but whether that is valid is for a parser to say. */
#ifndef LIBGGUF_SUPPORT_JSON_SCANNER_H
#define LIBGGUF_SUPPORT_JSON_SCANNER_H

#include <stddef.h>

#include "libgguf/support/str.h"

typedef struct {
    const char *at, *end;
    ptrdiff_t depth; /* The brackets and braces opened so far, less those closed. */
} json_scanner;

static inline json_scanner json_scan(gguf_str text) {
    return (json_scanner){ .at = text.data, .end = text.data + text.size };
}

/* The next of []{},: or a string with its quotes, or a word such as a number. Empty at the end. As in cJSON,
 * control characters count as spaces. */
gguf_str json_scan_token(json_scanner *s);
/* The next token, and all that it encloses. An array or object that is not closed runs to the end. */
gguf_str json_scan_value(json_scanner *s);

static inline bool json_starts_with(gguf_str text, char first) { return text.size && text.data[0] == first; }

typedef struct {
    const char *start; /* Of the space before the name. */
    gguf_str name;     /* Without its quotes, but with its escapes. */
    gguf_str value;
} json_raw_member;

/* Call it after the brace that opens an object. False once it has passed the closing one, or at a fault. */
bool json_scan_member(json_scanner *s, json_raw_member *member);

static inline bool json_is_named(const json_raw_member *member, const char *name) {
    return gguf_str_equal(member->name, gguf_str_of(name));
}

#endif
