#include <math.h>

#include "convert/model.h"
#include "libgguf/support/cli.h"
#include "libgguf/support/text.h"
#include "run/score.h"

typedef struct {
    const char *file, *reference, *logits_file;
    int64_t context, chunks;
    double max_kld;
    bool reads_logits, exact;
} options;

#define FIELD(name) .offset = offsetof(options, name)
static const cli_option option_table[] = {
    { "-f, --file", "TEXT", "the text to score", FIELD(file), CLI_TEXT },
    { "-c, --ctx-size", "N", "tokens in a chunk, whose second half is scored (default: 512)", FIELD(context),
      CLI_INTEGER, 3, 1 << 24 },
    { "--chunks", "N", "score only the first N chunks", FIELD(chunks), CLI_INTEGER, -1, INT32_MAX },
    { "--reference", "MODEL", "also measure the KLD from this model", FIELD(reference), CLI_TEXT },
    { "--max-kld", "X", "end with status 1 if the mean KLD is above X", FIELD(max_kld), CLI_REAL, 0, 1000 },
    { "--kl-divergence-base", "FILE", "write the model's logits in llama-perplexity's format",
      FIELD(logits_file), CLI_TEXT },
    { "--kl-divergence", NULL, "read that file instead, as the text and the reference", FIELD(reads_logits) },
    { "--exact", NULL, "compute in F32, where llama.cpp rounds inputs to 8 bits", FIELD(exact) },
};

static bool prepare(cli *app, void *values, gguf_error *err) {
    const options *o = values;
    (void)app;
    if (o->reads_logits && (!o->logits_file || o->reference))
        return gguf_fail(
            err, GGUF_ERR_ARGUMENT,
            "--kl-divergence needs --kl-divergence-base FILE, and takes the place of --reference");
    if (!o->file && !o->reads_logits)
        return gguf_fail(err, GGUF_ERR_ARGUMENT, "no text given; name one with -f TEXT");
    return isinf(o->max_kld) || o->reference || o->reads_logits ||
           gguf_fail(err, GGUF_ERR_ARGUMENT, "--max-kld needs --reference or --kl-divergence");
}

static bool take_chunks_from_logits(cli *app, const options *o, const run_model *model, logits_file *file,
                                    run_chunks *chunks, gguf_error *err) {
    if (!logits_file_open(file, o->logits_file, model, chunks, &app->env, err)) return false;
    if (o->file || (o->context && (size_t)o->context != chunks->length))
        gguf_note(&app->env, "the tokens and the chunk length (%zu) come from %s, not from -f or -c",
                  chunks->length, o->logits_file);
    if (o->chunks > 0) chunks->count = GGUF_MIN(chunks->count, (size_t)o->chunks);
    return true;
}

static bool take_chunks_from_text(cli *app, const options *o, const run_model *model, logits_file *file,
                                  run_chunks *chunks, gguf_error *err) {
    gguf_buffer content = { 0 };
    if (!gguf_text_read(o->file, &content, &app->env, err)) return false;
    run_text text = { { content.data, content.size }, o->file,           (size_t)o->context, 0,
                      (size_t)GGUF_MAX(o->chunks, 0), app->parse_special };
    bool ok = run_chunks_cut(chunks, &text, model, err);
    gguf_buffer_free(&content);
    return ok && (!o->logits_file || logits_file_create(file, o->logits_file, model, chunks, err));
}

static bool measure(cli *app, const options *o, const run_model *model, const run_model *reference,
                    gguf_error *err) {
    logits_file file = { 0 };
    run_chunks chunks = { 0 };
    run_score score;
    run_score_request request = {
        model,    reference, o->logits_file ? &file : NULL, &chunks, o->exact ? QUANT_EXACT : QUANT_AS_USED,
        "scoring"
    };
    bool ok = (o->reads_logits ? take_chunks_from_logits : take_chunks_from_text)(app, o, model, &file,
                                                                                  &chunks, err) &&
              run_measure(&request, &score, err) && (!file.out || gguf_outfile_commit(&file.out, 1, err));
    logits_file_close(&file);
    free(chunks.tokens);
    if (!ok) return false;

    if (app->json) {
        json_writer json = { .stream = stdout };
        json_begin_object(&json, NULL);
        run_score_json(&score, &json);
        json_end_object(&json);
    } else {
        run_score_print(&score, stdout);
    }
    app->found_something = run_score_exceeds(&score, o->max_kld, &app->env);
    return true;
}

static bool run(cli *app, void *values, gguf_error *err) {
    const options *o = values;
    const char *paths[2] = { app->model, o->reference };
    gguf_source *sources[2] = { NULL };
    run_model *models[2] = { NULL };
    bool ok = true;
    for (size_t i = 0; ok && i < 2 && paths[i]; i++)
        ok = (sources[i] = model_open(paths[i], i ? NULL : &(model_options){ .adapters = app->adapters },
                                      &app->env, err)) &&
             (models[i] = run_model_open(sources[i], &app->env, err));
    ok = ok && measure(app, o, models[0], models[1], err);
    for (size_t i = 0; i < 2; i++) {
        run_model_close(models[i]);
        gguf_source_close(sources[i]);
    }
    return ok;
}

int main(int argc, char **argv) {
    static const cli_program program = {
        .name = "gguf-perplexity",
        .usage = "MODEL -f TEXT [OPTIONS]",
        .summary =
            "Measures a model's perplexity on a text, and how far its predictions lie from a reference's.",
        .examples =
            "  gguf-perplexity model.gguf -f wiki.test.raw --chunks 20\n"
            "  gguf-perplexity q4.gguf -f wiki.test.raw --reference ./SmolLM2-135M-Instruct --max-kld 0.1",
        .options = option_table,
        .option_count = GGUF_COUNT_OF(option_table),
        .common = CLI_COMPUTES | CLI_WRITES | CLI_READS_TEXT | CLI_MERGES,
        .prepare = prepare,
        .run = run,
    };
    return cli_main(&program, argc, argv, &(options){ .max_kld = INFINITY });
}
