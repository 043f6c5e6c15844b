/* Streams one JSON value. The output is valid whatever bytes and numbers go in. */
#ifndef LIBGGUF_SUPPORT_JSON_WRITER_H
#define LIBGGUF_SUPPORT_JSON_WRITER_H

#include <stdio.h>

#include "libgguf/support/memory.h"
#include "libgguf/support/str.h"

/* Start from { .stream = stdout }, or from { .buffer = &text } and check that buffer at the end. */
typedef struct {
    FILE *stream;
    gguf_buffer *buffer;
    unsigned depth;
    bool needs_comma;
} json_writer;

/* Each call writes one member `name` of the open object, or with NULL one item of the open array.
 * Closing the outermost value ends the line. */
void json_begin_object(json_writer *json, const char *name);
void json_end_object(json_writer *json);
void json_begin_array(json_writer *json, const char *name);
void json_end_array(json_writer *json);
void json_put_null(json_writer *json, const char *name);
void json_put_bool(json_writer *json, const char *name, bool value);
void json_put_int(json_writer *json, const char *name, int64_t value);
void json_put_uint(json_writer *json, const char *name, uint64_t value);
/* With the digits that reading it back as a double needs. NaN and infinity become null. */
void json_put_real(json_writer *json, const char *name, double value);
void json_put_float(json_writer *json, const char *name, float value); /* Likewise, as a float. */
/* Invalid UTF-8 becomes U+FFFD. */
void json_put_str(json_writer *json, const char *name, gguf_str value);
void json_put_text(json_writer *json, const char *name, const char *value);
/* A member's name that may hold NULs. Its value follows, with a NULL name. */
void json_put_name(json_writer *json, gguf_str name);

#endif
