#include "quant/pipeline/calibrate/folding.h"

static gguf_role either(const run_weights *weights, gguf_role first, gguf_role second) {
    return weights->weight[first].data ? first : second;
}

/* A norm after the producer undoes its scales, and so does any activation function but a plain gate. */
static gguf_role producer_of(const gguf_hparams *hp, int layer, const run_weights *weights, run_input input) {
    bool is_gated = hp->arch->ffn == GGUF_FFN_SWIGLU || hp->arch->ffn == GGUF_FFN_GEGLU;
    switch (input) {
    case RUN_INPUT_ATTENTION: return GGUF_ROLE_ATTN_NORM;
    case RUN_INPUT_MIXED:
        if (hp->layer[layer].is_delta) return GGUF_ROLE_DELTA_NORM;
        return hp->arch->norms_values ? GGUF_ROLE_OTHER
                                      : either(weights, GGUF_ROLE_ATTN_QKV, GGUF_ROLE_ATTN_V);
    case RUN_INPUT_FFN: return hp->ffn_norm;
    case RUN_INPUT_HIDDEN:
        return is_gated ? either(weights, GGUF_ROLE_FFN_UP, GGUF_ROLE_FFN_UP_SHARED) : GGUF_ROLE_OTHER;
    case RUN_INPUT_ROUTED: return GGUF_ROLE_EXPERTS_NORM;
    case RUN_INPUT_EXPERT_HIDDEN:
        return is_gated ? either(weights, GGUF_ROLE_FFN_UP_EXPERTS, GGUF_ROLE_FFN_GATE_UP_EXPERTS)
                        : GGUF_ROLE_OTHER;
    default: return GGUF_ROLE_OTHER;
    }
}

fold fold_of(const gguf_hparams *hp, int layer, const run_weights *weights, run_input input) {
    gguf_role role = producer_of(hp, layer, weights, input);
    const quant_matrix *w = &weights->weight[role];
    return (fold){ hp, layer, input, w->data ? role : GGUF_ROLE_OTHER,
                   gguf_roles[role].rows ? w->rows : w->columns };
}

/* The producer makes `groups` runs of `size` values, and each run stands `sharers` times in a row in the
 * input. */
typedef struct {
    size_t groups, sharers, size;
} sharing;

static sharing sharing_of(const fold *f) {
    const gguf_layer *l = &f->hp->layer[f->layer];
    if (f->input != RUN_INPUT_MIXED) return (sharing){ 1, 1, run_input_columns(f->hp, f->layer, f->input) };
    if (l->is_delta) return (sharing){ 1, f->hp->delta.value_heads, f->hp->delta.head_size };
    return (sharing){ l->kv_heads, f->hp->heads / l->kv_heads, l->head_size };
}

static size_t first_column(sharing s, size_t made) {
    return made / s.size * s.sharers * s.size + made % s.size;
}

void fold_share(const fold *f, float *logs) {
    sharing s = sharing_of(f);
    for (size_t i = 0; i < s.groups * s.size; i++) {
        float *first = logs + first_column(s, i), sum = 0;
        for (size_t k = 0; k < s.sharers; k++) sum += first[k * s.size];
        for (size_t k = 0; k < s.sharers; k++) first[k * s.size] = sum / (float)s.sharers;
    }
}

void fold_divisors(const fold *f, const float *scales, float *divisors) {
    sharing s = sharing_of(f);
    size_t before = f->rows - s.groups * s.size;
    for (size_t i = 0; i < f->rows; i++) divisors[i] = i < before ? 1 : scales[first_column(s, i - before)];
}
