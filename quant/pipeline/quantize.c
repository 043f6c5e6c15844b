#include "quant/pipeline/quantize.h"

#include <sys/stat.h>

#include "libgguf/part.h"
#include "quant/pipeline/calibrate/costs.h"
#include "quant/pipeline/calibrate/sensitivity.h"
#include "quant/pipeline/jobs/fingerprint.h"
#include "quant/pipeline/jobs/shard.h"
#include "quant/pipeline/plan/allocator.h"
#include "quant/pipeline/plan/method.h"
#include "quant/pipeline/prepare.h"

static calibration calibration_of(quantize_job *j) {
    return (calibration){ .model = j->model,
                          .chunks = &j->chunks,
                          .settings = j->settings,
                          .plan = &j->result->plan,
                          .writer = j->writer,
                          .resume = &j->resume,
                          .progress = &j->progress };
}

static shard_job shard_job_of(const quantize_job *j, bool folds) {
    return (shard_job){ .part_path = j->part_path,
                        .source = j->source,
                        .calibrates = j->request->calibrate,
                        .calibration = j->fingerprints[folds],
                        .env = j->env };
}

/* A guess at what a budget will choose, for the progress estimate. Below 3.5 bits per weight, most tensors
 * get codebook types. */
static gguf_dtype typical_type(const quantize_job *j) {
    if (!budget_is_set(&j->request->budget)) return GGUF_DTYPE_COUNT;
    return 8 * (double)j->ceiling < 3.5 * (double)quant_plan_values(&j->result->plan) ? GGUF_IQ2_S
                                                                                      : GGUF_Q4_K;
}

