#include "quant/pipeline/calibrate/layer_memory.h"

/* Whether two outputs would factor the input in different ways. An expert's input has the scales of its
 * origin. */
static bool factor_apart(const calibration *c, const layer_tensors *tensors, gguf_input input) {
    const gguf_hparams *hp = &c->model->hp;
    gguf_input origin = gguf_input_origin(hp, input);
    const calibrated_output *first = NULL;
    rounding_units first_units = { 0 };
    for (const calibrated_output *o = c->outputs; o < c->outputs + c->output_count; o++) {
        rounding_units units = output_units(o, hp, tensors);
        if (!units.of[input]) continue;
        if (!first) first = o, first_units = units;
        if (o->folds != first->folds || units.of[input] != first_units.of[input] ||
            units.of[origin] != first_units.of[origin])
            return true;
    }
    return false;
}

static bool factor_head_apart(const calibration *c) {
    workload load = workload_of(c);
    size_t first = 0;
    for (const calibrated_output *o = c->outputs; load.has_head && o < c->outputs + c->output_count; o++) {
        if (!output_rounds_head(o, c->model, load.head)) continue;
        size_t units = rounding_units_of_type(o->plan->file.tensors[load.head].dtype);
        if (first && units != first) return true;
        first = units;
    }
    return false;
}

/* A refit with folding factors its input once for the scales alone. */
static bool folds_and_refits(const calibration *c) {
    bool folds = !c->outputs && c->may_fold;
    for (size_t i = 0; c->outputs && i < c->output_count; i++) folds |= c->outputs[i].folds;
    return folds && calibration_refits(c);
}

uint64_t layer_spare_bytes(const calibration *c) {
    const gguf_hparams *hp = &c->model->hp;
    uint64_t widest = folds_and_refits(c) ? refit_columns(hp) : 0;
    if (c->outputs && factor_head_apart(c)) widest = GGUF_MAX(widest, hp->width);
    for (int layer = 0; c->output_count > 1 && layer < (int)hp->layers; layer++) {
        layer_tensors tensors = c->outputs ? tensors_of_layer(c, layer) : (layer_tensors){ 0 };
        for (gguf_input input = 0; input < GGUF_INPUT_COUNT; input++)
            if (!c->outputs || factor_apart(c, &tensors, input))
                widest = GGUF_MAX(widest, gguf_most_columns(hp, input));
    }
    return widest * widest * sizeof(float);
}

uint64_t layer_rounded_bytes(const calibration *c) {
    const gguf_hparams *hp = &c->model->hp;
    double gate_and_up = 2.0 * hp->width * (double)refit_columns(hp) * c->effort->refit_bits / 8;
    return calibration_refits(c) ? c->output_count * (uint64_t)gate_and_up : 0;
}
