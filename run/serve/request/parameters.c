#include "run/serve/request/parameters.h"

#include <inttypes.h>
#include <math.h>

jinja_value serve_of_kind(const serve_reader *r, const char *name, jinja_kind kind) {
    static const char *const kinds[] = { [JINJA_BOOL] = "true or false",
                                         [JINJA_STRING] = "a string",
                                         [JINJA_LIST] = "a list",
                                         [JINJA_DICT] = "an object" };
    jinja_value value = serve_member(r, name);
    if (value.kind == kind) return value;
    if (jinja_is_given(value)) serve_refuse(r->fault, name, "%s must be %s", name, kinds[kind]);
    return JINJA_NOTHING;
}

bool serve_flag(const serve_reader *r, const char *name, bool fallback) {
    jinja_value value = serve_of_kind(r, name, JINJA_BOOL);
    return jinja_is_given(value) ? value.integer : fallback;
}

double serve_real(const serve_reader *r, const char *name, double least, double most, double fallback) {
    jinja_value value = serve_member(r, name);
    if (!jinja_is_given(value)) return fallback;
    double real = value.kind == JINJA_INT || value.kind == JINJA_FLOAT ? jinja_real(value) : NAN;
    if (real >= least && real <= most) return real;
    serve_refuse(r->fault, name, "%s must be a number from %g to %g", name, least, most);
    return fallback;
}

/* Some clients have only one type of number, and send 5.0. */
int64_t serve_integer(const serve_reader *r, const char *name, int64_t least, int64_t most,
                      int64_t fallback) {
    jinja_value value = serve_member(r, name);
    if (!jinja_is_given(value)) return fallback;
    if (value.kind == JINJA_FLOAT && fabs(value.real) < 0x1p53 && value.real == floor(value.real))
        value = jinja_int((int64_t)value.real);
    if (value.kind == JINJA_INT && value.integer >= least && value.integer <= most) return value.integer;
    serve_refuse(r->fault, name, "%s must be an integer from %" PRId64 " to %" PRId64, name, least, most);
    return fallback;
}

const char *serve_copy(const serve_reader *r, const char *name, jinja_text text) {
    char *copy = jinja_alloc(r->j, text.size + 1, 1);
    if (memchr(text.data, '\0', text.size)) serve_refuse(r->fault, name, "%s must not hold U+0000", name);
    return copy ? memcpy(copy, text.data, text.size) : "";
}

const char *serve_string(const serve_reader *r, const char *name) {
    jinja_value value = serve_of_kind(r, name, JINJA_STRING);
    return jinja_is_given(value) ? serve_copy(r, name, value.text) : NULL;
}
