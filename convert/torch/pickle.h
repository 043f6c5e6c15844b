/* Reads Python's pickles as inert data. Where Python would import or call something, the result only
 * says so. */
#ifndef CONVERT_TORCH_PICKLE_H
#define CONVERT_TORCH_PICKLE_H

#include "libgguf/support/memory.h"
#include "libgguf/support/str.h"

typedef enum {
    PICKLE_OTHER, /* None, a float, or an integer beyond 64 bits. */
    PICKLE_INTEGER,
    PICKLE_TEXT,
    PICKLE_LIST,       /* Or a tuple. */
    PICKLE_DICT,       /* `items` are keys and values in turn. */
    PICKLE_GLOBAL,     /* `text` is "module.name". */
    PICKLE_CALL,       /* `text`(`argument`). `items` are those set afterwards, as in a dict. */
    PICKLE_PERSISTENT, /* Something outside the pickle, which `argument` identifies. */
} pickle_kind;

/* Values may be shared, and may contain themselves. */
typedef struct pickle_value pickle_value;
struct pickle_value {
    pickle_kind kind;
    int64_t integer;
    gguf_str text; /* Ends with a NUL. */
    const pickle_value *argument;
    pickle_value **items;
    size_t count, capacity;
};

/* Bytes that hold one pickle after another. */
typedef struct {
    const char *at;
    size_t left;
    bool (*allows)(const char *global); /* Any other is refused. */
    gguf_arena *arena;                  /* For the values. */
    bool ran_out;                       /* The failure was that the bytes ended. */
} pickle_stream;

/* The next pickle. */
const pickle_value *pickle_read(pickle_stream *stream, gguf_error *err);

static inline bool pickle_is(const pickle_value *value, pickle_kind kind, const char *text) {
    return value->kind == kind && gguf_str_equal(value->text, gguf_str_of(text));
}

#endif
