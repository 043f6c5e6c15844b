/* What the blocks of the backward pass have in common. Each mirrors a file of run/blocks, and reads what that
 * left in the work's arrays. Private to run/backward/. */
#ifndef RUN_MODEL_BACKWARD_PASS_H
#define RUN_MODEL_BACKWARD_PASS_H

#include "quant/kernels/gemm.h"
#include "run/model/backward.h"
#include "run/model/blocks/batch.h"

/* Each array has a row for each token; `d_` marks gradients. */
struct run_backward {
    run_work *work;
    run_span span;
    batch batch;           /* The whole sequence, in the layer at hand. */
    float *const *squares; /* See run_backward_layer(). */
    float *gradients;      /* Of the states, and of what they carry. */
    float *states;         /* Those that the layer's blocks run on. */
    float *middle;         /* The states once the mixer's update is added. */
    float *mixer_update, *dense_update;
    float *d_update, *d_normed, *d_mixed, *d_hidden;
    float *d_heads; /* Queries, keys and values side by side, */
    float *d_gates; /* and the outputs of the matrix that gates a mixer. */
    float *d_inner; /* Gate and up side by side. */
    float *d_alphas, *d_betas;
    float *d_sum, *d_rows, *d_scores, *d_shares;
    uint32_t *expert_rows;
    float *logits, *decoded;
    float *scratch; /* `scratch_floats` for each thread. */
    size_t scratch_floats;
};

static inline gguf_pool *pass_pool(const run_backward *b) { return b->work->multiplier.pool; }
static inline size_t pass_floats(const run_backward *b) { return b->batch.tokens * b->batch.hp->width; }
static inline float *pass_d_carried(const run_backward *b, size_t t) {
    return b->gradients + pass_floats(b) + t * b->work->model->carried;
}
static inline float pass_dot(const float *x, const float *y, size_t count) {
    return quant_active()->dot(GGUF_F32, x, y, count);
}

/* The mixers go from d_mixed to d_normed. */
void pull_attention(run_backward *b);
void pull_delta_net(run_backward *b);
size_t pull_attention_scratch(size_t tokens);
size_t pull_delta_net_scratch(const gguf_hparams *hp, size_t tokens);
/* These take b->gradients from after the block to before it. */
void pull_feed_forward(run_backward *b);
void pull_layer_input(run_backward *b);

enum { PASS_DECODED_ROWS = QUANT_BLOCK_DEPTH };

/* out = d w, or with `add` out += d w. */
void pull_product(const run_backward *b, const quant_matrix *w, quant_view d, size_t tokens, float *out,
                  bool add);
/* The same through the matrix of a role, if `part` has one, which also adds to the squares of that expert's
 * rows. */
void pull_role(const run_backward *b, const batch *part, gguf_role role, size_t expert, quant_view d,
               float *out, bool add);

/* Takes `d` back through batch_rms_norm() of `x`, in place. */
void pull_rms_norm(const float *weight, float epsilon, const float *x, float *d, size_t count);
/* The same for all tokens and batch_normalize(). */
void pull_norm(const run_backward *b, gguf_role role, const float *x, float *d);
/* Takes d_normed back through a norm of `x`, and adds it to the gradients. */
void pull_into_gradients(const run_backward *b, gguf_role norm, const float *x);
/* Fills d_update, for batch_add_update(). */
void pull_update(const run_backward *b, gguf_role norm, const float *update);
/* `d_up` may be `d_hidden`. */
void pull_activation(gguf_ffn kind, const float *gate, const float *up, const float *d_hidden, float *d_gate,
                     float *d_up, size_t count);

#endif
