/* Notes, errors and progress on stderr. For programs only. */
#ifndef LIBGGUF_PROGRAM_CONSOLE_H
#define LIBGGUF_PROGRAM_CONSOLE_H

#include <pthread.h>

#include "libgguf/support/env.h"

typedef struct {
    gguf_listener listener; /* For gguf_env.listener. */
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

#endif
