#include "libgguf/program/cli.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "gpu/gpu.h"
#include "libgguf/program/manual.h"
#include "libgguf/support/mapping.h"
#include "libgguf/support/outfile.h"
#include "libgguf/support/platform.h"
#include "libgguf/support/show.h"
#include "libgguf/version.h"

#define FIELD(name) .offset = offsetof(cli, name)

static const cli_option computing_options[] = {
    { "-t, --threads", "N", "threads to use (default: the cores that this process may use)", FIELD(threads),
      CLI_INTEGER, -1, 4096 },
    { "--max-memory", "SIZE", "peak resident size, such as 512MiB; it never changes results",
      FIELD(env.max_memory), CLI_SIZE },
};
static const cli_option device_options[] = {
    { "--device, -dev", "DEVICE",
      "where to run the model: cpu (the default), cuda[:N], opencl[:N], or gpu for any", FIELD(device.name),
      CLI_TEXT },
    { "--list-devices", NULL, "list them, and stop", FIELD(device.lists) },
    { "-ngl, --gpu-layers, --n-gpu-layers", "N",
      "unless N is 0, run all the layers on a GPU if there is one that works, and else on the CPU",
      FIELD(device.gpu_layers), CLI_TEXT },
    { "-mg, --main-gpu", "N", "with -ngl, the number of that GPU", FIELD(device.main_gpu), CLI_TEXT },
};
static const cli_option writing_options[] = {
    { "--force", NULL, "replace an output that exists, and keep its permissions", FIELD(env.force) },
};
static const cli_option model_writing_options[] = {
    { "--set, --override-kv", "KEY=[TYPE:]VALUE",
      "set a key in the output; TYPE is str, bool, int, float, u32, f32, ...", FIELD(set), CLI_LIST },
    { "--split-max-size", "SIZE",
      "write OUT-00001-of-0000N.gguf and so on, each at most SIZE, if one file would be larger; 0 is no "
      "limit",
      FIELD(split_max_size), CLI_LIMIT },
};
static const cli_option exactness_options[] = {
    { "--allow-inexact", NULL, "go on although the result will differ from the source, as a refusal has said",
      FIELD(allow_inexact) },
};
static const cli_option text_options[] = {
    { "--parse-special", NULL, "read chat markers in the text as their tokens", FIELD(parse_special) },
};
static const cli_option merging_options[] = {
    { "--lora", "DIR",
      "merge this adapter into MODEL as it is read: a PEFT folder, a GGUF file or an hf:// address; may be "
      "repeated",
      FIELD(adapters), CLI_LIST },
};
static const cli_option universal_options[] = {
    { "-m, --model", "MODEL",
      "the same as MODEL: a GGUF file, the first file of a split one, a Hugging Face folder, or "
      "hf://ORG/NAME[@REVISION]",
      FIELD(model), CLI_TEXT },
    { "--encoding", "NAME",
      "the encoding of the text files that you name, such as windows-1251 (default: what a byte order mark "
      "says, else UTF-8)",
      FIELD(env.encoding), CLI_TEXT },
    { "--json", NULL, "print the result as one JSON object", FIELD(json) },
    { "-q, --quiet", NULL, "hide progress", FIELD(quiet) },
    { "-h, --help", NULL, "print this help", FIELD(help) },
    { "--help-as", "man|bash|zsh", "print it as a man page, or as completion for a shell", FIELD(help_format),
      CLI_TEXT },
    { "--version", NULL, "print the version", FIELD(version) },
};

enum { MAX_TABLES = 9 };

static size_t gather_tables(const cli_program *program, cli *app, void *options,
                            cli_table tables[MAX_TABLES]) {
#define COMMON(list) (cli_table){ list, GGUF_COUNT_OF(list), app }
    size_t count = 0;
    tables[count++] = (cli_table){ program->options, program->option_count, options };
    if (program->common & CLI_MERGES) tables[count++] = COMMON(merging_options);
    if (program->common & CLI_READS_TEXT) tables[count++] = COMMON(text_options);
    if (program->common & CLI_WRITES_MODEL) tables[count++] = COMMON(model_writing_options);
    if (program->common & (CLI_USES_MODEL | CLI_WRITES_MODEL)) tables[count++] = COMMON(exactness_options);
    if (program->common & (CLI_WRITES | CLI_WRITES_MODEL)) tables[count++] = COMMON(writing_options);
    if (program->common & CLI_RUNS_MODEL) tables[count++] = COMMON(device_options);
    if (program->common & CLI_COMPUTES) tables[count++] = COMMON(computing_options);
    tables[count++] = COMMON(universal_options);
    return count;
}

static void print_help(const cli_program *program, const cli_table *tables, size_t table_count,
                       const char *format) {
    cli_manual manual = { .name = program->name,
                          .usage = program->usage,
                          .summary = program->summary,
                          .examples = program->examples,
                          .tables = tables,
                          .table_count = table_count };
    if (!format)
        cli_print_help(&manual);
    else if (strcmp(format, "man") == 0)
        cli_print_man_page(&manual);
    else if (strcmp(format, "bash") == 0)
        cli_print_bash_completion(&manual);
    else
        cli_print_zsh_completion(&manual);
}

static char error_prefix[64]; /* Formatted beforehand, since snprintf() is not async-signal-safe. */

