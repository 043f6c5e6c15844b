/* Options of llama.cpp's programs that choose where and how fast they work, and no result. Commands that are
 * copied from its manuals have them. */
#ifndef LIBGGUF_PROGRAM_SPEED_OPTIONS_H
#define LIBGGUF_PROGRAM_SPEED_OPTIONS_H

#include "libgguf/program/options.h"

typedef struct {
    const char *value;
    bool flag;
} run_speed_options;

#define RUN_IGNORED_HELP "accepted as in llama.cpp, and ignored"

/* Rows for a table of options. `at` is the offset of a run_speed_options, which nothing reads. */
#define RUN_SPEED_OPTIONS(at)                                                                                \
    { "-ngl, --gpu-layers, --n-gpu-layers", "N", RUN_IGNORED_HELP ": the work is done on the CPU", (at),     \
      CLI_TEXT },                                                                                            \
        { "-mg, --main-gpu, -sm, --split-mode, -ts, --tensor-split", "X", RUN_IGNORED_HELP, (at),            \
          CLI_TEXT },                                                                                        \
        { "-ncmoe, --n-cpu-moe, --numa", "X", RUN_IGNORED_HELP, (at), CLI_TEXT },                            \
        { "-b, --batch-size, -ub, --ubatch-size, -tb, --threads-batch", "N", RUN_IGNORED_HELP, (at),         \
          CLI_TEXT },                                                                                        \
        { "-fa, --flash-attn", "on|off|auto|1|0", RUN_IGNORED_HELP, (at), CLI_TEXT }, {                      \
        "--no-mmap, --mlock, --no-warmup, -cmoe, --cpu-moe", NULL, RUN_IGNORED_HELP,                         \
            (at) + offsetof(run_speed_options, flag)                                                         \
    }

#endif
