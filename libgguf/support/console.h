/* Notes, errors and progress on stderr, and text that is safe to show. For programs only. */
#ifndef LIBGGUF_SUPPORT_CONSOLE_H
#define LIBGGUF_SUPPORT_CONSOLE_H

#include <pthread.h>
#include <stdio.h>

#include "libgguf/support/env.h"
#include "libgguf/support/str.h"

typedef struct {
    char text[24];
} console_amount;

typedef struct {
    gguf_listener listener; /* What a gguf_env takes. */
    const char *program;
    bool quiet; /* Hides progress, never notes. */

    pthread_mutex_t lock;
    bool on_terminal, in_stage, bar_visible;
    char label[128], detail[48];
    const char *unit;
    uint64_t done, total;
    double started, next_shown;
} console;

void console_init(console *out, const char *program);
void console_error(console *out, const gguf_error *err);

/* Writes text from a file with its control characters and invalid bytes escaped. */
void console_write_escaped(FILE *stream, gguf_str text);

/* For printf: console_bytes(n).text is "91.7 MB", console_count(n).text "134.5 M". */
console_amount console_bytes(uint64_t bytes);
console_amount console_count(uint64_t count);

#endif
