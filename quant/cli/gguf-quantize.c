#include <math.h>

#include "quant/cli/common/projector.h"
#include "quant/cli/common/settings.h"
#include "quant/cli/gguf-quantize/naming.h"
#include "quant/pipeline/quantize.h"

typedef struct {
    quantize_request request;
    output_list outputs;
    output_naming naming;
    projector_options projector;
    const char *size, *bpw, *fit;
    const char *embedding_type, *output_type, *allowed_types, *field, *effort;
    gguf_strings patterns, pattern_files, files, verify_files;
    int64_t context, chunks, verify_chunks;
    double max_kld, target_kld;
    bool fold, no_fold;
} options;

#define FIELD(name) .offset = offsetof(options, name)
static const cli_option option_table[] = {
    { "-o, --output", "OUT",
      "the same as OUT: a file, or a folder that gets NAME-TYPE.gguf for each TYPE or size",
      FIELD(naming.output), CLI_TEXT },
    { "--calibrate", NULL,
      "run the model on built-in text, and round each matrix by its inputs' full statistics",
      FIELD(request.calibrate) },
    { "--effort", EFFORT_NAMES,
      "calibrate with this effort: fast takes 4096 tokens of the text, and best takes all and searches "
      "longer (default: "
      "normal)",
      FIELD(effort), CLI_TEXT },
    { "-f, --file", "TEXT", "calibrate on this text, data set or folder; may be repeated", FIELD(files),
      CLI_LIST },
    { "--field", "NAME", "the member of a data set's records that holds the text", FIELD(field), CLI_TEXT },
    { "--chunks", "N", "calibrate on N chunks: a text's first, or a sample of a data set", FIELD(chunks),
      CLI_INTEGER, -1, INT32_MAX },
    { "-c, --ctx-size", "N",
      "with --fit, the context to leave room for (default: 4096); otherwise the tokens in a chunk of "
      "calibration text (default: 512)",
      FIELD(context), CLI_INTEGER, 1, 1 << 24 },
    { "--fold", NULL,
      "in calibration, also rescale columns: a better file, but LoRA adapters made for the source no longer "
      "fit",
      FIELD(fold) },
    { "--no-fold", NULL, "do not (the default)", FIELD(no_fold) },
    { "--resume", NULL, "keep finished layers in OUT.resume, and go on from there if it exists",
      FIELD(request.resume) },
    { "--size", "SIZE",
      "instead of TYPE: calibrate, and choose each tensor's type for the best file of at most SIZE; 80M,90M "
      "makes two",
      FIELD(size), CLI_TEXT },
    { "--bpw", "X", "the same, for at most X bits per weight", FIELD(bpw), CLI_TEXT },
    { "--fit", "SIZE", "the same, for a device with SIZE of memory, counting the KV cache", FIELD(fit),
      CLI_TEXT },
    { "--target-kld", "X",
      "instead of TYPE: calibrate, and find the smallest file whose measured KLD is at most X",
      FIELD(target_kld), CLI_REAL, 1e-15, 1000 },
    { "--types", "q4_0,q8_0", "the types to choose from", FIELD(allowed_types), CLI_TEXT },
    { "--predict", NULL, "calibrate, and predict each tensor's KLD, as --size does", FIELD(request.predict) },
    { "--save-plan", "FILE", "write each tensor's type, to edit and give back with --tensor-type-file",
      FIELD(naming.plan_file), CLI_TEXT },
    { "--shard", "K/N",
      "do shard K of N, and write OUT-0000K-of-0000N.gguf unless it is done; gguf-edit --merge joins them",
      FIELD(request.shard), CLI_SHARD },
    { "--states", NULL,
      "with --shard and calibration, a first round, so that no shard has to run the layers before its own",
      FIELD(request.saves_shard_inputs) },
    { "--dry-run", NULL, "print each tensor's type and the exact size, and write nothing",
      FIELD(request.dry_run) },
    { "--verify", NULL,
      "score the output against its source, on built-in text, and compare their tokenizers and templates",
      FIELD(request.verify) },
    { "--verify-file", "TEXT", "verify on this text, data set or folder; may be repeated",
      FIELD(verify_files), CLI_LIST },
    { "--verify-chunks", "N", "verify on only N chunks of 512 tokens", FIELD(verify_chunks), CLI_INTEGER, 1,
      INT32_MAX },
    { "--verify-long", NULL, "verify at a long context too, where a wrong window or RoPE scaling shows",
      FIELD(request.verifies_long_context) },
    { "--max-kld", "X", "verify, and end with status 1 if the mean KLD is above X", FIELD(max_kld), CLI_REAL,
      0, 1000 },
    { "--imatrix", "FILE", "weigh errors by this importance matrix", FIELD(request.importance.path),
      CLI_TEXT },
    { "--include-weights", "NAME", "use the imatrix only for tensors with NAME in their name",
      FIELD(request.importance.included), CLI_LIST },
    { "--exclude-weights", "NAME", "use it for all but those", FIELD(request.importance.excluded), CLI_LIST },
    { "--pure", NULL, "give every matrix the mix's base type", FIELD(request.recipe.pure) },
    { "--tensor-type", "PATTERN=TYPE",
      "the type of tensors that match a regular expression; the first match wins", FIELD(patterns),
      CLI_LIST },
    { "--tensor-type-file", "FILE", "a list of those; if it covers every matrix, TYPE may be left out",
      FIELD(pattern_files), CLI_LIST },
    { "--token-embedding-type", "TYPE", "the type of token_embd.weight", FIELD(embedding_type), CLI_TEXT },
    { "--output-tensor-type", "TYPE", "the type of output.weight, or of a tied embedding", FIELD(output_type),
      CLI_TEXT },
    { "--leave-output-tensor", NULL, "copy output.weight as it is", FIELD(request.recipe.leave_output) },
    { "--allow-requantize", NULL, "accept a source that is quantized already",
      FIELD(request.recipe.allow_requantize) },
    { "--prune-layers", "1,2,5-7", "drop these layers, and renumber the rest", FIELD(request.pruned_layers),
      CLI_TEXT },
    { "--keep-split", NULL, "split the output where the source is split", FIELD(request.keep_parts) },
    PROJECTOR_OPTIONS,
};

