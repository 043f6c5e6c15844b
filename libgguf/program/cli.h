/* What all the programs share: common options, signals, messages and exit statuses. */
#ifndef LIBGGUF_PROGRAM_CLI_H
#define LIBGGUF_PROGRAM_CLI_H

#include "libgguf/program/console.h"
#include "libgguf/program/device.h"
#include "libgguf/program/options.h"

/* The common options that a program takes, beside -m, --encoding, --json, --quiet, --help and --version. */
enum {
    CLI_COMPUTES = 1,     /* -t, --max-memory */
    CLI_WRITES = 2,       /* --force */
    CLI_WRITES_MODEL = 4, /* --set, --split-max-size */
    CLI_READS_TEXT = 8,   /* --parse-special */
    CLI_MERGES = 16,      /* --lora */
    CLI_USES_MODEL = 32,  /* --allow-inexact, which CLI_WRITES_MODEL also brings */
    CLI_RUNS_MODEL = 64,  /* --device, --list-devices, -ngl, -mg */
};

typedef struct {
    const char *model;      /* From -m, or the first positional argument. */
    gguf_strings arguments; /* The other positional arguments. */
    bool json, quiet, parse_special, allow_inexact, help, version;
    const char *help_format;
    int64_t threads;
    gguf_strings set, adapters;
    uint64_t split_max_size;
    cli_device_options device;
    bool runs_no_model; /* Set by `prepare` for a job that needs no device. */
    gguf_env env;
    bool found_something; /* Set by a comparison or check that should end in status 1. */
    console console;
} cli;

typedef struct {
    const char *name, *usage, *summary, *examples;
    const cli_option *options;
    size_t option_count;
    unsigned common;
    size_t max_arguments; /* Positional, after MODEL. */
    /* Optional. Reads app->arguments and checks the options against each other, before any thread starts. */
    bool (*prepare)(cli *app, void *options, gguf_error *err);
    bool (*run)(cli *app, void *options, gguf_error *err);
    bool model_is_optional;
    uint64_t split_max_size; /* The default of --split-max-size. */
} cli_program;

/* The whole of main(). `options` holds the defaults. Returns 0, 1 if something was found, or 2 after an
 * error. */
int cli_main(const cli_program *program, int argc, char **argv, void *options);

/* For a program that also takes the number of threads as a positional argument. */
bool cli_set_threads(cli *app, const char *text, gguf_error *err);

#endif