static void write_str(gguf_str text) {
    ssize_t ignored = write(STDERR_FILENO, text.data, text.size);
    (void)ignored;
}

static void write_text(const char *text) { write_str(gguf_str_of(text)); }

static void on_fatal_signal(int signal_number) {
    gguf_outfile_abandon_all();
    write_text(error_prefix);
    write_text("interrupted by a signal, so the output was not written\n");
    raise(signal_number); /* The default action is back, so the parent sees the signal. */
}

/* A mapped file was truncated, or its disk failed. Several threads may fault at once; only the
 * first reports. */
static void on_bus_error(int signal_number, siginfo_t *fault, void *context) {
    static atomic_flag is_reported = ATOMIC_FLAG_INIT;
    const char *path = gguf_mapped_path(fault->si_addr);
    (void)context;
    while (atomic_flag_test_and_set(&is_reported)) pause();
    gguf_outfile_abandon_all();
    if (path) {
        write_text(error_prefix);
        char escape[4];
        for (gguf_str rest = gguf_str_of(path); rest.size;) write_str(show_next(&rest, escape));
        write_text(
            ": the file was cut short, or its disk failed, while it was in use; leave it alone during a "
            "run\n");
        _exit(2);
    }
    signal(signal_number, SIG_DFL);
    raise(signal_number);
}

static void catch_signals(const console *out) {
    static const int fatal_signals[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXCPU };
    snprintf(error_prefix, sizeof error_prefix, "%s%s: error: ", out->on_terminal ? "\r\033[K" : "",
             out->program);
    struct sigaction action = { .sa_handler = on_fatal_signal, .sa_flags = (int)SA_RESETHAND }, before;
    sigfillset(&action.sa_mask);
    for (size_t i = 0; i < GGUF_COUNT_OF(fatal_signals); i++) /* Leave what nohup has set. */
        if (sigaction(fatal_signals[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(fatal_signals[i], &action, NULL);
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, NULL);
    signal(SIGXFSZ, SIG_IGN); /* The write fails instead, with an error that names the file. */
}

static bool take_model(const cli_program *program, cli *app, gguf_error *err) {
    gguf_strings *rest = &app->arguments;
    if (!app->model && rest->count) {
        app->model = rest->items[0];
        memmove(rest->items, rest->items + 1, --rest->count * sizeof *rest->items);
    }
    if (!app->model && !program->model_is_optional)
        return gguf_fail(err, GGUF_ERR_ARGUMENT, "no model given; usage: %s %s (see --help)", program->name,
                         program->usage);
    if (rest->count > program->max_arguments)
        return gguf_fail(err, GGUF_ERR_ARGUMENT, "unexpected argument \"%s\"; usage: %s %s",
                         rest->items[program->max_arguments], program->name, program->usage);
    return true;
}

bool cli_set_threads(cli *app, const char *text, gguf_error *err) {
    return cli_store(&computing_options[0], text, app, err);
}

static unsigned refused_differences(const cli_program *program) {
    return program->common & CLI_WRITES_MODEL ? GGUF_IN_LLAMA_CPP | GGUF_EVERYWHERE
           : program->common & CLI_USES_MODEL ? GGUF_EVERYWHERE
                                              : 0;
}

static bool run(const cli_program *program, cli *app, void *options, gguf_error *err) {
    if (!app->allow_inexact) app->env.refused = refused_differences(program);
    if (!take_model(program, app, err) || (program->prepare && !program->prepare(app, options, err)))
        return false;
    app->console.quiet = app->quiet;
    app->env.listener = &app->console.listener;
    catch_signals(&app->console);
    if (program->common & CLI_COMPUTES) {
        app->env.pool =
            gguf_pool_create(app->threads > 0 ? (unsigned)app->threads : gguf_platform_cores(), err);
        if (!app->env.pool) return false;
    }
    return (!(program->common & CLI_RUNS_MODEL) ||
            cli_open_device(&app->device, !app->runs_no_model, app->quiet, &app->env, err)) &&
           program->run(app, options, err);
}

int cli_main(const cli_program *program, int argc, char **argv, void *options) {
    cli app = { .split_max_size = program->split_max_size };
    cli_table tables[MAX_TABLES];
    gguf_error err = { 0 };
    console_init(&app.console, program->name);
    size_t table_count = gather_tables(program, &app, options, tables);

    bool ok = cli_parse(tables, table_count, argc, argv, &app.arguments, &err);
    if (ok && (app.help || app.help_format))
        print_help(program, tables, table_count, app.help_format);
    else if (ok && app.version)
        printf("%s (ggufkit) %s\n", program->name, GGUFKIT_VERSION);
    else if (ok && app.device.lists)
        cli_list_devices(app.json);
    else if (ok)
        ok = run(program, &app, options, &err);
    if ((fflush(stdout) != 0 || ferror(stdout)) && ok)
        ok = gguf_fail_errno(&err, errno, "standard output", "write it");
    if (!ok) console_error(&app.console, &err);

    for (size_t i = 0; i < table_count; i++) cli_free_lists(&tables[i]);
    free(app.arguments.items);
    gpu_close(app.env.gpu);
    gguf_env_release(&app.env);
    return !ok ? 2 : app.found_something ? 1 : 0;
}
