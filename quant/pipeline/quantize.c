#include "quant/pipeline/quantize.h"

#include <sys/stat.h>

#include "quant/pipeline/calibrate/calibrate.h"
#include "quant/pipeline/calibrate/costs.h"
#include "quant/pipeline/calibrate/sensitivity.h"
#include "quant/pipeline/jobs/fingerprint.h"
#include "quant/pipeline/jobs/shard.h"
#include "quant/pipeline/plan/allocator.h"
#include "quant/pipeline/plan/grids.h"
#include "quant/pipeline/plan/method.h"

typedef struct {
    gguf_source *source;
    quantize_request *request;
    quantize_result *result;
    gguf_env *env;
    run_model *model; /* Of the source, if anything has to run it. */
    run_chunks chunks, verification;
    text_identity text; /* Of the calibration. */
    rounding_settings settings;
    uint64_t fingerprints[2]; /* Of the calibration, by settings.folds, if it has work files or parts. */
    char *resume_path, *part_path;
    resume_file resume;
    job_progress progress;
    bool is_unlabelled;
    uint64_t ceiling; /* In bytes, of a budget. */
    gguf_outfile *plan_file;
    gguf_writer *writer;
} job;

static void note_if_partial(const gguf_source *source, const gguf_env *env) {
    gguf_hparams hp;
    gguf_error fault;
    if (!gguf_keys_find(&source->keys, "tokenizer.ggml.model"))
        gguf_note(env, "%s has no tokenizer, so the output is not a whole model either", source->path);
    else if (gguf_hparams_read(source, &hp, &fault) &&
             !gguf_hparams_check_tensors(&hp, source, NULL, NULL, &fault))
        gguf_note(env, "%s is not a whole model, so the output will not load either: tensor %s: %s",
                  source->path, fault.tensor, fault.what);
}

static bool measures_sensitivity(const quantize_request *r) {
    return r->predict || budget_is_set(&r->budget);
}

/* For the hungriest step. The source stands in for the output, whose keys are held as well when it is read
 * back. */
static bool check_memory(const job *j, gguf_error *err) {
    const quantize_request *r = j->request;
    uint64_t calibrating =
        r->calibrate && !r->dry_run ? calibration_least_bytes(&(calibration){ j->model, &j->chunks }) : 0;
    uint64_t measuring = measures_sensitivity(r) ? sensitivity_least_bytes(j->model, &j->chunks) : 0;
    uint64_t verifying =
        r->verify
            ? run_measure_least_bytes(&(run_score_request){ j->model, j->model, NULL, &j->verification }) +
                  j->source->keys.arena.size
            : 0;
    uint64_t reviewing = r->review_bytes(&j->source->keys);
    uint64_t most = GGUF_MAX(GGUF_MAX(calibrating, reviewing), GGUF_MAX(measuring, verifying));
    uint64_t plan_and_writer = 2 * GGUF_MIB;
    if (gguf_env_has_room(j->env, most + plan_and_writer, err)) return true;
    if (most == calibrating) gguf_error_set(err, err->status, "%s, or use fewer --chunks", err->what);
    return false;
}

static bool check_source(job *j, gguf_error *err) {
    if (!j->source->tensor_count)
        return gguf_fail(err, GGUF_ERR_FORMAT, "it has no tensors, so there is nothing to quantize");
    if (strcmp(gguf_keys_text(&j->source->keys, "general.type", ""), "imatrix") == 0)
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "it is an importance matrix, not a model; give it with --imatrix");
    if (j->request->verify || j->request->calibrate)
        return (j->model = run_model_open(j->source, j->env, err)) != NULL;
    note_if_partial(j->source, j->env);
    return true;
}

static bool read_texts(job *j, gguf_error *err) {
    const quantize_request *r = j->request;
    if (r->verify &&
        !text_chunks(&r->verification_text, TEXT_VERIFICATION, j->model, &j->verification, NULL, j->env, err))
        return false;
    if (r->calibrate &&
        !(text_chunks(&r->calibration_text, TEXT_CALIBRATION, j->model, &j->chunks, &j->text, j->env, err) &&
          rounding_settings_for(&j->settings, j->model, &j->chunks, r->folding == FOLD_YES, err)))
        return false;
    return !j->model || check_memory(j, err);
}

static void record_method(const job *j, gguf_keys *keys) {
    const quantize_request *r = j->request;
    method_record(keys, r->recipe.mode == RECIPE_MIX ? r->recipe.mix.label : METHOD_UNLABELLED);
    if (r->calibrate) method_record_calibration(keys, &j->text, &j->chunks);
    if (r->importance.path && gguf_keys_bool(keys, METHOD_FOLDED_KEY, false))
        gguf_note(j->env, "%s has folded scales, so only an imatrix computed from that very file fits it",
                  j->source->path);
}

