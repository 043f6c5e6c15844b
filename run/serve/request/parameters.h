/* The members of a request, by their types. Null counts as absent. One of another type, or out of range, is a
 * fault, and reads as absent too. Names are constants. */
#ifndef RUN_SERVE_REQUEST_PARAMETERS_H
#define RUN_SERVE_REQUEST_PARAMETERS_H

#include "run/serve/request/request.h"

typedef struct {
    serve_request *request;
    serve_fault *fault;
    jinja *j;
    jinja_value object;
} serve_reader;

static inline jinja_value serve_member(const serve_reader *r, const char *name) {
    return chat_member(r->j, r->object, name);
}

static inline bool serve_has(const serve_reader *r, const char *name) {
    return jinja_is_given(serve_member(r, name));
}

static inline bool serve_is_word(jinja_value value, const char *word) {
    return value.kind == JINJA_STRING && jinja_text_is(value.text, word);
}

/* Undefined if it is absent. */
jinja_value serve_of_kind(const serve_reader *r, const char *name, jinja_kind kind);
bool serve_flag(const serve_reader *r, const char *name, bool fallback);
double serve_real(const serve_reader *r, const char *name, double least, double most, double fallback);
int64_t serve_integer(const serve_reader *r, const char *name, int64_t least, int64_t most, int64_t fallback);
const char *serve_string(const serve_reader *r, const char *name); /* NULL if it is absent. */
/* A copy that ends with a NUL. One inside it is a fault of that parameter. */
const char *serve_copy(const serve_reader *r, const char *name, jinja_text text);

/* The parts of a request that have files of their own. */
void serve_read_chat(const serve_reader *r);
void serve_read_sampling(const serve_reader *r);

#endif
