#include "quant/cli/common/settings.h"
#include "quant/cli/gguf-release/commands.h"
#include "quant/cli/gguf-release/identity.h"
#include "quant/cli/gguf-release/inventory.h"
#include "quant/cli/gguf-release/ladder.h"
#include "quant/cli/gguf-release/measure.h"
#include "quant/cli/gguf-release/projector.h"
#include "quant/cli/gguf-release/publish.h"
#include "quant/cli/gguf-release/report.h"
#include "quant/pipeline/prepare.h"

#define FIELD(name) .offset = offsetof(release_options, name)
static const cli_option option_table[] = {
    { "-o, --output", "DIR", "the folder of the release", FIELD(output), CLI_TEXT },
    { "--mixes", "Q8_0,Q4_K_M", "make these mixes, instead of the ladder that suits the model", FIELD(mixes),
      CLI_TEXT },
    { "--size", "80M,90M", "the same, for the best files of at most these sizes", FIELD(sizes), CLI_TEXT },
    { "--effort", EFFORT_NAMES,
      "of calibration: fast takes 4096 tokens of the text, and best takes all and searches longer (default: "
      "normal)",
      FIELD(effort), CLI_TEXT },
    { "-f, --file", "TEXT", "calibrate on this text, data set or folder; may be repeated", FIELD(files),
      CLI_LIST },
    { "--field", "NAME", "the member of a data set's records that holds the text", FIELD(field), CLI_TEXT },
    { "--chunks", "N", "calibrate on N chunks: a text's first, or a sample of a data set", FIELD(chunks),
      CLI_INTEGER, -1, INT32_MAX },
    { "-c, --ctx-size", "N", "the tokens in a chunk of calibration text (default: 512)", FIELD(context),
      CLI_INTEGER, 1, 1 << 24 },
    { "--verify-file", "TEXT", "verify on this text, data set or folder; may be repeated",
      FIELD(verify_files), CLI_LIST },
    { "--verify-chunks", "N", "verify on only N chunks of 512 tokens", FIELD(verify_chunks), CLI_INTEGER, 1,
      INT32_MAX },
    { "--resume", NULL, "keep finished layers, so that a run that stops can go on (the default)",
      FIELD(resume) },
    { "--no-resume", NULL, "do not, which halves the disk space that calibration takes", FIELD(no_resume) },
    { "--allow-requantize", NULL, "accept a source that is quantized already", FIELD(allow_requantize) },
    { "--dry-run", NULL, "print the sizes, the time and the disk space, and write nothing", FIELD(dry_run) },
    PROJECTOR_OPTIONS,
};

static bool check_options(cli *app, void *values, gguf_error *err) {
    const release_options *o = values;
    (void)app;
    if (!o->output || !o->output[0])
        return gguf_fail(err, GGUF_ERR_ARGUMENT, "no folder given; name one for the release with -o DIR");
    return !(o->resume && o->no_resume) ||
           gguf_fail(err, GGUF_ERR_ARGUMENT, "use either --resume or --no-resume");
}

static quantize_request request_for(const cli *app, const release_options *o) {
    quantize_request r = settings_default();
    r.calibrate = r.verify = true;
    r.effort = effort_named(o->effort);
    r.resume = !o->no_resume;
    r.dry_run = o->dry_run;
    r.folding = FOLD_NO; /* The imatrix, and the source's adapters, would not fit folded files. */
    r.recipe.allow_requantize = o->allow_requantize;
    r.assignments = app->set;
    r.calibration_text = settings_text(app, o->files, o->field, o->chunks);
    r.calibration_text.length = (size_t)o->context;
    r.verification_text = settings_text(app, o->verify_files, o->field, o->verify_chunks);
    return r;
}

static bool read_lists(release_job *j, gguf_error *err) {
    const release_options *o = j->options;
    j->is_default_ladder = !o->mixes && !o->sizes;
    if (o->mixes && !outputs_add_mixes(&j->list, o->mixes, err)) return false;
    for (size_t i = 0; i < j->list.count; i++)
        if (j->list.items[i].mode == RECIPE_COPY)
            return gguf_fail(err, GGUF_ERR_ARGUMENT,
                             "COPY is no mix; for a file that loses nothing, name BF16 or F16");
    return !o->sizes || outputs_add_budgets(&j->list, BUDGET_SIZE, o->sizes, (budget){ 0 }, err);
}

static bool choose_ladder(release_job *j, const gguf_source *source, gguf_error *err) {
    return j->list.count || ladder_choose(source, &j->list, err);
}

