/* The memory, the limits and the error of one rendering. A failure is sticky: from then on nothing is
 * allocated, no step is granted and every value is safe to pass on, so a caller checks once, at the end. */
#ifndef RUN_TEXT_JINJA_CONTEXT_H
#define RUN_TEXT_JINJA_CONTEXT_H

#include <time.h>

#include "libgguf/support/memory.h"
#include "libgguf/support/str.h"

/* A template comes with a downloaded file, so it may neither hang nor exhaust the program. */
enum {
    JINJA_MOST_DEPTH = 500,
    JINJA_MOST_STEPS = 30000000,
    JINJA_MOST_TEXT_MIB = 16,
    JINJA_MOST_MEMORY_MIB = 128,
};

/* Start from { .err = err }. Every text and value lasts until jinja_release(). */
typedef struct {
    gguf_error *err;
    const struct tm *date; /* What strftime_now() prints; NULL is now. */
    bool failed;
    unsigned line; /* Where the work is, for messages. 0 is outside any text. */
    unsigned depth;
    uint64_t steps;
    gguf_arena arena;
} jinja;

void jinja_release(jinja *j);

/* Keeps the first error, with its line. */
void jinja_error(jinja *j, gguf_status status, const char *format, ...) GGUF_PRINTF(3);
/* A fault at which jinja2 would stop too. */
#define jinja_fault(j, ...) jinja_error(j, GGUF_ERR_FORMAT, __VA_ARGS__)
/* Sound Jinja that lies outside the subset: `what` is "filter", "tag", ... */
void jinja_refuse(jinja *j, const char *what, gguf_str name);

/* For "%.*s", of a gguf_str or a jinja_text. */
#define JINJA_SHOW(text) (int)GGUF_MIN((text).size, 200), (text).data

/* Zeroed. NULL after a failure. */
void *jinja_alloc(jinja *j, size_t count, size_t size);
/* Whether the work may go on. */
bool jinja_step(jinja *j, uint64_t steps);
/* Around each level of a recursion. Leave only if entering succeeded. */
bool jinja_enter(jinja *j);
static inline void jinja_leave(jinja *j) { j->depth--; }

/* The position of `word` among the words of `list`, which spaces divide, or -1. */
int jinja_word_index(const char *list, gguf_str word);

#endif
