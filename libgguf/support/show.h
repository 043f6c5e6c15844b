/* Amounts and untrusted text, as people should see them. */
#ifndef LIBGGUF_SUPPORT_SHOW_H
#define LIBGGUF_SUPPORT_SHOW_H

#include <stdio.h>

#include "libgguf/support/str.h"

typedef struct {
    char text[24];
} show_amount;

/* For printf: show_bytes(n).text is "91.7 MB", show_count(n).text "134.5 M". */
show_amount show_bytes(uint64_t bytes);
show_amount show_count(uint64_t count);
show_amount show_duration(double seconds);

/* Writes text from a file with its control characters and invalid bytes escaped. */
void show_escaped(FILE *stream, gguf_str text);

#endif
