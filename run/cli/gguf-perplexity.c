#include <math.h>

#include "convert/model.h"
#include "imatrix/texts.h"
#include "libgguf/program/cli.h"
#include "libgguf/program/ignored_options.h"
#include "run/cli/gguf-perplexity/report.h"

enum { MAX_MODELS = 256 };

typedef struct {
    gguf_strings files;
    const char *field, *reference, *logits_file;
    int64_t context, chunks, worst;
    double max_kld;
    bool reads_logits, exact, markdown, long_context;
    cli_ignored_options ignored;
} options;

#define FIELD(name) .offset = offsetof(options, name)
static const cli_option option_table[] = {
    { "-f, --file", "TEXT", "a text, a data set or a folder to score; may be repeated", FIELD(files),
      CLI_LIST },
    { "--field", "NAME", "the member of a data set's records that holds the text", FIELD(field), CLI_TEXT },
    { "-c, --ctx-size", "N", "tokens in a chunk, whose second half is scored (default: 512)", FIELD(context),
      CLI_INTEGER, 3, 1 << 24 },
    { "--chunks", "N", "score only the first N chunks", FIELD(chunks), CLI_INTEGER, -1, INT32_MAX },
    { "--reference", "MODEL", "also measure the KLD from this model; without -f, on a built-in text",
      FIELD(reference), CLI_TEXT },
    { "--max-kld", "X", "end with status 1 if the mean KLD is above X", FIELD(max_kld), CLI_REAL, 0, 1000 },
    { "--verify-long", NULL, "also compare at a long context, where a wrong window or RoPE scaling shows",
      FIELD(long_context) },
    { "--markdown", NULL, "print a table for a model card, as for several models", FIELD(markdown) },
    { "--worst", "N", "list the N passages where each model strays most from the reference", FIELD(worst),
      CLI_INTEGER, 0, 1000 },
    { "--kl-divergence-base, --save-all-logits", "FILE",
      "write the model's logits in llama-perplexity's format", FIELD(logits_file), CLI_TEXT },
    { "--kl-divergence", NULL, "read that file instead, as the text and the reference", FIELD(reads_logits) },
    { "--exact", NULL, "compute in F32, where llama.cpp rounds inputs to 8 bits", FIELD(exact) },
    CLI_IGNORED_OPTIONS(offsetof(options, ignored)),
};

static bool prepare(cli *app, void *values, gguf_error *err) {
    const options *o = values;
    if (app->arguments.count && o->logits_file && !o->reads_logits)
        return gguf_fail(err, GGUF_ERR_ARGUMENT,
                         "--kl-divergence-base holds the logits of one model; name only one, or add "
                         "--kl-divergence to read it");
    if (o->reads_logits && (!o->logits_file || o->reference))
        return gguf_fail(
            err, GGUF_ERR_ARGUMENT,
            "--kl-divergence needs --kl-divergence-base FILE, and takes the place of --reference");
    if (o->long_context && !o->reference)
        return gguf_fail(err, GGUF_ERR_ARGUMENT, "--verify-long needs --reference");
    if (!o->files.count && !o->reads_logits && !o->reference)
        return gguf_fail(err, GGUF_ERR_ARGUMENT, "no text given; name one with -f TEXT");
    return (isinf(o->max_kld) && !o->worst) || o->reference || o->reads_logits ||
           gguf_fail(err, GGUF_ERR_ARGUMENT, "%s needs --reference or --kl-divergence",
                     o->worst ? "--worst" : "--max-kld");
}

static bool take_chunks_from_logits(cli *app, const options *o, const run_model *model, logits_file *file,
                                    run_chunks *chunks, gguf_error *err) {
    if (!gguf_infile_open(&file->in, o->logits_file, &app->env, err) ||
        !logits_file_start_reading(file, model, chunks, err))
        return false;
    if (o->files.count || (o->context && (size_t)o->context != chunks->length))
        gguf_note(&app->env, "the tokens and the chunk length (%zu) come from %s, not from -f or -c",
                  chunks->length, o->logits_file);
    if (o->chunks > 0) chunks->count = GGUF_MIN(chunks->count, (size_t)o->chunks);
    return true;
}

static bool take_chunks_from_text(cli *app, const options *o, const run_model *model, logits_file *file,
                                  run_chunks *chunks, gguf_error *err) {
    text_request text = { .files = o->files.items,
                          .file_count = o->files.count,
                          .field = o->field,
                          .length = (size_t)o->context,
                          .max_chunks = (size_t)GGUF_MAX(o->chunks, 0),
                          .parse_special = app->parse_special };
    bool ok = text_chunks(&text, TEXT_VERIFICATION, model, chunks, NULL, &app->env, err);
    if (!ok || !o->logits_file) return ok;
    file->out = gguf_outfile_open(o->logits_file, &app->env, err);
    return file->out && logits_file_start_writing(file, model, chunks, err);
}

/* For the report. Release with free(). */
static char *name_text(const options *o, gguf_error *err) {
    if (!o->reads_logits && !o->files.count) return gguf_format(err, "the built-in verification text");
    if (o->reads_logits || o->files.count == 1)
        return gguf_format(err, "%s", o->reads_logits ? o->logits_file : o->files.items[0]);
    return gguf_format(err, "%s and %zu more", o->files.items[0], o->files.count - 1);
}