/* "q4_0,q8_0" */
static bool parse_types(const char *list, type_set *types, gguf_error *err) {
    for (list_item name; list_next(&list, &name) || !*types;) {
        gguf_dtype type;
        if (!overrides_parse_type(name.text, "--types", &type, err)) return false;
        *types |= type_bit(type);
    }
    return true;
}

static bool has_budget(const options *o) { return o->size || o->bpw || o->fit || o->target_kld > 0; }

static bool add_budgets(options *o, gguf_error *err) {
    budget shared = { .kld = o->target_kld, .device_context = o->fit ? (size_t)o->context : 0 };
    return (!o->allowed_types || parse_types(o->allowed_types, &shared.types, err)) &&
           (!(o->target_kld > 0) ||
            outputs_add(&o->outputs, (output_request){ .mode = RECIPE_BUDGET, .budget = shared }, err)) &&
           (!o->size || outputs_add_budgets(&o->outputs, BUDGET_SIZE, o->size, shared, err)) &&
           (!o->bpw || outputs_add_budgets(&o->outputs, BUDGET_BPW, o->bpw, shared, err)) &&
           (!o->fit || outputs_add_budgets(&o->outputs, BUDGET_FIT, o->fit, shared, err));
}

static bool is_number(const char *word) { return !word[strspn(word, "0123456789")]; }

static bool begins_with_type(const char *word) {
    list_item first;
    return list_next(&word, &first) && output_parse_mix(first.text, &(output_request){ 0 });
}

