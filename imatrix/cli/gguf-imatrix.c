#include "convert/model.h"
#include "gpu/report.h"
#include "imatrix/coverage.h"
#include "imatrix/parts.h"
#include "imatrix/ranking.h"
#include "imatrix/texts.h"
#include "libgguf/part.h"
#include "libgguf/program/cli.h"
#include "libgguf/program/ignored_options.h"
#include "libgguf/support/json_writer.h"
#include "libgguf/support/outfile.h"
#include "libgguf/support/show.h"

typedef struct {
    const char *field, *output, *format;
    gguf_strings files, merged;
    int64_t context, chunks, skip, save_frequency;
    gguf_shard shard;
    bool head, rank;
    cli_ignored_options ignored;
} options;

#define FIELD(name) .offset = offsetof(options, name)
static const cli_option option_table[] = {
    { "-f, --file", "TEXT",
      "a text, a data set or a folder to run; may be repeated (default: the built-in text, unless there is "
      "an --in-file)",
      FIELD(files), CLI_LIST },
    { "--field", "NAME", "the member of a data set's records that holds the text", FIELD(field), CLI_TEXT },
    { "-o, --output, --output-file", "OUT", "the file to write (default: imatrix.gguf, or imatrix.dat)",
      FIELD(output), CLI_TEXT },
    { "--output-format", "gguf|dat", "llama.cpp's present format, or its older one (default: gguf)",
      FIELD(format), CLI_TEXT },
    { "--in-file", "IMATRIX",
      "add the statistics of this file, or of the whole set that it is a part of; may be repeated",
      FIELD(merged), CLI_LIST },
    { "-c, --ctx-size", "N", "tokens in a chunk (default: 512)", FIELD(context), CLI_INTEGER, 1, 1 << 24 },
    { "--chunks", "N",
      "run N chunks: a text's first, or a sample of a data set; -1 is all (default: all of your text, or "
      "32768 tokens of the built-in one)",
      FIELD(chunks), CLI_INTEGER, -1, INT32_MAX },
    { "--chunk, --from-chunk", "K", "pass over the first K chunks", FIELD(skip), CLI_INTEGER, 0, INT32_MAX },
    { "--shard", "K/N",
      "run shard K of N of the chunks, and write OUT-0000K-of-0000N.gguf unless it is done; --in-file joins "
      "them",
      FIELD(shard), CLI_SHARD },
    { "--process-output", NULL, "also collect for output.weight", FIELD(head) },
    { "--rank-layers", NULL, "write nothing, and list the layers by how little they change the stream",
      FIELD(rank) },
    { "--no-ppl", NULL, "accepted as in llama-imatrix; perplexity is never computed here",
      FIELD(ignored.flag) },
    { "-ofreq, --output-frequency", "N", CLI_IGNORED_HELP ": the file is written once, at the end",
      FIELD(ignored.value), CLI_TEXT },
    { "--save-frequency", "N", "the same; to keep the work on a long text in parts, use --shard",
      FIELD(save_frequency), CLI_INTEGER, 0, INT32_MAX },
    CLI_IGNORED_OPTIONS(offsetof(options, ignored)),
};

static bool prepare(cli *app, void *values, gguf_error *err) {
    options *o = values;
    if (o->rank && (o->output || o->merged.count || o->head))
        return gguf_fail(err, GGUF_ERR_ARGUMENT,
                         "--rank-layers makes no imatrix; leave out -o, --in-file and --process-output");
    if (o->shard.count && (o->rank || o->merged.count || strcmp(o->format, "dat") == 0))
        return gguf_fail(
            err, GGUF_ERR_ARGUMENT,
            "--shard only writes a part in GGUF; leave out --rank-layers, and keep --in-file and "
            "--output-format for joining the parts");
    app->runs_no_model = o->merged.count && !o->files.count;
    if (!o->output) o->output = strcmp(o->format, "dat") == 0 ? "imatrix.dat" : "imatrix.gguf";
    return app->model || app->runs_no_model ||
           gguf_fail(err, GGUF_ERR_ARGUMENT,
                     "no model given; name one, or only merge files with --in-file (see --help)");
}

static text_request text_for(const cli *app, const options *o) {
    enum { BUILTIN_TOKENS = 32768 }; /* Means of squares settle sooner than the full statistics do. */
    return (text_request){ .files = o->files.items,
                           .file_count = o->files.count,
                           .field = o->field,
                           .length = (size_t)o->context,
                           .skip = (size_t)o->skip,
                           .max_chunks = (size_t)GGUF_MAX(o->chunks, 0),
                           .builtin_tokens = BUILTIN_TOKENS,
                           .asks_for_all = o->chunks < 0,
                           .parse_special = app->parse_special };
}