static report_style style_of(const cli *app, const options *o, size_t models) {
    if (app->json) return AS_JSON;
    return o->markdown || models > 1 ? AS_MARKDOWN : AS_LINES;
}

static bool measure_long(const run_score_request *r, run_model *const *models, run_long_score *scores,
                         gguf_error *err) {
    return text_measure_long((const run_model *const *)models, 1 + r->other_count, r->reference,
                             run_long_length(r->reference), r->precision, scores, err);
}

static bool measure(cli *app, const options *o, run_model *const *models, size_t count,
                    const run_model *reference, gguf_error *err) {
    logits_file file = { 0 };
    run_chunks chunks = { 0 };
    run_score_request request = { .model = models[0],
                                  .reference = reference,
                                  .file = o->logits_file ? &file : NULL,
                                  .chunks = &chunks,
                                  .precision = o->exact ? QUANT_EXACT : QUANT_AS_USED,
                                  .label = "scoring",
                                  .others = (const run_model *const *)models + 1,
                                  .other_count = count - 1,
                                  .worst_count = (size_t)o->worst,
                                  .checks_parity = true };
    run_score *scores = gguf_alloc(count, sizeof *scores, err);
    run_long_score long_scores[MAX_MODELS] = { 0 };
    char *text_name = name_text(o, err);
    score_report report = { .models = models,
                            .scores = scores,
                            .long_scores = long_scores,
                            .count = count,
                            .reference = reference,
                            .chunks = &chunks,
                            .text_path = text_name };
    bool ok = scores && text_name &&
              (o->reads_logits ? take_chunks_from_logits(app, o, models[0], &file, &chunks, err)
                               : take_chunks_from_text(app, o, models[0], &file, &chunks, err));
    ok = ok && run_measure(&request, scores, err) &&
         (!o->long_context || measure_long(&request, models, long_scores, err)) &&
         (!file.out || gguf_outfile_commit(&file.out, 1, err)) &&
         print_report(&report, style_of(app, o, count), err);
    for (size_t i = 0; scores && i < count; i++) {
        const char *path = models[i]->source->path;
        app->found_something |= ok && run_score_exceeds(&scores[i], o->max_kld, path, &app->env);
        app->found_something |= ok && run_long_fails(&long_scores[i], path, &app->env);
        free(scores[i].worst);
    }
    free(scores);
    free(text_name);
    logits_file_close(&file);
    free(chunks.tokens);
    return ok;
}

static run_model *open_model(cli *app, const char *path, const model_options *settings, gguf_error *err) {
    gguf_source *source = model_open(path, settings, &app->env, err);
    run_model *model = source ? run_model_open(source, &app->env, err) : NULL;
    if (!model) gguf_source_close(source);
    return model;
}

static void close_model(run_model *model) {
    gguf_source *source = model ? model->source : NULL;
    run_model_close(model);
    gguf_source_close(source);
}

static bool run(cli *app, void *values, gguf_error *err) {
    const options *o = values;
    size_t count = 1 + app->arguments.count;
    run_model *models[MAX_MODELS] = { NULL }, *reference = NULL;
    const model_options settings = { .adapters = app->adapters,
                                     .output = o->reads_logits ? NULL : o->logits_file };
    bool ok = (o->reads_logits || data_set_check(o->files.items, o->files.count, o->field, err)) &&
              (models[0] = open_model(app, app->model, &settings, err));
    for (size_t i = 1; ok && i < count; i++)
        ok = (models[i] = open_model(app, app->arguments.items[i - 1], &settings, err)) != NULL;
    if (ok && o->worst && run_figure_for(&models[0]->hp) != RUN_KLD)
        ok = gguf_fail(err, GGUF_ERR_ARGUMENT,
                       "a model for embeddings or rankings predicts no tokens; leave --worst out");
    ok = ok && (!o->reference || (reference = open_model(app, o->reference, NULL, err))) &&
         measure(app, o, models, count, reference, err);
    for (size_t i = 0; i < count; i++) close_model(models[i]);
    close_model(reference);
    return ok;
}

int main(int argc, char **argv) {
    static const cli_program program = {
        .name = "gguf-perplexity",
        .usage = "MODEL... -f TEXT [OPTIONS]",
        .summary =
            "Measures a model's perplexity on a text, and how far its predictions lie from a reference's.",
        .examples =
            "  gguf-perplexity model.gguf -f wiki.test.raw --chunks 20\n"
            "  gguf-perplexity q4.gguf -f wiki.test.raw --reference ./SmolLM2-135M-Instruct --max-kld 0.1\n"
            "  gguf-perplexity q8.gguf q4.gguf q2.gguf -f wiki.test.raw --reference f16.gguf --worst 3",
        .options = option_table,
        .option_count = GGUF_COUNT_OF(option_table),
        .common = CLI_COMPUTES | CLI_RUNS_MODEL | CLI_WRITES | CLI_READS_TEXT | CLI_MERGES | CLI_USES_MODEL,
        .max_arguments = MAX_MODELS - 1,
        .prepare = prepare,
        .run = run,
    };
    return cli_main(&program, argc, argv, &(options){ .max_kld = INFINITY });
}
