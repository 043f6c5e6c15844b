#include "quant/pipeline/writing.h"

#include "libgguf/part.h"
#include "quant/pipeline/calibrate/costs.h"
#include "quant/pipeline/images.h"
#include "quant/pipeline/report.h"
#include "quant/pipeline/verify_images.h"

/* A guess at what a budget will choose. Below 3.5 bits per weight, most tensors get codebook types. */
static gguf_dtype typical_type(const quantize_output *o) {
    if (o->request.mode != RECIPE_BUDGET) return GGUF_DTYPE_COUNT;
    return 8 * (double)o->ceiling < 3.5 * (double)quant_plan_values(&o->plan) ? GGUF_IQ2_S : GGUF_Q4_K;
}

/* Before the writers are open it has all the outputs, and then only those that have one. Release its outputs
 * with free(). They are NULL after a failure. */
static calibration calibration_of(quantize_job *j, quantize_output *outputs, size_t count, bool is_draft,
                                  gguf_error *err) {
    calibrated_output *list = gguf_alloc(count, sizeof *list, err);
    calibration c = { j->model,     quantize_pass_chunks(j),     0, list, j->text_worth,
                      &j->progress, .effort = j->request->effort };
    for (quantize_output *o = outputs; list && o < outputs + count; o++)
        if (is_draft || o->writer)
            list[c.output_count++] = (calibrated_output){ &o->plan, o->writer, &o->resume, o->folds,
                                                          is_draft ? typical_type(o) : GGUF_DTYPE_COUNT };
    return c;
}

static double cost_of_transcoding(const quantize_output *outputs, size_t count) {
    double cost = 0;
    for (size_t i = 0; i < outputs->plan.file.tensor_count; i++) {
        type_set seen = 0;
        for (size_t k = 0; k < count && gguf_plan_writes(&outputs->plan.file, i); k++) {
            const gguf_tensor *tensor = &outputs[k].plan.file.tensors[i];
            if (!(seen & type_bit(tensor->dtype))) cost += cost_of_encoding(tensor);
            seen |= type_bit(tensor->dtype);
        }
    }
    return cost;
}

void quantize_estimate(quantize_job *j, quantize_output *outputs, size_t count) {
    double *cost = j->progress.cost;
    if (j->request->verify) cost[WORK_VERIFYING] = cost_of_verifying(j->model, &j->verification, count);
    if (!j->request->calibrate) {
        cost[WORK_ENCODING] = cost_of_transcoding(outputs, count);
        return;
    }
    calibration c = calibration_of(j, outputs, count, true, &(gguf_error){ 0 });
    if (c.outputs) workload_estimate(&c);
    free(c.outputs);
}

static shard_inputs shard_inputs_of(const quantize_job *j, const quantize_output *o) {
    return (shard_inputs){ .model = j->model,
                           .chunks = quantize_pass_chunks(j),
                           .plan = &o->plan,
                           .part_path = o->part_path,
                           .precision = j->request->effort->precision };
}

static bool write_plain(quantize_job *j, const quantize_output *outputs, size_t count, gguf_error *err) {
    transcode_output *list = gguf_alloc(count, sizeof *list, err);
    size_t listed = 0;
    for (const quantize_output *o = outputs; list && o < outputs + count; o++)
        if (o->writer) list[listed++] = (transcode_output){ &o->plan.file, o->plan.items, o->writer };
    j->progress.stage = WORK_ENCODING;
    bool ok = list && (!listed || transcode_each(j->source, list, listed, "quantizing", j->env, err));
    free(list);
    return ok;
}

static bool open_work_file(const quantize_job *j, quantize_output *o, const calibration *c, gguf_error *err) {
    return !o->resume_path || resume_open(&o->resume, o->resume_path, j->fingerprints[o->folds],
                                          &o->plan.file, calibration_state_bytes(c), j->env, err);
}

