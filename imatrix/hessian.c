#include "imatrix/hessian.h"

#include <math.h>

#include "quant/kernels/kernels.h"
#include "quant/symmetric.h"

static size_t floats_of(const gguf_hparams *hp, run_input input) {
    return run_most_columns(hp, input) * run_most_columns(hp, input);
}

uint64_t hessians_bytes(const gguf_hparams *hp) {
    uint64_t floats = quant_symmetric_scratch(run_widest_input(hp));
    for (run_input input = 0; input < RUN_INPUT_COUNT; input++) floats += floats_of(hp, input);
    return floats * sizeof(float);
}

bool hessians_init(hessians *h, const run_model *model, gguf_error *err) {
    *h = (hessians){ model };
    for (run_input input = 0; input < RUN_INPUT_COUNT; input++)
        if (!(h->sums[input] = gguf_alloc_aligned(floats_of(&model->hp, input), sizeof(float), err)))
            return false;
    h->scratch =
        gguf_alloc_aligned(quant_symmetric_scratch(run_widest_input(&model->hp)), sizeof(float), err);
    return h->scratch != NULL;
}

void hessians_free(hessians *h) {
    for (run_input input = 0; input < RUN_INPUT_COUNT; input++) free(h->sums[input]);
    free(h->scratch);
    *h = (hessians){ 0 };
}

void hessians_clear(hessians *h) {
    for (run_input input = 0; input < RUN_INPUT_COUNT; input++) {
        memset(h->sums[input], 0, floats_of(&h->model->hp, input) * sizeof(float));
        h->mass[input] = 0;
    }
}

/* What is added to the residual stream matters relative to it, since the next reader normalizes it. A few
 * tokens have huge states, and inputs to match, which would otherwise drown all the rest. */
static void see(void *context, const run_sighting *s) {
    hessians *h = context;
    const gguf_hparams *hp = &h->model->hp;
    bool feeds_stream = s->input == RUN_INPUT_MIXED || s->input == RUN_INPUT_HIDDEN;
    float scales[RUN_BATCH];
    for (size_t t = 0; t < s->tokens; t++) {
        const float *state = feeds_stream ? s->states + t * hp->width : NULL;
        float weight = feeds_stream
                           ? 1 / (quant_active()->dot(GGUF_F32, state, state, hp->width) / (float)hp->width +
                                  hp->norm_epsilon + 1e-12f)
                           : 1;
        scales[t] = sqrtf(weight);
        h->mass[s->input] += weight;
    }
    quant_add_gram(h->model->env->pool, s->values, s->tokens, scales, s->columns, h->sums[s->input],
                   h->scratch);
}

run_observer hessians_observer(hessians *h) { return (run_observer){ see, h }; }

void hessians_add_head(hessians *h, const float *inputs, size_t tokens) {
    quant_add_gram(h->model->env->pool, inputs, tokens, NULL, h->model->hp.width,
                   h->sums[RUN_INPUT_ATTENTION], h->scratch);
    h->mass[RUN_INPUT_ATTENTION] += (double)tokens;
}
