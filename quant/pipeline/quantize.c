#include "quant/pipeline/quantize.h"

#include <unistd.h>

#include "libgguf/support/show.h"
#include "quant/pipeline/calibrate/costs.h"
#include "quant/pipeline/calibrate/sensitivity.h"
#include "quant/pipeline/images.h"
#include "quant/pipeline/planning.h"
#include "quant/pipeline/projector.h"
#include "quant/pipeline/target.h"
#include "quant/pipeline/writing.h"

static void estimate_costs(quantize_job *j) {
    const quantize_request *r = j->request;
    double *cost = j->progress.cost;
    if (j->outputs->resume_path || j->outputs->part_path)
        cost[WORK_HASHING] = cost_of_hashing(quant_plan_values(&j->outputs->plan));
    if (quantize_measures_sensitivity(r))
        cost[WORK_SENSITIVITY] = cost_of_sensitivity(j->model, sensitivity_tokens(&j->chunks));
    if (r->saves_shard_inputs)
        cost[WORK_RUNNING] = cost_of_layers(j->model) *
                             (double)(gguf_shard_range(r->shard, j->chunks.count).count * j->chunks.length);
    else if (!r->dry_run)
        quantize_estimate(j, j->outputs, j->output_count);
}

/* A small model is done before the measuring would pay. */
bool quantize_time_kernels(const quantize_job *j) {
    enum { LEAST_VALUES = 1 << 24 };
    const quantize_request *r = j->request;
    speeds_request request = { .runs_model = j->model && !j->env->gpu, .effort = r->effort };
    uint64_t values[GGUF_DTYPE_COUNT] = { 0 }, all = 0;
    for (const gguf_tensor *t = j->source->tensors; t < j->source->tensors + j->source->tensor_count; t++) {
        all += gguf_tensor_values(t);
        if ((values[t->dtype] += gguf_tensor_values(t)) > values[request.source]) request.source = t->dtype;
    }
    if (all < LEAST_VALUES) return false;
    if (quantize_measures_sensitivity(r)) request.types = type_bit(GGUF_Q4_K) | type_bit(GGUF_IQ2_S);
    for (size_t k = 0; k < j->output_count; k++) {
        const gguf_plan *file = &j->outputs[k].plan.file;
        for (size_t i = 0; i < file->tensor_count; i++) request.types |= type_bit(file->tensors[i].dtype);
    }
    costs_measure(&request, j->env);
    return true;
}

double quantize_seconds(quantize_job *j) {
    double on_host = 0, on_device = quantize_tower_cost(j), *cost = j->progress.cost;
    estimate_costs(j);
    if (quantize_has_target(j->request)) cost[WORK_ROUNDING] *= SEARCH_WIDTH;
    for (work_kind kind = 0; kind < WORK_KIND_COUNT; kind++)
        *(kind == WORK_HASHING || kind == WORK_ENCODING ? &on_host : &on_device) += cost[kind];
    return j->progress.expected_seconds = cost_in_seconds(on_host, on_device, j->env);
}

void quantize_note_time(quantize_job *j) {
    enum { LEAST_SECONDS = 3 };
    if (!quantize_needs_weights(j->request) || !quantize_time_kernels(j)) return;
    const char *earlier = j->outputs->resume_path ? j->outputs->resume_path : j->outputs->part_path;
    double seconds = quantize_seconds(j);
    if (seconds < LEAST_SECONDS) return;
    gguf_note(j->env, "this will take about %s%s", show_duration(seconds).text,
              quantize_has_target(j->request)         ? ", or longer if the search needs a second pass"
              : earlier && access(earlier, F_OK) == 0 ? ", less what is finished already"
                                                      : "");
}

static bool make_outputs(quantize_job *j, gguf_error *err) {
    const quantize_request *r = j->request;
    quantize_output *outputs = j->outputs;
    size_t count = j->output_count;
    if (!quantize_measure(j, outputs, count, err) || !quantize_finish_plans(j, outputs, count, err))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!quantize_write_plan(&outputs[i], err)) return false;
    if (r->saves_shard_inputs) return quantize_write_shard_inputs(j, err);
    bool ok =
        r->dry_run || (quantize_write(j, outputs, count, err) &&
                       (!r->verify || quantize_verify(j, outputs, count, VERIFY_TEXT | VERIFY_REST, err)));
    for (size_t i = 0; ok && i < count; i++) ok = quantize_commit(j, &outputs[i], err);
    return ok;
}

static bool make_as_planned(quantize_job *j, gguf_error *err) {
    const quantize_request *r = j->request;
    estimate_costs(j);
    /* A job of one stage shows that stage's own progress. */
    if (quantize_needs_weights(r) && (j->model || j->outputs->part_path))
        progress_open(&j->progress, r->calibrate ? "calibrating" : "quantizing", j->env);
    bool ok = quantize_find_earlier_work(j, err) && make_outputs(j, err);
    progress_close(&j->progress, ok, j->env);
    return ok;
}

bool quantize_run(quantize_job *j, gguf_error *err) {
    notes_open(&j->notes, j->env);
    bool ok = quantize_write_projector(j, err) && quantize_encode_images(j, err) &&
              (quantize_has_target(j->request) ? quantize_to_target(j, err) : make_as_planned(j, err)) &&
              quantize_commit_projector(j, err);
    notes_close(&j->notes, j->env);
    return ok;
}