/* [OUT] TYPE [THREADS], where a budget or a plan may take the place of TYPE. */
static bool read_arguments(cli *app, options *o, gguf_error *err) {
    const char **words = app->arguments.items;
    size_t count = app->arguments.count, at = 0;
    bool may_lack_type = has_budget(o) || o->pattern_files.count;
    if (!o->naming.output && count && !is_number(words[0]) &&
        (strchr(words[0], '.') || (!begins_with_type(words[0]) && (count > 1 || may_lack_type))))
        o->naming.output = words[at++];
    if (has_budget(o) && at < count && !is_number(words[at]))
        return gguf_fail(err, GGUF_ERR_ARGUMENT,
                         "--size, --bpw, --fit and --target-kld take the place of TYPE; leave out \"%s\"",
                         words[at]);
    o->naming.type = !has_budget(o) && at < count ? words[at++] : NULL;
    o->naming.list = o->size ? o->size : o->bpw ? o->bpw : o->fit ? o->fit : o->naming.type;
    bool ok = has_budget(o) ? add_budgets(o, err)
              : o->naming.type || !may_lack_type
                  ? outputs_add_mixes(&o->outputs, o->naming.type, err)
                  : outputs_add(&o->outputs, (output_request){ .mode = RECIPE_LISTED }, err);
    if (!ok || (at < count && !cli_set_threads(app, words[at++], err))) return false;
    return at == count ||
           gguf_fail(err, GGUF_ERR_ARGUMENT, "unexpected argument \"%s\"; see --help", words[at]);
}

static bool copies(const output_list *outputs) {
    bool found = false;
    for (size_t i = 0; i < outputs->count; i++) found |= outputs->items[i].mode == RECIPE_COPY;
    return found;
}

static const char *conflict_with_shard(const cli *app, const options *o) {
    const quantize_request *r = &o->request;
    if (r->saves_shard_inputs && (!r->shard.count || !r->calibrate || r->dry_run))
        return "--states prepares the shards of a calibrated job; give it with --shard and --calibrate, and "
               "without --dry-run";
    if (!r->shard.count) return NULL;
    if (has_budget(o) || r->predict || o->naming.plan_file)
        return "all shards must follow one plan; save it first, without --shard, by --dry-run --save-plan "
               "FILE, and give each shard --tensor-type-file FILE --calibrate";
    if (r->verify) return "a part cannot be verified; score the whole set with gguf-perplexity --reference";
    if (r->resume)
        return "a shard that stops is simply run again, so leave out --resume; more shards lose less work";
    if (r->keep_parts || app->split_max_size)
        return "--shard decides where the output is split; gguf-edit --split-max-size can divide it anew";
    return NULL;
}

static const char *conflict_with_target(const quantize_request *r) {
    if (r->dry_run)
        return "--target-kld measures files that it writes, so leave out --dry-run; --size with --dry-run "
               "gives a prediction";
    if (r->shard.count)
        return "--target-kld measures whole files, so leave out --shard; to share the work, save a plan by "
               "--size with --dry-run --save-plan FILE";
    if (r->resume)
        return "--target-kld cannot resume its search; it notes the --size of each file that it measures, "
               "and that can be given with --resume and --max-kld";
    return NULL;
}

/* What is wrong with the options together, or NULL. */
static const char *conflict(const cli *app, const options *o) {
    const quantize_request *r = &o->request;
    if (!!o->size + !!o->bpw + !!o->fit + (o->target_kld > 0) > 1)
        return "use only one of --size, --bpw, --fit and --target-kld";
    if (o->target_kld > 0 && conflict_with_target(r)) return conflict_with_target(r);
    if (o->allowed_types && !has_budget(o))
        return "--types limits the choice of --size, --bpw, --fit or --target-kld; add one of them";
    if (r->recipe.pure && has_budget(o))
        return "--pure needs a TYPE; to limit the choice under a budget, use --types";
    if (!r->calibrate && (o->context || o->chunks || o->fold || r->resume))
        return "-c, --chunks, --fold and --resume belong to calibration; add --calibrate";
    if (o->fold && o->no_fold) return "use either --fold or --no-fold";
    if (r->dry_run && r->verify)
        return "--dry-run writes nothing that could be verified; leave out one of the two";
    if (r->calibrate && r->importance.path)
        return o->effort
                   ? "--effort calibrates, which gathers its own statistics; leave out that or --imatrix"
                   : "calibration gathers its own statistics; leave out --imatrix";
    if (r->calibrate && r->pruned_layers)
        return "prune the layers first, with the TYPE COPY, and then calibrate that file";
    if (r->calibrate && copies(&o->outputs))
        return "COPY rounds nothing, so there is nothing to calibrate; name a TYPE";
    if (!!r->importance.included.count + !!r->importance.excluded.count > (r->importance.path ? 1 : 0))
        return "use either --include-weights or --exclude-weights, and only with --imatrix";
    if (r->keep_parts && app->split_max_size) return "use either --keep-split or --split-max-size";
    return conflict_with_shard(app, o);
}

