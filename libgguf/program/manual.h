/* What a program says about itself, all from its option tables: --help, its man page and its completions. */
#ifndef LIBGGUF_PROGRAM_MANUAL_H
#define LIBGGUF_PROGRAM_MANUAL_H

#include "libgguf/program/options.h"

typedef struct {
    const char *name, *usage, *summary, *examples;
    const cli_table *tables;
    size_t table_count;
} cli_manual;

void cli_print_help(const cli_manual *manual);
void cli_print_man_page(const cli_manual *manual);
void cli_print_bash_completion(const cli_manual *manual);
void cli_print_zsh_completion(const cli_manual *manual);

/* Option number `index`, counting through all the tables. NULL past the last. */
const cli_option *cli_manual_option(const cli_manual *manual, size_t index);

#endif
