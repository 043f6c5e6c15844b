/* A cursor in a text, with what the readers of Jinja and of JSON have in common. */
#ifndef RUN_TEXT_JINJA_SCAN_H
#define RUN_TEXT_JINJA_SCAN_H

#include "run/text/jinja/value.h"

/* It counts lines in j->line. */
typedef struct {
    jinja *j;
    jinja_text text;
    size_t at;
    bool rounds_integers; /* Those of more than 64 bits become floats, and are not refused. */
} jinja_scanner;

/* The byte that many places ahead, or 0 past the end. */
static inline char jinja_peek(const jinja_scanner *s, size_t ahead) {
    return ahead < s->text.size - s->at ? s->text.data[s->at + ahead] : 0;
}

/* Whether that byte is one of `set`. */
static inline bool jinja_peek_in(const jinja_scanner *s, size_t ahead, const char *set) {
    return jinja_peek(s, ahead) && strchr(set, jinja_peek(s, ahead));
}

/* Returns the bytes that it passes. */
jinja_text jinja_advance(jinja_scanner *s, size_t count);
/* Passes `word` if that is next. */
bool jinja_take(jinja_scanner *s, const char *word);
void jinja_skip_spaces(jinja_scanner *s);

/* A decimal number, with an optional sign. Undefined if there is none. With `whole_only` it ends at a dot. */
jinja_value jinja_scan_number(jinja_scanner *s, bool whole_only);
/* A string in the quotes that are next, with Python's escapes or with JSON's. */
jinja_value jinja_scan_string(jinja_scanner *s, bool is_json);

#endif