static bool prepare(cli *app, void *values, gguf_error *err) {
    options *o = values;
    quantize_request *r = &o->request;
    r->folding = o->fold ? FOLD_YES : o->no_fold ? FOLD_NO : FOLD_DEFAULT;
    r->assignments = app->set;
    r->verify |= r->verifies_long_context || o->verify_files.count || o->verify_chunks ||
                 !isinf(o->max_kld) || o->target_kld > 0;
    r->effort = effort_named(o->effort);
    r->calibrate |= o->effort || o->files.count || o->projector.images.count || r->predict || has_budget(o);
    app->runs_no_model = !(r->calibrate || r->verify) || !quantize_needs_weights(r);
    r->calibration_text = settings_text(app, o->files, o->field, o->chunks);
    r->verification_text = settings_text(app, o->verify_files, o->field, o->verify_chunks);
    r->calibration_text.length = o->fit ? 0 : (size_t)o->context;
    if (!read_arguments(app, o, err) || !projector_read_options(&o->projector, r, err)) return false;
    if (conflict(app, o)) return gguf_fail(err, GGUF_ERR_ARGUMENT, "%s", conflict(app, o));
    o->naming.model = app->model;
    o->naming.dry_run = r->dry_run;
    r->outputs = o->outputs.items;
    r->output_count = o->outputs.count;
    for (size_t i = 0; i < r->output_count; i++) r->outputs[i].split_max_size = app->split_max_size;
    return (!o->embedding_type || overrides_parse_type(o->embedding_type, "--token-embedding-type",
                                                       &r->recipe.embedding_type, err)) &&
           (!o->output_type ||
            overrides_parse_type(o->output_type, "--output-tensor-type", &r->recipe.output_type, err));
}

static bool read_overrides(cli *app, options *o, gguf_error *err) {
    overrides *list = &o->request.recipe.overrides;
    for (size_t i = 0; i < o->patterns.count; i++)
        if (!overrides_add(list, gguf_str_of(o->patterns.items[i]), err)) return false;
    for (size_t i = 0; i < o->pattern_files.count; i++)
        if (!overrides_add_file(list, o->pattern_files.items[i], &app->env, err)) return false;
    return true;
}

/* A copy keeps its keys as they are. */
static bool name_model_and_outputs(const cli *app, options *o, gguf_source *source,
                                   const gguf_source *projector, gguf_error *err) {
    bool only_copies = o->outputs.count == 1 && copies(&o->outputs);
    return (only_copies || model_complete_naming(source, app->model, err)) &&
           name_outputs(&o->naming, &o->outputs, source, err) &&
           name_projector(&o->naming, &o->outputs, source, projector, &o->request, err);
}

typedef struct {
    cli *app;
    options *o;
    const quantize_job *job; /* It has the preview's projector. */
} command;

static bool check_before_download(gguf_source *preview, void *context, gguf_error *err) {
    command *c = context;
    return name_model_and_outputs(c->app, c->o, preview, c->job->projector, err) &&
           quantize_check(preview, c->job->projector, &c->o->request, &c->app->env, err);
}