static bool cut_text(cli *app, const options *o, const run_model *model, run_chunks *chunks,
                     gguf_error *err) {
    text_request text = text_for(app, o);
    return text_chunks(&text, TEXT_CALIBRATION, model, chunks, NULL, &app->env, err);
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

static void print_result(const cli *app, const char *path, const imatrix *m) {
    expert_coverage coverage = coverage_of(m);
    if (!m->part.shard.count) coverage_note(&coverage, "gguf-quantize fills in what those lack", &app->env);
    if (!app->json) {
        show_name(stdout, path);
        printf(": %zu entries, from %llu chunks of %u tokens\n", m->count, (unsigned long long)m->chunk_count,
               (unsigned)m->chunk_size);
        return;
    }
    json_writer json = { .stream = stdout };
    json_begin_object(&json, NULL);
    json_put_text(&json, "output", path);
    json_put_uint(&json, "entries", m->count);
    json_put_uint(&json, "chunks", m->chunk_count);
    json_put_uint(&json, "chunk_size", m->chunk_size);
    coverage_json(m, &json);
    gpu_json(app->env.gpu, &json);
    json_end_object(&json);
}

typedef struct {
    cli *app;
    const options *o;
    run_model *model; /* NULL if files are only merged. */
    run_chunks chunks;
    imatrix m;
    bool is_written;
} job;

static bool collect(job *j, const char *path, gguf_error *err) {
    j->m.chunk_size = (uint32_t)j->chunks.length;
    return gguf_outfile_check(path, &j->app->env, err) && imatrix_name_datasets(&j->m, j->o->files, err) &&
           imatrix_collect(&j->m, j->model, &j->chunks, j->o->head, err);
}

static bool write_imatrix(void *context, const char *path, gguf_error *err) {
    job *j = context;
    imatrix_format format = strcmp(j->o->format, "dat") == 0 ? IMATRIX_DAT : IMATRIX_GGUF;
    return j->is_written =
               (!j->model || collect(j, path, err)) && imatrix_write(&j->m, format, path, &j->app->env, err);
}

static bool write_shard(job *j, const char *path, gguf_error *err) {
    text_request text = text_for(j->app, j->o);
    run_chunks old;
    bool ok = text_chunks_of_0_1(&text, j->model, &old, &(text_identity){ 0 }, err) &&
              imatrix_take_shard(&j->m, j->o->shard, path, j->model, &j->chunks, &old, j->o->head, err);
    free(old.tokens);
    if (!ok) return false;
    if (!j->chunks.count)
        gguf_note(&j->app->env,
                  "there are more shards than chunks, so this part is empty; the set still needs it");
    return gguf_part_make(&j->m.part, path, write_imatrix, j, &j->app->env, err) &&
           (j->is_written || imatrix_read_part(&j->m, path, &j->app->env, err));
}

/* `source` is NULL if no model is named. */
static bool make_imatrix(cli *app, const options *o, gguf_source *source, gguf_error *err) {
    job j = { app, o, .m.chunk_size = (uint32_t)o->context };
    char *part = NULL;
    bool ok = imatrix_read_all(&j.m, o->merged.items, o->merged.count, &app->env, err);
    if (ok && !app->runs_no_model)
        ok = (j.model = run_model_open(source, &app->env, err)) && cut_text(app, o, j.model, &j.chunks, err);
    else if (ok && source)
        gguf_note(&app->env, "with --in-file and no -f, the files are only merged, and the model is not run");
    if (ok && o->shard.count)
        ok = (part = gguf_part_path(o->output, o->shard, &app->env, err)) && write_shard(&j, part, err);
    else if (ok)
        ok = write_imatrix(&j, o->output, err);
    if (ok) print_result(app, part ? part : o->output, &j.m);
    imatrix_free(&j.m);
    free(j.chunks.tokens);
    run_model_close(j.model);
    free(part);
    return ok;
}

static bool run(cli *app, void *values, gguf_error *err) {
    const options *o = values;
    gguf_source *source = NULL;
    model_options settings = { .adapters = app->adapters,
                               .output = o->rank || o->shard.count ? NULL : o->output };
    if (o->save_frequency)
        gguf_note(&app->env, "--save-frequency saves no copies here; --shard keeps the work in parts");
    if (!data_set_check(o->files.items, o->files.count, o->field, err) ||
        (app->model && !(source = model_open(app->model, &settings, &app->env, err))))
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
        .common = CLI_COMPUTES | CLI_RUNS_MODEL | CLI_WRITES | CLI_READS_TEXT | CLI_MERGES | CLI_USES_MODEL,
        .prepare = prepare,
        .run = run,
        .model_is_optional = true,
    };
    return cli_main(&program, argc, argv, &(options){ .format = "gguf" });
}