/* Folding would move trained weights off their grid. */
static bool spare_grids(job *j, gguf_error *err) {
    const gguf_tensor *kept;
    if (!grids_check(j->source, &j->result->plan, budget_is_set(&j->request->budget), &kept, j->env, err))
        return false;
    if (kept && j->settings.folds)
        gguf_note(j->env, "%s lies on the grid of a block type already, so no scales are folded", kept->name);
    j->settings.folds &= !kept;
    return true;
}

/* A dry run only shows the plan, so it needs no imatrix yet. */
static bool check_importance(const job *j, gguf_error *err) {
    gguf_error fault;
    if (recipe_check_importance(&j->request->recipe, &j->result->plan, j->request->dry_run ? &fault : err))
        return true;
    if (!j->request->dry_run) return gguf_fail_in_file(err, j->source->path);
    gguf_note(j->env, "without --dry-run this is refused: tensor %s: %s", fault.tensor, fault.what);
    return true;
}

static bool assign_keys(const job *j, gguf_error *err) {
    for (size_t i = 0; i < j->request->assignments.count; i++)
        if (!gguf_keys_assign(&j->result->plan.file.keys, j->request->assignments.items[i], err))
            return false;
    return true;
}

/* All but the types that a budget decides. */
static bool draft_plan(job *j, gguf_error *err) {
    quantize_request *r = j->request;
    quant_plan *plan = &j->result->plan;
    r->recipe.calibrates = r->calibrate;
    r->recipe.has_imatrix = r->importance.path || r->calibrate;
    if (!quant_plan_init(plan, j->source, r->pruned_layers, r->keep_parts, err)) return false;
    plan->file.split_max_size = r->split_max_size;
    if (!recipe_apply(&r->recipe, plan, j->env, err)) return gguf_fail_in_file(err, j->source->path);
    bool only_copies = r->recipe.mode == RECIPE_COPY;
    for (size_t i = 0; i < plan->file.tensor_count; i++)
        only_copies &= plan->file.tensors[i].dtype == plan->items[i].from->dtype;
    if (!only_copies) record_method(j, &plan->file.keys);
    if ((r->importance.path && !importance_attach(plan, &r->importance, j->env, err)) ||
        !check_importance(j, err) || !spare_grids(j, err) || !assign_keys(j, err))
        return false;
    j->is_unlabelled = gguf_keys_int(&plan->file.keys, "general.file_type", 0) == METHOD_UNLABELLED;
    if (j->is_unlabelled) method_label_by_types(&plan->file);
    if (!r->review(r->reviewer, &plan->file, j->source, err)) return false;
    if (r->shard.count) shard_divide(plan, r->shard, r->calibrate);
    return true;
}

static bool check_budget(job *j, gguf_error *err) {
    quantize_result *result = j->result;
    return !measures_sensitivity(j->request) ||
           ((result->forecasts = gguf_alloc(result->plan.file.tensor_count, sizeof(forecast), err)) &&
            budget_prepare(&j->request->budget, j->model, &result->plan, result->forecasts, &j->ceiling,
                           err));
}

static bool name_outputs(job *j, gguf_error *err) {
    const quantize_request *r = j->request;
    if (r->plan_file && !(j->plan_file = gguf_outfile_open(r->plan_file, j->env, err))) return false;
    if (r->dry_run) return true;
    if (r->resume && !(j->resume_path = gguf_format(err, "%s.resume", r->output))) return false;
    return r->shard.count ? (j->part_path = gguf_part_path(r->output, r->shard, j->env, err)) != NULL
                          : r->split_max_size || r->keep_parts || gguf_outfile_check(r->output, j->env, err);
}

/* All that could stop the job is tried before any work is done. */
static bool prepare(job *j, bool with_texts, gguf_error *err) {
    return ((check_source(j, err) && (!with_texts || read_texts(j, err))) ||
            gguf_fail_in_file(err, j->source->path)) &&
           draft_plan(j, err) && check_budget(j, err) && name_outputs(j, err);
}

static calibration calibration_of(job *j) {
    return (calibration){ j->model,  &j->chunks, j->settings, &j->result->plan,
                          j->writer, &j->resume, &j->progress };
}

static shard_job shard_job_of(const job *j, bool folds) {
    return (shard_job){ j->part_path, j->source, j->request->calibrate, j->fingerprints[folds], j->env };
}

