/* What the command line sets. */
#ifndef RUN_CLI_GGUF_SERVE_OPTIONS_H
#define RUN_CLI_GGUF_SERVE_OPTIONS_H

#include "libgguf/program/ignored_options.h"

enum { MOST_MODELS = 32, MOST_PARALLEL = 128, MOST_QUEUE = 256 };

typedef struct {
    const char *host, *key_file, *template_file, *cache_type;
    gguf_strings allowed_hosts, projectors;
    int64_t port, parallel, queue, context;
    double timeout;
    bool exact;
    cli_ignored_options ignored;
} options;

#endif
