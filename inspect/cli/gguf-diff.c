#include "gpu/report.h"
#include "imatrix/texts.h"
#include "inspect/html/page.h"
#include "inspect/open.h"
#include "libgguf/arch/role.h"
#include "libgguf/program/cli.h"

enum { TENSORS_SHOWN = 12 };

typedef struct {
    gguf_strings files;
    const char *field, *html;
    int64_t context, chunks;
    double threshold;
    bool run, exact, tensors;
} diff_options;

#define FIELD(name) .offset = offsetof(diff_options, name)

static const cli_option options[] = {
    { "--tensors", NULL, "list every tensor that differs, not only the worst", FIELD(tensors) },
    { "-f, --file", "TEXT",
      "also run both models on this text, data set or folder, and compare them after each layer; may be "
      "repeated",
      FIELD(files), CLI_LIST },
    { "--field", "NAME", "the member of a data set's records that holds the text", FIELD(field), CLI_TEXT },
    { "--run", NULL, "the same, on built-in text", FIELD(run) },
    { "--chunks", "N", "run only N chunks", FIELD(chunks), CLI_INTEGER, -1, INT32_MAX },
    { "-c, --ctx-size", "N", "tokens in a chunk (default: 512, or all of a shorter text)", FIELD(context),
      CLI_INTEGER, 1, 1 << 24 },
    { "--threshold", "X", "the relative RMS drift above which a layer diverges (default: 0.01)",
      FIELD(threshold), CLI_REAL, 0, 1e9 },
    { "--exact", NULL, "compute in F32, without llama.cpp's 8-bit activations", FIELD(exact) },
    { "--html", "FILE", "also write a report as one self-contained page", FIELD(html), CLI_TEXT },
};

static bool prepare(cli *app, void *values, gguf_error *err) {
    diff_options *opt = values;
    opt->run |= opt->files.count > 0;
    app->runs_no_model = !opt->run;
    if (!app->arguments.count)
        return gguf_fail(err, GGUF_ERR_ARGUMENT, "no second model given; usage: gguf-diff A B");
    return opt->run || !(opt->chunks || opt->context || opt->exact || opt->field) ||
           gguf_fail(err, GGUF_ERR_ARGUMENT,
                     "--chunks, -c, --exact and --field belong to a text; add -f TEXT or --run");
}

typedef struct {
    gguf_source *sources[2];
    data_set text;
    diff_stream_request request;
    gguf_outfile *page;
    inspect_stats *stats[2];
    diff_result diff;
} job;

/* Beside a projector, a checkpoint stands for its own. */
static bool open_models(job *j, cli *app, gguf_error *err) {
    const char *names[] = { app->model, app->arguments.items[0] };
    int first = model_is_folder(names[0]) && !model_is_folder(names[1]);
    if (!(j->sources[first] = inspect_open(names[first], NULL, &app->env, err))) return false;
    model_options other = { .only_projector = model_is_folder(names[!first]) &&
                                              gguf_is_projector(&j->sources[first]->keys) };
    return (j->sources[!first] = inspect_open(names[!first], &other, &app->env, err)) != NULL;
}

static bool check_takes_text(const gguf_source *source, gguf_error *err) {
    if (!gguf_is_projector(&source->keys)) return true;
    gguf_error_set(err, GGUF_ERR_ARGUMENT, "a projector takes no text; leave out -f and --run");
    return gguf_fail_in_file(err, source->path);
}

/* Opens every input and output, so that errors come before the work. */
static bool open_all(job *j, cli *app, const diff_options *opt, gguf_error *err) {
    text_request text = { .files = opt->files.items,
                          .file_count = opt->files.count,
                          .field = opt->field,
                          .length = (size_t)opt->context,

                          .max_chunks = (size_t)GGUF_MAX(opt->chunks, 0),
                          .parse_special = app->parse_special };
    j->request = (diff_stream_request){ .precision = opt->exact ? QUANT_EXACT : QUANT_AS_USED,
                                        .threshold = opt->threshold };
    return data_set_check(opt->files.items, opt->files.count, opt->field, err) && open_models(j, app, err) &&
           (!opt->run || (check_takes_text(j->sources[0], err) && check_takes_text(j->sources[1], err))) &&
           (!opt->run || text_load(&text, TEXT_VERIFICATION, j->sources[0], &j->request.text, &j->text, NULL,
                                   &app->env, err)) &&
           (!opt->html || (j->page = gguf_outfile_open(opt->html, &app->env, err)));
}