/* Shard inputs serve every output, whichever they were saved for. */
static bool write_calibrated(quantize_job *j, quantize_output *outputs, size_t count, gguf_error *err) {
    calibration c = calibration_of(j, outputs, count, false, err);
    shard_inputs saved;
    bool ok = c.outputs != NULL, is_saved = false;
    for (quantize_output *o = outputs; ok && c.output_count && o < outputs + count; o++) {
        if (o->folds)
            gguf_note(j->env, "column scales are folded into the weights, so LoRA adapters and imatrix files "
                              "made for the source will not fit the output");
        if (o->part_path && !is_saved) {
            saved = shard_inputs_of(j, o);
            ok = shard_inputs_find(&saved, &is_saved, err);
        }
        ok = ok && open_work_file(j, o, &c, err);
    }
    if (is_saved) c.saved = &saved;
    ok = ok && (!c.output_count || calibrate(&c, err));
    free(c.outputs);
    return ok;
}

static bool open_writer(const quantize_job *j, quantize_output *o, gguf_error *err) {
    const char *path = o->part_path ? o->part_path : o->request.path;
    bool is_done = false;
    if (o->part_path && !o->size.values)
        gguf_note(j->env, "there are more shards than %s, so this part is empty; the set still needs it",
                  j->request->calibrate ? "layers" : "tensors");
    if (o->part_path && !gguf_part_find(&o->plan.file.part, path, &is_done, j->env, err)) return false;
    if (!is_done && !(o->writer = gguf_writer_open(&o->plan.file, path, j->env, err))) return false;
    return (o->path = gguf_format(err, "%s", is_done ? path : gguf_writer_path(o->writer))) != NULL;
}

bool quantize_write(quantize_job *j, quantize_output *outputs, size_t count, gguf_error *err) {
    for (size_t i = 0; i < count; i++)
        if (!open_writer(j, &outputs[i], err)) return false;
    return j->request->calibrate ? write_calibrated(j, outputs, count, err)
                                 : write_plain(j, outputs, count, err);
}

static bool verify(quantize_job *j, gguf_source *const *files, size_t count, unsigned parts,
                   verification *results, gguf_error *err) {
    if (parts & VERIFY_TEXT && !verify_files(files, count, j->model, &j->verification, results, err))
        return false;
    return !(parts & VERIFY_REST) ||
           ((!j->request->verifies_long_context ||
             verify_long_context(files, count, j->model, run_long_length(j->model), results, err)) &&
            verify_images(j, files, count, results, err));
}

bool quantize_verify(quantize_job *j, quantize_output *outputs, size_t count, unsigned parts,
                     gguf_error *err) {
    gguf_source **files = gguf_alloc(count, sizeof(gguf_source *), err);
    verification *results = files ? gguf_alloc(count, sizeof *results, err) : NULL;
    size_t open = 0;
    for (; results && open < count && (files[open] = gguf_writer_read_back(outputs[open].writer, err));
         open++)
        results[open] = outputs[open].verification;
    j->progress.stage = WORK_VERIFYING;
    bool ok = open == count && verify(j, files, count, parts, results, err);
    for (size_t i = 0; ok && i < count; i++) outputs[i].verification = results[i];
    while (open) gguf_source_close(files[--open]);
    free(files);
    free(results);
    return ok;
}

bool quantize_write_plan(const quantize_output *o, gguf_error *err) {
    if (!o->plan_file) return true;
    gguf_buffer text = { 0 };
    quantize_format_plan(&o->plan, &text);
    bool ok =
        gguf_buffer_finish(&text, err) && gguf_outfile_write(o->plan_file, 0, text.data, text.size, err);
    gguf_buffer_free(&text);
    return ok;
}

static bool commit_model(const quantize_job *j, const quantize_output *o, gguf_error *err) {
    return gguf_writer_commit(o->writer, err) ||
           (o->part_path && gguf_part_is_done(&o->plan.file.part, o->part_path, j->env));
}

bool quantize_commit(const quantize_job *j, quantize_output *o, gguf_error *err) {
    if ((o->writer && !commit_model(j, o, err)) ||
        (o->plan_file && !gguf_outfile_commit(&o->plan_file, 1, err)))
        return false;
    gguf_writer_close(o->writer);
    o->writer = NULL;
    resume_close(&o->resume, true);
    return true;
}

bool quantize_write_shard_inputs(quantize_job *j, gguf_error *err) {
    shard_inputs inputs = shard_inputs_of(j, j->outputs);
    j->progress.stage = WORK_RUNNING;
    return shard_inputs_save(&inputs, &j->outputs->path, &j->outputs->size.bytes, err);
}
