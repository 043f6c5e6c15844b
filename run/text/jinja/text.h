/* Immutable UTF-8 strings, which remember for each byte whether it is foreign: typed by a user, say, rather
 * than written by the template. Slicing, joining and escaping keep that. */
#ifndef RUN_TEXT_JINJA_TEXT_H
#define RUN_TEXT_JINJA_TEXT_H

#include "run/text/jinja/context.h"

typedef struct {
    const char *data; /* Never NULL, and not followed by a NUL. */
    size_t size;
    struct jinja_block *block; /* NULL if the bytes are borrowed, and then none is foreign. */
} jinja_text;

#define JINJA_NOWHERE SIZE_MAX

static inline jinja_text jinja_borrow(gguf_str bytes) { return (jinja_text){ bytes.data, bytes.size }; }
static inline jinja_text jinja_text_of(const char *text) { return jinja_borrow(gguf_str_of(text)); }
static inline gguf_str jinja_bytes(jinja_text text) { return (gguf_str){ text.data, text.size }; }

static inline bool jinja_text_is(jinja_text text, const char *other) {
    return gguf_str_equal(jinja_bytes(text), gguf_str_of(other));
}

/* By byte offsets. */
static inline jinja_text jinja_cut(jinja_text text, size_t start, size_t end) {
    return (jinja_text){ text.data + start, end - start, text.block };
}

static inline bool jinja_holds_at(jinja_text text, size_t at, jinja_text part) {
    return at <= text.size && part.size <= text.size - at && !memcmp(text.data + at, part.data, part.size);
}

/* Replaces `*text` with a longer one. Copies of the old one stay as they were. */
void jinja_append(jinja *j, jinja_text *text, jinja_text more);
void jinja_put(jinja *j, jinja_text *text, const char *more);
void jinja_put_character(jinja *j, jinja_text *text, uint32_t code_point);
void jinja_put_repeated(jinja *j, jinja_text *text, jinja_text more, int64_t times);

/* A copy in which every byte is foreign. */
jinja_text jinja_foreign(jinja *j, gguf_str bytes);
/* For the bytes from `start` on, which must just have been appended, so that no other text shares them. */
void jinja_mark_foreign(jinja_text text, size_t start);
/* A byte for each of the text's, nonzero where that is foreign. NULL means that none is. */
const char *jinja_foreign_mask(jinja_text text);

/* The character at `*at`, which moves past it. */
uint32_t jinja_next_character(jinja_text text, size_t *at);
size_t jinja_character_count(jinja *j, jinja_text text);
bool jinja_is_space(uint32_t code_point);
/* The first offset from `start` on at which `part` stands, or JINJA_NOWHERE. */
size_t jinja_find(jinja *j, jinja_text text, jinja_text part, size_t start);
/* The last offset at which it stands. */
size_t jinja_find_last(jinja *j, jinja_text text, jinja_text part);

enum { JINJA_LEFT = 1, JINJA_RIGHT = 2 };
/* Takes any of the characters of `set`, or with NULL whitespace, off those sides. */
jinja_text jinja_strip(jinja *j, jinja_text text, const jinja_text *set, unsigned sides);

typedef enum {
    JINJA_LOWER,
    JINJA_UPPER,
    JINJA_CAPITAL,      /* The first character. */
    JINJA_TITLE_METHOD, /* Each letter that follows no letter. */
    JINJA_TITLE_FILTER, /* Each character that follows a space, a dash or an opening bracket. */
} jinja_case;

jinja_text jinja_recase(jinja *j, jinja_text text, jinja_case style);

#endif
