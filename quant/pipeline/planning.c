#include "quant/pipeline/planning.h"

#include "quant/pipeline/calibrate/sensitivity.h"
#include "quant/pipeline/images.h"
#include "quant/pipeline/jobs/fingerprint.h"
#include "quant/pipeline/jobs/shard.h"
#include "quant/pipeline/old_text.h"
#include "quant/pipeline/plan/allocator.h"
#include "quant/pipeline/plan/method.h"
#include "quant/pipeline/safe_types.h"

static shard_output shard_output_of(const quantize_job *j, quantize_output *o, uint64_t fingerprint) {
    return (shard_output){ &o->plan, o->part_path, j->request->calibrate, fingerprint };
}

static bool is_begun_by_0_1(const quantize_job *j, quantize_output *o, uint64_t fingerprint, bool *found,
                            gguf_error *err) {
    shard_output output = shard_output_of(j, o, fingerprint);
    if (!o->resume_path) return shard_output_is_of_0_1(&output, found, err);
    *found = resume_is_of_0_1(o->resume_path, fingerprint);
    return true;
}

/* A job that is told not to fold cannot go on with folded work. */
static bool is_any_begun_by_0_1(const quantize_job *j, const uint64_t by_folding[2], bool *found,
                                gguf_error *err) {
    bool ok = true;
    *found = false;
    for (size_t i = 0; i < j->output_count; i++)
        for (int folds = 0; ok && !*found && folds <= (j->request->folding != FOLD_NO); folds++)
            ok = is_begun_by_0_1(j, &j->outputs[i], by_folding[folds], found, err);
    return ok;
}

/* Sets the fingerprints. One pass over the weights serves both texts. */
static bool take_old_text_if_begun_so(quantize_job *j, gguf_error *err) {
    old_text old;
    uint64_t hashes[4] = { 0 }, *of_old = hashes + 2;
    bool found = false;
    bool ok =
        old_text_read(j, &old, err) &&
        fingerprint_calibration(j->model, (run_chunks[]){ j->chunks, old.chunks }, old.chunks.count ? 2 : 1,
                                effort_mark(j->request->effort), &j->outputs->plan, hashes, err) &&
        (!old.chunks.count || is_any_begun_by_0_1(j, of_old, &found, err)) &&
        (!found || old_text_take(j, &old, err));
    memcpy(j->fingerprints, found ? of_old : hashes, sizeof j->fingerprints);
    free(old.chunks.tokens);
    return ok;
}

/* The fingerprints must not have the images yet. */
static bool drop_images_if_begun_so(quantize_job *j, gguf_error *err) {
    bool found;
    if (!j->illustration_count || j->request->images.count) return true;
    if (!is_any_begun_by_0_1(j, j->fingerprints, &found, err)) return false;
    if (!found) return true;
    gguf_note(j->env, "version 0.1.0 began this job without images, so it goes on with the text alone");
    quantize_drop_images(j);
    return true;
}

static bool fold_if_begun_so(const quantize_job *j, quantize_output *o, gguf_error *err) {
    if (!is_begun_by_0_1(j, o, j->fingerprints[true], &o->folds, err)) return false;
    if (o->folds)
        gguf_note(j->env,
                  "version 0.1.0 began this job with folding, so it goes on with that; --no-fold --force "
                  "starts again without");
    return true;
}

bool quantize_find_earlier_work(quantize_job *j, gguf_error *err) {
    const quantize_output *first = j->outputs;
    if (!j->request->calibrate || !(first->resume_path || first->part_path)) return true;
    j->progress.stage = WORK_HASHING;
    bool ok = take_old_text_if_begun_so(j, err) && drop_images_if_begun_so(j, err) &&
              quantize_fingerprint_images(j, j->fingerprints, 2, err);
    for (size_t i = 0; ok && j->request->folding == FOLD_DEFAULT && i < j->output_count; i++)
        ok = fold_if_begun_so(j, &j->outputs[i], err);
    return ok;
}

static bool awaits_forecasts(const quantize_output *o, bool folds) {
    return o->forecasts && o->folds == folds;
}

