/* Walks the members of valid JSON in its text, for edits that keep every other byte. transformers tells 30.0
 * from 30, and cJSON does not. */
#ifndef CONVERT_EXPORT_MEMBERS_H
#define CONVERT_EXPORT_MEMBERS_H

#include <stdbool.h>

/* cJSON takes every control character for a space. */
#define JSON_SPACE " \1\2\3\4\5\6\a\b\t\n\v\f\r\16\17\20\21\22\23\24\25\26\27\30\31\32\33\34\35\36\37"

typedef struct {
    const char *start;              /* Of the space before the name. */
    const char *name, *value, *end; /* The name begins with its quote. */
} member;

/* `*at` is the brace or the comma before a member, and moves on to the one after it. */
bool member_next(const char **at, member *m);
bool member_is(const member *m, const char *name);
/* The quote that closes the string at `text`. */
const char *member_string_end(const char *text);

#endif
