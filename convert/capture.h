/* Collects what is printed to a stream. */
#ifndef CONVERT_CAPTURE_H
#define CONVERT_CAPTURE_H

#include <stdio.h>

#include "libgguf/error.h"

typedef struct {
    FILE *stream;
    char *text;
    size_t size;
    int earlier_errno;
} capture;

/* It must not move until its end. Captures may nest. */
bool capture_begin(capture *c, gguf_error *err);
/* Sets `text` and `size`. Release the text with free(), even after a failure. */
bool capture_end(capture *c, gguf_error *err);

#endif
