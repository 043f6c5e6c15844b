/* Command lines, parsed from tables. */
#ifndef LIBGGUF_PROGRAM_OPTIONS_H
#define LIBGGUF_PROGRAM_OPTIONS_H

#include <stdint.h>
#include <stdio.h>

#include "libgguf/error.h"
#include "libgguf/support/shard.h"
#include "libgguf/support/str.h"

/* The C type of the field that an option fills. */
typedef enum {
    CLI_FLAG,    /* bool */
    CLI_TEXT,    /* const char *; if `value` is "a|b|c", one of those, in lower case */
    CLI_LIST,    /* gguf_strings: the option may be repeated */
    CLI_INTEGER, /* int64_t, from `min` to `max` */
    CLI_REAL,    /* double, from `min` to `max` */
    CLI_SIZE,    /* uint64_t bytes: "90M", "4GiB" */
    CLI_LIMIT,   /* The same, or 0 for none */
    CLI_SHARD,   /* gguf_shard: "2/8" */
} cli_kind;

typedef struct {
    const char *names; /* "-o, --output" */
    const char *value; /* The value's name in --help; NULL for a flag. */
    const char *help;
    size_t offset; /* offsetof() the field. */
    cli_kind kind;
    double min, max;
} cli_option;

bool cli_has_choices(const cli_option *option);

/* Options, and the structure that they fill. */
typedef struct {
    const cli_option *options;
    size_t count;
    void *values;
} cli_table;

/* Options may stand anywhere, as "--name VALUE" or "--name=VALUE". After "--" all is positional. */
bool cli_parse(const cli_table *tables, size_t table_count, int argc, char **argv, gguf_strings *positional,
               gguf_error *err);
void cli_free_lists(const cli_table *table);

/* Stores one value as the parser would: for a positional argument that stands for an option. */
bool cli_store(const cli_option *option, const char *text, void *values, gguf_error *err);

#endif