/* Of a budget, before the survey. Below 3.5 bits a weight, codebook types prevail. */
static gguf_dtype typical_type(const job *j) {
    if (!budget_is_set(&j->request->budget)) return GGUF_DTYPE_COUNT;
    return 8 * (double)j->ceiling < 3.5 * (double)quant_plan_values(&j->result->plan) ? GGUF_IQ2_S
                                                                                      : GGUF_Q4_K;
}

static void estimate(job *j) {
    const quantize_request *r = j->request;
    const gguf_plan *file = &j->result->plan.file;
    double *cost = j->progress.cost;
    calibration c = calibration_of(j);
    if (j->resume_path || j->part_path) cost[WORK_HASHING] = cost_of_hashing(quant_plan_values(c.plan));
    if (measures_sensitivity(r))
        cost[WORK_SENSITIVITY] = cost_of_sensitivity(j->model, sensitivity_tokens(&j->chunks));
    if (r->verify) cost[WORK_VERIFYING] = cost_of_verifying(j->model, &j->verification);
    if (r->saves_shard_inputs)
        cost[WORK_RUNNING] = cost_of_layers(j->model) *
                             (double)(gguf_shard_range(r->shard, j->chunks.count).count * j->chunks.length);
    else if (r->calibrate && !r->dry_run)
        calibration_estimate(&c, typical_type(j));
    for (size_t i = 0; !r->calibrate && i < file->tensor_count; i++)
        if (gguf_plan_writes(file, i)) cost[WORK_ENCODING] += cost_of_encoding(&file->tensors[i]);
}

static bool find_earlier_work(job *j, gguf_error *err) {
    if (!j->request->calibrate || !(j->resume_path || j->part_path)) return true;
    if (!fingerprint_calibration(j->model, &j->chunks, &j->result->plan, j->fingerprints, err)) return false;
    if (j->request->folding != FOLD_UNSAID) return true;
    shard_job folding = shard_job_of(j, true);
    if (j->resume_path)
        j->settings.folds = resume_is_of_0_1(j->resume_path, j->fingerprints[true]);
    else if (!shard_job_is_of_0_1(&j->result->plan, &folding, &j->settings.folds, err))
        return false;
    if (j->settings.folds)
        gguf_note(j->env,
                  "version 0.1.0 began this job with folding, so it goes on with that; --no-fold --force "
                  "starts again without");
    return true;
}

/* Finished layers must keep the types that they have. */
static bool allocate(job *j, gguf_error *err) {
    quant_plan *plan = &j->result->plan;
    uint32_t *types = gguf_alloc(plan->file.tensor_count, sizeof *types, err);
    bool ok = types && allocate_types(j->ceiling, plan, j->result->forecasts, j->env, err);
    size_t done = ok && j->resume_path ? resume_read_types(j->resume_path, j->fingerprints[j->settings.folds],
                                                           types, plan->file.tensor_count)
                                       : 0;
    if (done)
        ok = allocate_as_before(j->ceiling, plan, j->result->forecasts, types, done, &j->resume.has_new_types,
                                err);
    free(types);
    return ok;
}

/* Only the inputs of block types are folded. */
static void settle_folding(job *j, gguf_plan *file) {
    bool has_blocks = false;
    for (size_t i = 0; i < file->tensor_count; i++)
        has_blocks |= gguf_dtype_is_quantized(file->tensors[i].dtype) &&
                      gguf_slot_of(file->tensors[i].name).layer != GGUF_NO_LAYER;
    j->settings.folds &= has_blocks;
    if (j->settings.folds) gguf_keys_set_bool(&file->keys, METHOD_FOLDED_KEY, true);
}

static bool finish_plan(job *j, gguf_error *err) {
    const quantize_request *r = j->request;
    quant_plan *plan = &j->result->plan;
    j->progress.stage = WORK_SENSITIVITY;
    if (measures_sensitivity(r) &&
        !sensitivity_measure(j->model, &j->chunks, j->settings.folds, plan, j->result->forecasts, err))
        return false;
    if (budget_is_set(&r->budget) && !allocate(j, err)) return false;
    settle_folding(j, &plan->file);
    if (j->is_unlabelled) method_label_by_types(&plan->file);
    j->progress.stage = WORK_HASHING;
    shard_job shards = shard_job_of(j, j->settings.folds);
    return (!j->part_path || shard_identify(plan, &shards, err)) &&
           gguf_plan_measure(&plan->file, &j->result->size, err);
}

static bool write_plan(const job *j, gguf_error *err) {
    gguf_buffer text = { 0 };
    quantize_format_plan(&j->result->plan, &text);
    bool ok =
        gguf_buffer_finish(&text, err) && gguf_outfile_write(j->plan_file, 0, text.data, text.size, err);
    gguf_buffer_free(&text);
    return ok;
}

