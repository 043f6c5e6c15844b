#include "quant/pipeline/safe_types.h"

static gguf_dtype safe_type(gguf_dtype type) {
    return type == GGUF_F16 ? GGUF_BF16 : type == GGUF_Q4_1 ? GGUF_Q4_0 : GGUF_Q5_0;
}

/* A mean square that comes near the limit is that of one sink in each chunk. */
static float estimate_peak(const transcode_item *item) {
    float most = 0;
    for (uint64_t i = 0; i < item->from->shape[0] * item->from->shape[2] * item->from->shape[3]; i++)
        most = fmaxf(most, item->importance[i]);
    return sqrtf(most * RUN_USUAL_LENGTH);
}

/* `*peak` is 0 if it does not matter, or is not known. A budget's forecasts have ruled such types out. */
static bool find_peak(quantize_job *j, const quantize_output *o, size_t index, float *peak, gguf_error *err) {
    const gguf_tensor *tensor = &o->plan.file.tensors[index];
    const transcode_item *item = &o->plan.items[index];
    gguf_tensor as_in_source = *item->from; /* Pruning renames tensors. */
    as_in_source.dtype = tensor->dtype;
    *peak = 0;
    if (!run_inputs_in_f16(tensor->dtype) || tensor->dtype == item->from->dtype ||
        (o->request.mode == RECIPE_BUDGET && o->plan.is_open[index]))
        return true;
    if (item->importance) *peak = estimate_peak(item);
    if (!j->request->calibrate || j->request->dry_run || !run_may_overflow(&j->model->hp, &as_in_source))
        return true;
    if (!j->peaks && !(j->peaks = run_measure_peaks(j->model, &j->chunks, err))) return false;
    *peak = run_peak_of(j->peaks, &as_in_source);
    return true;
}

bool quantize_avoid_overflow(quantize_job *j, quantize_output *o, bool keeps_types, gguf_error *err) {
    for (size_t i = 0; i < o->plan.file.tensor_count; i++) {
        gguf_tensor *tensor = &o->plan.file.tensors[i];
        const char *name = gguf_dtype_name(tensor->dtype), *safe = gguf_dtype_name(safe_type(tensor->dtype));
        float peak;
        if (!find_peak(j, o, i, &peak, err)) return false;
        if (o->plan.is_open[i] && !keeps_types && peak > RUN_SAFE_PEAK) {
            gguf_note(j->env, "%s is used instead of %s for %s, whose inputs could overflow in llama.cpp",
                      safe, name, tensor->name);
            tensor->dtype = safe_type(tensor->dtype);
        } else if (peak > QUANT_F16_MAX &&
                   !gguf_inexact(j->env, GGUF_IN_LLAMA_CPP, err,
                                 "in %s, the inputs of %s overflow in llama.cpp; give it %s", name,
                                 tensor->name, safe)) {
            return gguf_fail_in_file(err, j->source->path);
        }
    }
    return true;
}