static void estimate_costs(quantize_job *j) {
    const quantize_request *r = j->request;
    const gguf_plan *file = &j->result->plan.file;
    double *cost = j->progress.cost;
    calibration c = calibration_of(j);
    if (j->resume_path || j->part_path) cost[WORK_HASHING] = cost_of_hashing(quant_plan_values(c.plan));
    if (quantize_measures_sensitivity(r))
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

static bool find_earlier_work(quantize_job *j, gguf_error *err) {
    if (!j->request->calibrate || !(j->resume_path || j->part_path)) return true;
    if (!fingerprint_calibration(j->model, &j->chunks, &j->result->plan, j->fingerprints, err)) return false;
    if (j->request->folding != FOLD_DEFAULT) return true;
    shard_job with_folding = shard_job_of(j, true);
    if (j->resume_path)
        j->settings.folds = resume_is_of_0_1(j->resume_path, j->fingerprints[true]);
    else if (!shard_job_is_of_0_1(&j->result->plan, &with_folding, &j->settings.folds, err))
        return false;
    if (j->settings.folds)
        gguf_note(j->env,
                  "version 0.1.0 began this job with folding, so it goes on with that; --no-fold --force "
                  "starts again without");
    return true;
}

/* Chooses the types for a budget. Layers that --resume has finished keep theirs. */
static bool choose_types(quantize_job *j, gguf_error *err) {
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
static void settle_folding(quantize_job *j, gguf_plan *file) {
    bool has_blocks = false;
    for (size_t i = 0; i < file->tensor_count; i++)
        has_blocks |= gguf_dtype_is_quantized(file->tensors[i].dtype) &&
                      gguf_slot_of(file->tensors[i].name).layer != GGUF_NO_LAYER;
    j->settings.folds &= has_blocks;
    if (j->settings.folds) gguf_keys_set_bool(&file->keys, METHOD_FOLDED_KEY, true);
}

static bool finish_plan(quantize_job *j, gguf_error *err) {
    const quantize_request *r = j->request;
    quant_plan *plan = &j->result->plan;
    j->progress.stage = WORK_SENSITIVITY;
    if (quantize_measures_sensitivity(r) &&
        !sensitivity_measure(j->model, &j->chunks, j->settings.folds, plan, j->result->forecasts, err))
        return false;
    if (budget_is_set(&r->budget) && !choose_types(j, err)) return false;
    settle_folding(j, &plan->file);
    if (j->is_unlabelled) method_label_by_types(&plan->file);
    j->progress.stage = WORK_HASHING;
    shard_job shard = shard_job_of(j, j->settings.folds);
    return (!j->part_path || shard_identify(plan, &shard, err)) &&
           gguf_plan_measure(&plan->file, &j->result->size, err);
}

static bool write_plan(const quantize_job *j, gguf_error *err) {
    gguf_buffer text = { 0 };
    quantize_format_plan(&j->result->plan, &text);
    bool ok =
        gguf_buffer_finish(&text, err) && gguf_outfile_write(j->plan_file, 0, text.data, text.size, err);
    gguf_buffer_free(&text);
    return ok;
}

static bool encode(quantize_job *j, gguf_error *err) {
    const quant_plan *plan = &j->result->plan;
    j->progress.stage = WORK_ENCODING;
    if (!j->request->calibrate)
        return transcode(j->source, &plan->file, plan->items, j->writer, "quantizing", j->env, err);
    if (j->settings.folds)
        gguf_note(j->env, "column scales are folded into the weights, so LoRA adapters and imatrix files "
                          "made for the source will not fit the output");
    calibration c = calibration_of(j);
    shard_inputs saved = { .model = j->model, .chunks = &j->chunks, .plan = plan, .part_path = j->part_path };
    bool is_saved = false;
    if (j->part_path && !shard_inputs_find(&saved, &is_saved, err)) return false;
    if (is_saved) c.saved = &saved;
    return (!j->resume_path || resume_open(&j->resume, j->resume_path, j->fingerprints[j->settings.folds],
                                           &plan->file, calibration_state_bytes(&c), j->env, err)) &&
           calibrate(&c, err);
}

static bool verify(quantize_job *j, gguf_error *err) {
    j->progress.stage = WORK_VERIFYING;
    return verify_output(j->writer, j->model, &j->verification, &j->result->verification, j->env, err);
}

static bool write_model(void *context, const char *path, gguf_error *err) {
    quantize_job *j = context;
    quantize_result *result = j->result;
    return (j->writer = gguf_writer_open(&result->plan.file, path, j->env, err)) &&
           (result->path || (result->path = gguf_format(err, "%s", gguf_writer_path(j->writer)))) &&
           encode(j, err) && (!j->request->verify || verify(j, err)) && gguf_writer_commit(j->writer, err);
}

static bool write_shard_inputs(quantize_job *j, gguf_error *err) {
    quantize_result *result = j->result;
    shard_inputs inputs = {
        .model = j->model, .chunks = &j->chunks, .plan = &result->plan, .part_path = j->part_path
    };
    result->is_shard_inputs = true;
    j->progress.stage = WORK_RUNNING;
    return shard_inputs_save(&inputs, &result->path, &result->size.bytes, err);
}

static bool write_output(quantize_job *j, gguf_error *err) {
    quantize_result *result = j->result;
    if (!j->part_path) return write_model(j, j->request->output, err);
    if (j->request->saves_shard_inputs) return write_shard_inputs(j, err);
    if (!result->size.values)
        gguf_note(j->env, "there are more shards than %s, so this part is empty; the set still needs it",
                  j->request->calibrate ? "layers" : "tensors");
    return (result->path = gguf_format(err, "%s", j->part_path)) &&
           gguf_part_make(&result->plan.file.part, j->part_path, write_model, j, j->env, err);
}

static bool run_job(quantize_job *j, gguf_error *err) {
    const quantize_request *r = j->request;
    estimate_costs(j);
    /* A job of one stage shows that stage's own progress. */
    if (quantize_needs_weights(r) && (j->model || j->part_path))
        progress_open(&j->progress, r->calibrate ? "calibrating" : "quantizing", j->env);
    bool ok = find_earlier_work(j, err) && finish_plan(j, err) && (!j->plan_file || write_plan(j, err)) &&
              (r->dry_run || write_output(j, err));
    progress_close(&j->progress, ok, j->env);
    return ok && (!j->plan_file || gguf_outfile_commit(&j->plan_file, 1, err));
}

bool quantize_needs_weights(const quantize_request *request) {
    return !request->dry_run || quantize_measures_sensitivity(request);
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
    quantize_job j = { source, request, &result, env };
    /* A pipe can be read only once. */
    bool ok = quantize_prepare(
        &j, !names_pipe(&request->calibration_text) && !names_pipe(&request->verification_text), err);
    quantize_job_release(&j, false);
    quantize_result_free(&result);
    return ok;
}

bool quantize(gguf_source *source, quantize_request *request, quantize_result *result, gguf_env *env,
              gguf_error *err) {
    quantize_job j = { source, request, result, env };
    *result = (quantize_result){ 0 };
    bool ok = quantize_prepare(&j, true, err) && run_job(&j, err);
    quantize_job_release(&j, ok);
    return ok;
}

void quantize_result_free(quantize_result *result) {
    quant_plan_free(&result->plan);
    free(result->forecasts);
    free(result->path);
}