static bool encode(job *j, gguf_error *err) {
    const quant_plan *plan = &j->result->plan;
    j->progress.stage = WORK_ENCODING;
    if (!j->request->calibrate)
        return transcode(j->source, &plan->file, plan->items, j->writer, "quantizing", j->env, err);
    if (j->settings.folds)
        gguf_note(j->env, "column scales are folded into the weights, so LoRA adapters and imatrix files "
                          "made for the source will not fit the output");
    calibration c = calibration_of(j);
    shard_inputs saved = { j->model, &j->chunks, plan, j->part_path };
    bool is_saved = false;
    if (j->part_path && !shard_inputs_find(&saved, &is_saved, err)) return false;
    if (is_saved) c.saved = &saved;
    return (!j->resume_path || resume_open(&j->resume, j->resume_path, j->fingerprints[j->settings.folds],
                                           &plan->file, calibration_state_bytes(&c), j->env, err)) &&
           calibrate(&c, err);
}

static bool verify(job *j, gguf_error *err) {
    j->progress.stage = WORK_VERIFYING;
    return verify_output(j->writer, j->model, &j->verification, &j->result->verification, j->env, err);
}

static bool write_model(void *context, const char *path, gguf_error *err) {
    job *j = context;
    quantize_result *result = j->result;
    return (j->writer = gguf_writer_open(&result->plan.file, path, j->env, err)) &&
           (result->path || (result->path = gguf_format(err, "%s", gguf_writer_path(j->writer)))) &&
           encode(j, err) && (!j->request->verify || verify(j, err)) && gguf_writer_commit(j->writer, err);
}

static bool write_shard_inputs(job *j, gguf_error *err) {
    quantize_result *result = j->result;
    shard_inputs states = { j->model, &j->chunks, &result->plan, j->part_path };
    result->is_shard_inputs = true;
    j->progress.stage = WORK_RUNNING;
    return shard_inputs_save(&states, &result->path, &result->size.bytes, err);
}

static bool write_output(job *j, gguf_error *err) {
    quantize_result *result = j->result;
    if (!j->part_path) return write_model(j, j->request->output, err);
    if (j->request->saves_shard_inputs) return write_shard_inputs(j, err);
    if (!result->size.values)
        gguf_note(j->env, "there are more shards than %s, so this part is empty; the set still needs it",
                  j->request->calibrate ? "layers" : "tensors");
    return (result->path = gguf_format(err, "%s", j->part_path)) &&
           gguf_part_make(&result->plan.file.part, j->part_path, write_model, j, j->env, err);
}

static bool work(job *j, gguf_error *err) {
    const quantize_request *r = j->request;
    estimate(j);
    /* A job of one stage shows that stage's own progress. */
    if (quantize_needs_weights(r) && (j->model || j->part_path))
        progress_open(&j->progress, r->calibrate ? "calibrating" : "quantizing", j->env);
    bool ok = find_earlier_work(j, err) && finish_plan(j, err) && (!j->plan_file || write_plan(j, err)) &&
              (r->dry_run || write_output(j, err));
    progress_close(&j->progress, ok, j->env);
    return ok && (!j->plan_file || gguf_outfile_commit(&j->plan_file, 1, err));
}

static void release(job *j, bool is_done) {
    gguf_outfile_close(j->plan_file);
    gguf_writer_close(j->writer);
    resume_close(&j->resume, is_done);
    free(j->resume_path);
    free(j->part_path);
    free(j->chunks.tokens);
    free(j->verification.tokens);
    run_model_close(j->model);
}

bool quantize_needs_weights(const quantize_request *request) {
    return !request->dry_run || measures_sensitivity(request);
}

static bool names_pipe(const text_request *text) {
    struct stat status;
    for (size_t i = 0; i < text->file_count; i++)
        if (stat(text->files[i], &status) == 0 && !S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
            return true;
    return false;
}

bool quantize_check(gguf_source *source, quantize_request *request, gguf_env *env, gguf_error *err) {
    quantize_result result = { 0 };
    job j = { source, request, &result, env };
    /* A pipe can be read only once. */
    bool ok =
        prepare(&j, !names_pipe(&request->calibration_text) && !names_pipe(&request->verification_text), err);
    release(&j, false);
    quantize_result_free(&result);
    return ok;
}

bool quantize(gguf_source *source, quantize_request *request, quantize_result *result, gguf_env *env,
              gguf_error *err) {
    job j = { source, request, result, env };
    *result = (quantize_result){ 0 };
    bool ok = prepare(&j, true, err) && work(&j, err);
    release(&j, ok);
    return ok;
}

void quantize_result_free(quantize_result *result) {
    quant_plan_free(&result->plan);
    free(result->forecasts);
    free(result->path);
}
