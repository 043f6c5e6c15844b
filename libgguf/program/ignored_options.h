/* Options of llama.cpp's programs that affect only its own speed. They are accepted and ignored, so that
 * commands copied from its manuals run. */
#ifndef LIBGGUF_PROGRAM_IGNORED_OPTIONS_H
#define LIBGGUF_PROGRAM_IGNORED_OPTIONS_H

#include "libgguf/program/options.h"

typedef struct {
    const char *value;
    bool flag;
} cli_ignored_options;

#define CLI_IGNORED_HELP "accepted as in llama.cpp, and ignored"

/* Rows for a table of options. `at` is the offset of a cli_ignored_options, which nothing reads. */
#define CLI_IGNORED_OPTIONS(at)                                                                              \
    { "-sm, --split-mode, -ts, --tensor-split", "X", CLI_IGNORED_HELP, (at), CLI_TEXT },                     \
        { "-ncmoe, --n-cpu-moe, --numa", "X", CLI_IGNORED_HELP, (at), CLI_TEXT },                            \
        { "-b, --batch-size, -ub, --ubatch-size, -tb, --threads-batch", "N", CLI_IGNORED_HELP, (at),         \
          CLI_TEXT },                                                                                        \
        { "-fa, --flash-attn", "on|off|auto|1|0", CLI_IGNORED_HELP, (at), CLI_TEXT }, {                      \
        "--no-mmap, --mlock, --no-warmup, -cmoe, --cpu-moe", NULL, CLI_IGNORED_HELP,                         \
            (at) + offsetof(cli_ignored_options, flag)                                                       \
    }

#endif
