#include "convert/model.h"
#include "imatrix/coverage.h"
#include "imatrix/ranking.h"
#include "imatrix/texts.h"
#include "libgguf/support/cli.h"
#include "libgguf/support/json_writer.h"
#include "libgguf/support/outfile.h"

typedef struct {
    const char *file, *output, *format;
    cli_list merged;
    int64_t context, chunks, skip;
    bool head, rank, ignored;
} options;

#define FIELD(name) .offset = offsetof(options, name)
static const cli_option option_table[] = {
    { "-f, --file", "TEXT", "the text to run (default: the built-in one, unless there is an --in-file)",
      FIELD(file), CLI_TEXT },
    { "-o, --output, --output-file", "OUT", "the file to write (default: imatrix.gguf, or imatrix.dat)",
      FIELD(output), CLI_TEXT },
    { "--output-format", "gguf|dat", "llama.cpp's present format, or its older one (default: gguf)",
      FIELD(format), CLI_TEXT },
    { "--in-file", "IMATRIX", "add the statistics of this file; may be repeated", FIELD(merged), CLI_LIST },
    { "-c, --ctx-size", "N", "tokens in a chunk (default: 512)", FIELD(context), CLI_INTEGER, 1, 1 << 24 },
    { "--chunks", "N", "run only N chunks", FIELD(chunks), CLI_INTEGER, -1, INT32_MAX },
    { "--chunk, --from-chunk", "K", "pass over the first K chunks", FIELD(skip), CLI_INTEGER, 0, INT32_MAX },
    { "--process-output", NULL, "also collect for output.weight", FIELD(head) },
    { "--rank-layers", NULL, "write nothing, and list the layers by how little they change the stream",
      FIELD(rank) },
    { "--no-ppl", NULL, "accepted as in llama-imatrix; perplexity is never computed here", FIELD(ignored) },
};

static bool prepare(cli *app, void *values, gguf_error *err) {
    options *o = values;
    if (o->rank && (o->output || o->merged.count || o->head))
        return gguf_fail(err, GGUF_ERR_ARGUMENT,
                         "--rank-layers makes no imatrix; leave out -o, --in-file and --process-output");
    if (!o->output) o->output = strcmp(o->format, "dat") == 0 ? "imatrix.dat" : "imatrix.gguf";
    return app->model || (o->merged.count && !o->file) ||
           gguf_fail(err, GGUF_ERR_ARGUMENT,
                     "no model given; name one, or only merge files with --in-file (see --help)");
}

static bool cut_text(cli *app, const options *o, const run_model *model, run_chunks *chunks,
                     gguf_error *err) {
    gguf_buffer storage = { 0 };
    run_text text = { .length = (size_t)o->context,
                      .skip = (size_t)o->skip,
                      .most = (size_t)GGUF_MAX(o->chunks, 0),
                      .parse_special = app->parse_special };
    bool ok = text_load(o->file, TEXT_CALIBRATION, &text, &storage, &app->env, err) &&
              run_chunks_cut(chunks, &text, model, err);
    gguf_buffer_free(&storage);
    return ok;
}

static bool collect(cli *app, const options *o, const run_model *model, imatrix *m, gguf_error *err) {
    run_chunks chunks = { 0 };
    bool ok =
        cut_text(app, o, model, &chunks, err) && gguf_outfile_check(o->output, &app->env, err) &&
        imatrix_add_dataset(m, gguf_str_of(o->file ? gguf_base_name(o->file) : "ggufkit built-in text"), err);
    m->chunk_size = (uint32_t)chunks.length;
    ok = ok && imatrix_collect(m, model, &chunks, o->head, err);
    free(chunks.tokens);
    return ok;
}

static bool rank_layers(cli *app, const options *o, gguf_source *source, gguf_error *err) {
    run_chunks chunks = { 0 };
    layer_ranking ranking;
    run_model *model = run_model_open(source, &app->env, err);
    bool ok =
        model && cut_text(app, o, model, &chunks, err) && ranking_measure(&ranking, model, &chunks, err);
    if (ok) (app->json ? ranking_print_json : ranking_print)(&ranking, stdout);
    free(chunks.tokens);
    run_model_close(model);
    return ok;
}

static void print_result(const cli *app, const options *o, const imatrix *m) {
    expert_coverage coverage = coverage_of(m);
    coverage_note(&coverage, "gguf-quantize fills in what those lack", &app->env);
    if (!app->json) {
        printf("%s: %zu entries, from %llu chunks of %u tokens\n", o->output, m->count,
               (unsigned long long)m->chunk_count, (unsigned)m->chunk_size);
        return;
    }
    json_writer json = { .stream = stdout };
    json_begin_object(&json, NULL);
    json_put_text(&json, "output", o->output);
    json_put_uint(&json, "entries", m->count);
    json_put_uint(&json, "chunks", m->chunk_count);
    json_put_uint(&json, "chunk_size", m->chunk_size);
    coverage_json(m, &json);
    json_end_object(&json);
}

/* `source` is NULL if files are only merged. */
static bool make_imatrix(cli *app, const options *o, gguf_source *source, gguf_error *err) {
    imatrix m = { .chunk_size = (uint32_t)o->context };
    run_model *model = NULL;
    bool ok = imatrix_read_all(&m, o->merged.items, o->merged.count, &app->env, err);
    if (ok && (o->file || !o->merged.count))
        ok = (model = run_model_open(source, &app->env, err)) && collect(app, o, model, &m, err);
    else if (ok && source)
        gguf_note(&app->env, "with --in-file and no -f, the files are only merged, and the model is not run");
    ok = ok && imatrix_write(&m, strcmp(o->format, "dat") == 0 ? IMATRIX_DAT : IMATRIX_GGUF, o->output,
                             &app->env, err);
    if (ok) print_result(app, o, &m);
    imatrix_free(&m);
    run_model_close(model);
    return ok;
}

static bool run(cli *app, void *values, gguf_error *err) {
    const options *o = values;
    gguf_source *source = NULL;
    if (app->model &&
        !(source = model_open(app->model, &(model_options){ .adapters = app->adapters }, &app->env, err)))
        return false;
    bool ok = (o->rank ? rank_layers : make_imatrix)(app, o, source, err);
    gguf_source_close(source);
    return ok;
}

int main(int argc, char **argv) {
    static const cli_program program = {
        .name = "gguf-imatrix",
        .usage = "MODEL [-f TEXT] [-o OUT] [OPTIONS]",
        .summary =
            "Computes an importance matrix, which tells a quantizer where errors matter, or merges several.",
        .examples = "  gguf-imatrix hf://HuggingFaceTB/SmolLM2-135M-Instruct -o imatrix.gguf\n"
                    "  gguf-imatrix --in-file prose.gguf --in-file code.dat -o both.gguf",
        .options = option_table,
        .option_count = GGUF_COUNT_OF(option_table),
        .common = CLI_COMPUTES | CLI_WRITES | CLI_READS_TEXT | CLI_MERGES,
        .prepare = prepare,
        .run = run,
        .model_is_optional = true,
    };
    return cli_main(&program, argc, argv, &(options){ .format = "gguf" });
}
