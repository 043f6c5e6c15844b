#include "quant/pipeline/quantize.h"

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

double quantize_seconds(quantize_job *j) {
    double on_host = 0, on_device = quantize_tower_cost(j);
    estimate_costs(j);
    for (work_kind kind = 0; kind < WORK_KIND_COUNT; kind++)
        *(kind == WORK_HASHING || kind == WORK_ENCODING ? &on_host : &on_device) += j->progress.cost[kind];
    return cost_in_seconds(on_host, on_device, j->env);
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
