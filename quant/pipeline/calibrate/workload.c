#include "quant/pipeline/calibrate/workload.h"

#include "quant/pipeline/calibrate/costs.h"

static gguf_dtype type_in(const calibrated_output *o, size_t tensor) {
    return o->guess != GGUF_DTYPE_COUNT && o->plan->is_open[tensor] ? o->guess
                                                                    : o->plan->file.tensors[tensor].dtype;
}

bool output_copies(const calibrated_output *o, size_t tensor) {
    gguf_dtype type = type_in(o, tensor);
    return gguf_dtype_is_quantized(type) && type == o->plan->items[tensor].from->dtype && !o->folds;
}

bool output_rounds_head(const calibrated_output *o, const run_model *model, size_t tensor) {
    gguf_dtype type = type_in(o, tensor);
    return !model->hp.only_embeds && o->plan->items[tensor].from == model->head &&
           gguf_dtype_is_quantized(type) && type != model->head->dtype;
}

bool output_lacks_statistics(const calibrated_output *o, const run_model *model, size_t tensor) {
    int layer = o->plan->layers[tensor];
    return layer == GGUF_NO_LAYER ? !output_rounds_head(o, model, tensor) : layer >= (int)model->hp.layers;
}

layer_tensors tensors_of_layer(const calibration *c, int layer) {
    const quant_plan *plan = c->outputs->plan;
    layer_tensors found = { 0 };
    for (size_t i = 0; i < plan->file.tensor_count; i++) {
        if (plan->layers[i] != layer) continue;
        found.slots[found.count] = gguf_slot_of(plan->file.tensors[i].name);
        found.indices[found.count++] = i;
    }
    return found;
}

rounding_units output_units(const calibrated_output *o, const gguf_hparams *hp, const layer_tensors *layer) {
    gguf_dtype types[GGUF_ROLE_COUNT] = { GGUF_F32 };
    for (size_t i = 0; i < layer->count; i++)
        if (!layer->slots[i].is_bias && !output_copies(o, layer->indices[i]))
            types[layer->slots[i].role] = type_in(o, layer->indices[i]);
    return rounding_units_for(hp, types);
}

bool output_refits(const calibration *c, const calibrated_output *o, const layer_tensors *layer,
                   bool are_experts) {
    mlp_inputs inputs = mlp_inputs_of(are_experts);
    bool has_last = false;
    for (size_t i = 0; i < layer->count; i++) {
        gguf_input input = layer->slots[i].is_bias ? GGUF_INPUT_COUNT : gguf_input_of(layer->slots[i].role);
        gguf_dtype type = type_in(o, layer->indices[i]);
        if (input != inputs.first && input != inputs.hidden) continue;
        if (output_copies(o, layer->indices[i]) ||
            !(input == inputs.first ? effort_refits(c->effort, type) : gguf_dtype_is_quantized(type)))
            return false;
        has_last |= input == inputs.hidden;
    }
    return has_last && !c->pictures &&
           (are_experts || hessians_keep_dense(&c->model->hp, layer->slots->layer));
}

bool calibration_refits(const calibration *c) {
    for (int layer = 0; c->outputs && layer < (int)c->model->hp.layers; layer++) {
        layer_tensors tensors = tensors_of_layer(c, layer);
        for (const calibrated_output *o = c->outputs; o < c->outputs + c->output_count; o++)
            if (output_refits(c, o, &tensors, false) || output_refits(c, o, &tensors, true)) return true;
    }
    return c->may_refit;
}

workload workload_of(const calibration *c) {
    const quant_plan *plan = c->outputs->plan;
    workload w = { .hindmost = c->outputs };
    for (size_t i = 0; i < plan->file.tensor_count; i++) {
        int layer = plan->layers[i];
        if (!gguf_plan_writes(&plan->file, i)) continue;
        for (size_t k = 0; k < c->output_count; k++)
            if (output_rounds_head(&c->outputs[k], c->model, i)) w.has_head = true, w.head = i;
        if (layer == GGUF_NO_LAYER || layer >= (int)c->model->hp.layers) continue;
        if (!w.end_layer) w.first_layer = (size_t)layer;
        w.end_layer = (size_t)layer + 1;
    }
    for (const calibrated_output *o = c->outputs; o < c->outputs + c->output_count; o++)
        if (output_layers_done(o) < output_layers_done(w.hindmost)) w.hindmost = o;
    w.layers_skipped = output_layers_done(w.hindmost);
    size_t end = w.has_head && !c->saved ? c->model->hp.layers : w.end_layer;
    size_t first = GGUF_MIN(c->saved ? w.first_layer : w.layers_skipped, end);
    w.ahead = (gguf_range){ first, end - first };
    return w;
}

