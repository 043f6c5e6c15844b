#include "run/score/request.h"

size_t run_score_sequences(const run_score_request *r) {
    size_t length = r->chunks->length, least = r->chunks->count;
    if (r->reference) least = GGUF_MIN(least, run_sequences_at_once(r->reference, length));
    for (size_t i = 0; i <= r->other_count; i++)
        least = GGUF_MIN(least, run_sequences_at_once(run_scored_model(r, i), length));
    return GGUF_MAX(least, 1);
}

size_t run_score_usual_group(const run_score_request *r, uint64_t chunk_bytes) {
    enum { GPU_STATE_BYTES = 768 << 20, GPU_LEAST_TOKENS = RUN_USUAL_GROUP * RUN_USUAL_LENGTH };
    if (!r->model->env->gpu) return RUN_USUAL_GROUP;
    return (size_t)GGUF_MAX(GGUF_MAX(GPU_STATE_BYTES, r->model->layer_bytes) / chunk_bytes,
                            gguf_div_up(GPU_LEAST_TOKENS, r->chunks->length));
}

size_t run_score_fit(const run_score_request *r, uint64_t fixed, uint64_t each, size_t wanted,
                     gguf_error *err) {
    size_t step = run_score_sequences(r);
    return step * gguf_env_fit(r->model->env, fixed, step * each, gguf_div_up(wanted, step), err);
}

bool run_score_switch(const run_score_request *r, run_work **work, const run_model *model, gguf_error *err) {
    if (*work && (*work)->model == model) return true;
    run_work_destroy(*work);
    *work = run_work_create_for(model, r->chunks->length, run_score_sequences(r), r->precision, err);
    return *work != NULL;
}

void run_score_release(quant_device *device, run_work *const works[2], const run_array states[2]) {
    for (int side = 0; side < 2; side++) run_array_destroy(&(run_work){ .device = device }, states[side]);
    for (int side = 0; side < 2; side++) run_work_destroy(works[side]);
}

bool run_score_sweep(const run_score_request *r, run_work *const works[2], const run_array states[2],
                     size_t first, size_t count, gguf_error *err) {
    if (r->sweep) return r->sweep(r->context, works, states, first, count, err);
    return run_chunks_sweep(works[0], r->chunks, first, count, states[0], err) &&
           (!r->reference || run_chunks_sweep(works[1], r->chunks, first, count, states[1], err));
}