static bool check_before_download(gguf_source *preview, void *context, gguf_error *err) {
    release_job *j = context;
    if (!choose_ladder(j, preview, err)) return false;
    quantize_request draft = j->request;
    draft.outputs = j->list.items;
    draft.output_count = j->list.count;
    draft.dry_run = true;
    return quantize_check(preview, j->pass.projector, &draft, j->pass.env, err);
}

static bool identify(release_job *j, bool reads_weights, gguf_error *err) {
    return origin_find(&j->origin, j->app->model, j->pass.env, err) &&
           folder_check_apart(&j->folder, j->origin.folder, err) && choose_ladder(j, j->pass.source, err) &&
           identity_record(j, reads_weights, err) && quantize_open(&j->pass, err) &&
           identity_fingerprint(j, reads_weights, err) &&
           (j->staging = folder_staging(&j->folder, j->calibration, err));
}

static bool prepare(release_job *j, bool reads_weights, gguf_error *err) {
    /* The pass has read that text, but scores come later, with those of earlier files. */
    j->request.verify = false;
    return (j->options->dry_run || folder_create(&j->folder, j->staging, err)) &&
           release_plan_projector(j, reads_weights, err) && inventory_rungs(j, err) &&
           measure_check_memory(j, err);
}

static bool make_release(release_job *j, cli *app, gguf_error *err) {
    release_estimate estimate = make_estimate(j);
    if (j->options->dry_run) {
        report_plan(j, &estimate);
        return true;
    }
    if (!app->quiet) report_note_plan(j, &estimate);
    const char *upload = commands_upload(j, err);
    if (!upload || !publish_check_listed(j, err) || !release_make_projector(j, err) ||
        !make_missing(j, err) || !publish_mend(j, err) || !measure_rungs(j, err) || !publish_models(j, err) ||
        !publish_documents(j, err))
        return false;
    const quantize_output *chosen = &j->recommended->output;
    app->found_something = verify_has_failed(&chosen->verification, INFINITY, chosen->path, &app->env);
    report_release(j, app->found_something ? NULL : upload);
    return true;
}

static bool run(cli *app, void *values, gguf_error *err) {
    const release_options *o = values;
    release_job j = { app, o, .folder = { o->output, &app->env, app->env.force },
                      .request = request_for(app, o) };
    model_options opening = { .adapters = app->adapters, .check = check_before_download, .context = &j };
    plan_reviewer reviewer = { &opening, &app->env };
    settings_review(&j.request, &reviewer);
    j.pass = (quantize_job){ .request = &j.request, .env = &app->env };
    app->env.force = true; /* The libraries write only in the work folder, where nothing is the user's. */

    bool ok = read_lists(&j, err) && projector_read_options(&o->projector, &j.request, err) &&
              data_set_check(o->files.items, o->files.count, o->field, err) && folder_open(&j.folder, err);
    opening.preview = o->dry_run && !j.folder.is_locked; /* There is no earlier work to compare with. */
    ok = ok && projector_open_model(&o->projector, app->model, &opening, &j.pass, err) &&
         identify(&j, !opening.preview, err) && prepare(&j, !opening.preview, err) &&
         make_release(&j, app, err);
    job_release(&j);
    projector_close_model(&j.pass);
    return ok;
}

int main(int argc, char **argv) {
    static const cli_program program = {
        .name = "gguf-release",
        .usage = "[OPTIONS] MODEL -o DIR",
        .summary = "Makes a folder that is ready to publish: a ladder of calibrated and verified sizes,\n"
                   "an imatrix, a model card, checksums and a Modelfile for Ollama. Run again, it makes\n"
                   "only what is missing. Files are split at 50 GB. It uploads nothing.",
        .examples = "  gguf-release hf://HuggingFaceTB/SmolLM2-135M-Instruct -o release --dry-run\n"
                    "  gguf-release ./SmolLM2-135M-Instruct -o release --mixes Q8_0,Q4_K_M --chunks 16",
        .options = option_table,
        .option_count = GGUF_COUNT_OF(option_table),
        .common = CLI_COMPUTES | CLI_RUNS_MODEL | CLI_WRITES_MODEL | CLI_READS_TEXT | CLI_MERGES,
        .prepare = check_options,
        .run = run,
        .split_max_size = JOB_SPLIT_MAX_SIZE,
    };
    return cli_main(&program, argc, argv, &(release_options){ 0 });
}