/* Whether two outputs are known to give the tensor one type. */
static bool agree(const calibrated_output *a, const calibrated_output *b, size_t tensor) {
    return a->guess == GGUF_DTYPE_COUNT && b->guess == GGUF_DTYPE_COUNT &&
           type_in(a, tensor) == type_in(b, tensor);
}

/* It is too low where folding makes outputs differ that have a type and an order of columns in common. */
static double cost_of_matrices(const calibration *c, const calibrated_output *o, size_t layer,
                               const layer_tensors *tensors) {
    const gguf_hparams *hp = &c->model->hp;
    rounding_units own = output_units(o, hp, tensors);
    bool is_shared[GGUF_COUNT_OF(tensors->indices)] = { false };
    for (const calibrated_output *earlier = c->outputs; earlier < o; earlier++) {
        rounding_units other = output_units(earlier, hp, tensors);
        for (size_t i = 0; output_layers_done(earlier) <= layer && i < tensors->count; i++) {
            gguf_input input = gguf_input_of(tensors->slots[i].role);
            is_shared[i] |= agree(earlier, o, tensors->indices[i]) &&
                            (input == GGUF_INPUT_COUNT || own.of[input] == other.of[input]);
        }
    }
    double cost = 0;
    for (size_t i = 0; i < tensors->count; i++) {
        size_t index = tensors->indices[i];
        const gguf_tensor *t = &o->plan->file.tensors[index];
        if (!is_shared[i] && gguf_tensor_rows(t) > 1 && !output_copies(o, index))
            cost += cost_of_rounding(type_in(o, index), gguf_tensor_rows(t), t->shape[0]);
    }
    return cost;
}

static void estimate_layer(const calibration *c, const workload *w, size_t layer) {
    const gguf_hparams *hp = &c->model->hp;
    double *cost = c->progress->cost;
    bool is_rounded =
        layer >= GGUF_MAX(w->first_layer, output_layers_done(w->hindmost)) && layer < w->end_layer;
    cost[WORK_RUNNING] += (double)calibration_tokens(c) * cost_of_running(c->model, layer, is_rounded);
    if (!is_rounded) return;
    cost[WORK_FACTORING] +=
        cost_of_factoring_inputs(hp, layer, false) +
        hp->layer[layer].experts * (cost_of_expert_statistics(hp, layer, calibration_tokens(c)) +
                                    cost_of_factoring_inputs(hp, layer, true));
    layer_tensors tensors = tensors_of_layer(c, (int)layer);
    size_t replayed = GGUF_MIN(c->effort->refit_tokens, calibration_tokens(c)),
           experts = hp->layer[layer].experts;
    for (const calibrated_output *o = c->outputs; o < c->outputs + c->output_count; o++) {
        if (output_layers_done(o) > layer) continue;
        cost[WORK_ROUNDING] += cost_of_matrices(c, o, layer, &tensors);
        if (output_refits(c, o, &tensors, experts > 0))
            cost[WORK_FACTORING] += (double)GGUF_MAX(experts, 1) * cost_of_refit(hp, layer, replayed);
    }
}

static void estimate_outside_layers(const calibration *c, const calibrated_output *o, size_t index) {
    gguf_tensor t = o->plan->file.tensors[index];
    t.dtype = type_in(o, index);
    for (const calibrated_output *earlier = c->outputs; earlier < o; earlier++)
        if (agree(earlier, o, index)) return;
    if (output_lacks_statistics(o, c->model, index))
        c->progress->cost[WORK_ENCODING] += cost_of_encoding(&t);
    else if (output_rounds_head(o, c->model, index))
        c->progress->cost[WORK_ROUNDING] += cost_of_rounding(t.dtype, gguf_tensor_rows(&t), t.shape[0]);
}

void workload_estimate(const calibration *c) {
    const gguf_plan *file = &c->outputs->plan->file;
    double *cost = c->progress->cost;
    workload w = workload_of(c);
    cost[WORK_ENCODING] = cost[WORK_RUNNING] = cost[WORK_FACTORING] = cost[WORK_ROUNDING] = 0;
    for (size_t layer = w.ahead.first; layer < w.ahead.first + w.ahead.count; layer++)
        estimate_layer(c, &w, layer);
    for (size_t i = 0; i < file->tensor_count; i++)
        for (size_t k = 0; gguf_plan_writes(file, i) && k < c->output_count; k++)
            estimate_outside_layers(c, &c->outputs[k], i);
}