static void report(cli *app, const options *o, const quantize_job *job) {
    if (app->json)
        quantize_print_json(job, o->outputs.is_list, stdout);
    else
        quantize_print(job, stdout);
    for (const quantize_output *out = job->outputs; out < job->outputs + job->output_count; out++)
        app->found_something |= verify_has_failed(
            &out->verification, o->max_kld, job->output_count > 1 ? out->path : "the output", &app->env);
}

static bool run(cli *app, void *values, gguf_error *err) {
    options *o = values;
    bool only_copies =
        o->outputs.count == 1 && copies(&o->outputs) && !o->request.verify && !o->request.predict;
    quantize_job job = { .request = &o->request, .env = &app->env };
    model_options open_options = { .adapters = app->adapters,
                                   .keeps_factors = only_copies && !app->adapters.count,
                                   .preview = !quantize_needs_weights(&o->request),
                                   .check = check_before_download,
                                   .context = &(command){ app, o, &job } };
    plan_reviewer reviewer = { &open_options, &app->env };
    settings_review(&o->request, &reviewer);
    bool ok = read_overrides(app, o, err) &&
              projector_open_model(&o->projector, app->model, &open_options, &job, err) &&
              name_model_and_outputs(app, o, job.source, job.projector, err) && quantize_prepare(&job, err);
    if (ok && !app->quiet) quantize_note_time(&job);
    ok = ok && quantize_run(&job, err);
    if (ok) report(app, o, &job);
    quantize_job_release(&job);
    projector_close_model(&job);
    if (!ok) remove_made_folder(&o->naming);
    overrides_free(&o->request.recipe.overrides);
    return ok;
}

int main(int argc, char **argv) {
    static const cli_program program = {
        .name = "gguf-quantize",
        .usage = "[OPTIONS] MODEL [OUT] TYPE [THREADS]",
        .summary =
            "Converts and quantizes a model in one pass. It takes llama-quantize's options, and makes its "
            "mixes.\n"
            "TYPE is IQ1_S, IQ1_M, IQ2_XXS, IQ2_XS, IQ2_S, IQ2_M, Q2_K_S or IQ3_XXS, with --imatrix or\n"
            "--calibrate; Q2_K, IQ3_XS, IQ3_S, IQ3_M, Q3_K_S, Q3_K_M, Q3_K_L, IQ4_XS, IQ4_NL, Q4_0, Q4_1,\n"
            "Q4_K_S, Q4_K_M, Q5_0, Q5_1, Q5_K_S, Q5_K_M, Q6_K, Q8_0, F16, BF16, F32 or COPY; or for a model\n"
            "that was trained for it, Q1_0, Q2_0, TQ1_0, TQ2_0 or MXFP4_MOE.\n"
            "With a list such as Q8_0,Q4_K_M, OUT is a folder, and one pass makes all the files.",
        .examples =
            "  gguf-quantize hf://HuggingFaceTB/SmolLM2-135M-Instruct out.gguf Q4_K_M --verify\n"
            "  gguf-quantize ./SmolLM2-135M-Instruct out.gguf Q4_0 --calibrate\n"
            "  gguf-quantize ./SmolLM2-135M-Instruct out.gguf --size 90M\n"
            "  gguf-quantize ./SmolLM2-135M-Instruct -o quants Q8_0,Q4_K_M,IQ3_M --calibrate\n"
            "  gguf-quantize --imatrix imatrix.gguf --tensor-type attn_v=q8_0 model.gguf out.gguf Q4_0",
        .options = option_table,
        .option_count = GGUF_COUNT_OF(option_table),
        .common = CLI_COMPUTES | CLI_RUNS_MODEL | CLI_WRITES_MODEL | CLI_READS_TEXT | CLI_MERGES,
        .max_arguments = 3,
        .prepare = prepare,
        .run = run,
    };
    options values = { .request = settings_default(), .max_kld = INFINITY };
    int status = cli_main(&program, argc, argv, &values);
    outputs_free(&values.outputs);
    return status;
}