/* A forecast for one type does not depend on which others are tried, but it does on folding. */
static bool measure(quantize_job *j, quantize_output *outputs, size_t count, bool folds, gguf_error *err) {
    quantize_output *first = outputs, *end = outputs + count;
    while (first < end && !awaits_forecasts(first, folds)) first++;
    if (first == end) return true;
    size_t tensors = first->plan.file.tensor_count;
    forecast *all = gguf_alloc(tensors, sizeof *all, err);
    for (const quantize_output *o = first; all && o < end; o++)
        for (size_t i = 0; awaits_forecasts(o, folds) && i < tensors; i++)
            all[i].types |= o->forecasts[i].types;
    bool ok = all && sensitivity_measure(j->model, &j->chunks, folds, &first->plan, all, err);
    for (quantize_output *o = first; ok && o < end; o++)
        for (size_t i = 0; awaits_forecasts(o, folds) && i < tensors; i++)
            memcpy(o->forecasts[i].kld, all[i].kld, sizeof all[i].kld);
    free(all);
    return ok;
}

bool quantize_measure(quantize_job *j, quantize_output *outputs, size_t count, gguf_error *err) {
    j->progress.stage = WORK_SENSITIVITY;
    return measure(j, outputs, count, false, err) && measure(j, outputs, count, true, err);
}

/* Layers that --resume has finished keep their types. */
static bool choose_types(const quantize_job *j, quantize_output *o, gguf_error *err) {
    size_t tensors = o->plan.file.tensor_count;
    uint32_t *types = gguf_alloc(tensors, sizeof *types, err);
    /* A ceiling that a search has set is not the user's, so it needs no note. */
    const gguf_env *env = quantize_has_target(j->request) ? &(gguf_env){ 0 } : j->env;
    bool ok = types && allocate_types(o->ceiling, &o->plan, o->forecasts, env, err);
    size_t done = ok && o->resume_path
                      ? resume_read_types(o->resume_path, j->fingerprints[o->folds], types, tensors)
                      : 0;
    if (done)
        ok = allocate_as_before(o->ceiling, &o->plan, o->forecasts, types, done, &o->resume.has_new_types,
                                err);
    free(types);
    return ok;
}

/* Only the inputs of block types are folded. */
static void settle_folding(quantize_output *o) {
    gguf_plan *file = &o->plan.file;
    bool has_blocks = false;
    for (size_t i = 0; i < file->tensor_count; i++)
        has_blocks |= gguf_dtype_is_quantized(file->tensors[i].dtype) &&
                      gguf_slot_of(file->tensors[i].name).layer != GGUF_NO_LAYER;
    o->folds &= has_blocks;
    if (o->folds) gguf_keys_set_bool(&file->keys, METHOD_FOLDED_KEY, true);
}

/* Work that 0.1.0 began has its types. */
static bool finish_plan(quantize_job *j, quantize_output *o, gguf_error *err) {
    bool is_begun = false;
    if (o->request.mode == RECIPE_BUDGET && !choose_types(j, o, err)) return false;
    settle_folding(o);
    if (o->is_unlabelled) method_label_by_types(&o->plan.file);
    if ((o->resume_path || o->part_path) && !is_begun_by_0_1(j, o, j->fingerprints[o->folds], &is_begun, err))
        return false;
    return quantize_avoid_overflow(j, o, is_begun, err);
}

static bool identify_parts(quantize_job *j, quantize_output *outputs, size_t count, gguf_error *err) {
    shard_output *list = gguf_alloc(count, sizeof *list, err);
    for (size_t i = 0; list && i < count; i++)
        list[i] = shard_output_of(j, &outputs[i], j->fingerprints[outputs[i].folds]);
    j->progress.stage = WORK_HASHING;
    bool ok = list && shard_identify(list, count, j->source, j->env, err);
    free(list);
    return ok;
}

bool quantize_finish_plans(quantize_job *j, quantize_output *outputs, size_t count, gguf_error *err) {
    for (quantize_output *o = outputs; o < outputs + count; o++)
        if (!finish_plan(j, o, err) || !gguf_plan_measure(&o->plan.file, &o->size, err)) return false;
    return !outputs->part_path || identify_parts(j, outputs, count, err);
}
