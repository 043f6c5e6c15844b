#include "run/model/overflow.h"

enum { MOST_CHUNKS = 16, START_TOKENS = 32 };

typedef struct {
    quant_device *device;
    run_peaks *peaks;
    float *row; /* Of the widest input. */
} probe;

bool run_may_overflow(const gguf_hparams *hp, const gguf_tensor *tensor) {
    gguf_slot slot = gguf_slot_of(tensor->name);
    return run_inputs_in_f16(tensor->dtype) && !slot.is_bias && slot.layer != GGUF_NO_LAYER &&
           slot.layer < (int)hp->layers && gguf_input_of(slot.role) != GGUF_INPUT_COUNT;
}

static void observe(void *context, const run_observation *o) {
    const probe *p = context;
    size_t block = run_inputs_in_f16(GGUF_Q4_1);
    float *value = &p->peaks[o->layer].value[o->input], *block_sum = &p->peaks[o->layer].block_sum[o->input];
    for (size_t t = 0; t < o->values.rows; t++) {
        p->device->read(p->device, p->row, quant_buffer_rows(o->values, t, 1));
        for (size_t first = 0; first < o->values.columns; first += block) {
            float sum = 0;
            for (size_t j = first; j < GGUF_MIN(first + block, o->values.columns); j++) {
                sum += p->row[j];
                *value = GGUF_MAX(*value, fabsf(p->row[j]));
            }
            *block_sum = GGUF_MAX(*block_sum, fabsf(sum));
        }
    }
}

static bool run_starts(probe *p, const run_model *model, const run_chunks *starts, gguf_error *err) {
    run_work *work = run_chunks_work(model, starts, QUANT_AS_USED, err);
    if (!work) return false;
    p->device = work->device;
    work->observer = (run_observer){ observe, p };
    run_array states = run_array_create(work, starts->count * run_chunk_floats(starts, model), err);
    bool ok =
        states.host && run_chunks_sweep(work, starts, 0, starts->count, states, err) && run_finish(work, err);
    run_array_destroy(work, states);
    run_work_destroy(work);
    return ok;
}

run_peaks *run_measure_peaks(const run_model *model, const run_chunks *chunks, gguf_error *err) {
    int32_t tokens[MOST_CHUNKS * START_TOKENS];
    run_chunks starts = { tokens, GGUF_MIN(chunks->length, START_TOKENS),
                          GGUF_MIN(chunks->count, MOST_CHUNKS), chunks->bos };
    for (size_t i = 0; i < starts.count; i++)
        memcpy(tokens + i * starts.length, chunks->tokens + i * chunks->count / starts.count * chunks->length,
               starts.length * sizeof *tokens);
    gguf_env env;
    run_model quiet = run_model_quiet(model, &env);
    probe p = { .peaks = gguf_alloc(model->hp.layers, sizeof *p.peaks, err) };
    bool ok = p.peaks && (p.row = gguf_alloc(gguf_widest_input(&model->hp), sizeof *p.row, err)) &&
              run_starts(&p, &quiet, &starts, err);
    free(p.row);
    if (!ok) free(p.peaks);
    return ok ? p.peaks : NULL;
}

float run_peak_of(const run_peaks *peaks, const gguf_tensor *tensor) {
    gguf_slot slot = gguf_slot_of(tensor->name);
    const run_peaks *own = &peaks[slot.layer];
    return (tensor->dtype == GGUF_F16 ? own->value : own->block_sum)[gguf_input_of(slot.role)];
}

bool run_find_overflow(const run_model *model, const run_chunks *chunks, const gguf_tensor **found,
                       gguf_error *err) {
    const gguf_tensor *tensor = model->source->tensors, *end = tensor + model->source->tensor_count;
    run_peaks *peaks = NULL;
    for (*found = NULL; !*found && tensor < end; tensor++) {
        if (!run_may_overflow(&model->hp, tensor)) continue;
        if (!peaks && !(peaks = run_measure_peaks(model, chunks, err))) return false;
        if (run_peak_of(peaks, tensor) > QUANT_F16_MAX) *found = tensor;
    }
    free(peaks);
    return true;
}