/* The run comes first, as it needs the most memory. But if one model is too broken to run, the other
 * differences are just what the user needs to see. */
static bool compare(job *j, bool runs, const gguf_env *env, gguf_error *err) {
    gguf_error failure;
    bool has_run = !runs || diff_compare_streams(j->sources[0], j->sources[1], &j->request, &j->diff.stream,
                                                 env, &failure);
    if (has_run || (failure.status == GGUF_ERR_FORMAT && !j->diff.stream.depths)) {
        if (!diff_compare_keys(&j->sources[0]->keys, &j->sources[1]->keys, &j->diff.keys, err) ||
            !diff_compare_weights(j->sources[0], j->sources[1], &j->diff.weights, env, err))
            return false;
        if (has_run) return true;
        if (!diff_is_identical(&j->diff)) {
            gguf_note(env, "the models were not run: %s: %s%s%s%s", failure.file, failure.key, failure.tensor,
                      failure.key[0] || failure.tensor[0] ? ": " : "", failure.what);
            return true;
        }
    }
    *err = failure;
    return false;
}

static bool write_page(job *j, const gguf_env *env, gguf_error *err) {
    return (j->stats[0] = inspect_stats_take(j->sources[0], env, err)) &&
           (j->stats[1] = inspect_stats_take(j->sources[1], env, err)) &&
           html_write(&(html_page){ { j->sources[0], j->sources[1] },
                                    { j->stats[0], j->stats[1] },
                                    .diff = &j->diff },
                      j->page, err);
}

static void print_json(const diff_result *diff, const gguf_gpu *gpu) {
    json_writer json = { .stream = stdout };
    json_begin_object(&json, NULL);
    diff_json_measures(&json, diff);
    diff_json_keys(&json, &diff->keys);
    gpu_json(gpu, &json);
    json_end_object(&json);
}

static bool run(cli *app, void *values, gguf_error *err) {
    const diff_options *opt = values;
    job j = { 0 };
    bool ok = open_all(&j, app, opt, err) && compare(&j, opt->run, &app->env, err) &&
              (!j.page || write_page(&j, &app->env, err));
    if (ok && app->json) print_json(&j.diff, app->env.gpu);
    if (ok && !app->json) diff_print(stdout, &j.diff, opt->tensors ? SIZE_MAX : TENSORS_SHOWN);
    app->found_something = ok && !diff_is_identical(&j.diff);
    diff_free(&j.diff);
    gguf_outfile_close(j.page);
    chat_prompt_free(&j.text.text);
    for (int side = 0; side < 2; side++) {
        free(j.stats[side]);
        gguf_source_close(j.sources[side]);
    }
    return ok;
}

int main(int argc, char **argv) {
    static const cli_program program = {
        .name = "gguf-diff",
        .usage = "A B [-f TEXT [--chunks N]] [--html FILE]",
        .summary =
            "Compares two models: keys, tokenizers and weights, across types, and names common converter\n"
            "faults. With a text it finds the layer where they diverge. Exit status 1 if they differ.",
        .examples = "  gguf-diff ./SmolLM2-135M-Instruct their-Q4_K_M.gguf\n"
                    "  gguf-diff good.gguf bad.gguf -f sample.txt --chunks 2 --html report.html",
        .options = options,
        .option_count = GGUF_COUNT_OF(options),
        .common = CLI_COMPUTES | CLI_RUNS_MODEL | CLI_WRITES | CLI_READS_TEXT,
        .max_arguments = 1,
        .prepare = prepare,
        .run = run,
    };
    return cli_main(&program, argc, argv, &(diff_options){ .threshold = 0.01 });
}
