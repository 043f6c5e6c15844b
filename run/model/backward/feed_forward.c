/* Feed-forwards: the dense or shared one, the experts with their router, and that of a layer's own input.
 * Which experts a token chooses is held fixed; their weights are not. */
#include "run/model/backward/pass.h"

/* One feed-forward, as the forward pass left it. A fused matrix makes both gate and up, and stands as `up`.
 */
typedef struct {
    const run_backward *b;
    const batch *tokens;
    gguf_role gate, up, down;
    size_t expert, size;
    const float *gates, *ups;
    size_t stride; /* Of those two. */
} feed_forward;

static void pull_token_activation(void *context, size_t t, unsigned worker) {
    const feed_forward *ff = context;
    float *d_gate = ff->b->d_inner + 2 * t * ff->size;
    (void)worker;
    pull_activation(ff->tokens->hp->arch->ffn, ff->gates + t * ff->stride, ff->ups + t * ff->stride,
                    ff->b->d_hidden + t * ff->size, d_gate, d_gate + ff->size, ff->size);
}

/* From the gradients of its outputs to those of its inputs. Those between stay in d_hidden. */
static void pull_matrices(feed_forward *ff, const float *d_out, float *d_in) {
    const run_backward *b = ff->b;
    size_t size = ff->size;
    pull_role(b, ff->tokens, ff->down, ff->expert, quant_rows(d_out, ff->tokens->hp->width), b->d_hidden,
              false);
    gguf_pool_run(pass_pool(b), ff->tokens->tokens, pull_token_activation, ff);
    pull_role(b, ff->tokens, ff->up, ff->expert, quant_rows(b->d_inner + 2 * size - ff->stride, 2 * size),
              d_in, false);
    pull_role(b, ff->tokens, ff->gate, ff->expert, quant_rows(b->d_inner, 2 * size), d_in, true);
}

static void pull_dense(const run_backward *b) {
    const batch *f = &b->batch;
    size_t size = f->shape->ffn_width;
    feed_forward ff = { b, f,    GGUF_ROLE_FFN_GATE, GGUF_ROLE_FFN_UP, GGUF_ROLE_FFN_DOWN,
                        0, size, f->work->gate,      f->work->up,      size };
    if (batch_has(f, GGUF_ROLE_FFN_UP_SHARED))
        ff.gate = GGUF_ROLE_FFN_GATE_SHARED, ff.up = GGUF_ROLE_FFN_UP_SHARED,
        ff.down = GGUF_ROLE_FFN_DOWN_SHARED;
    if (f->hp->arch->fuses_gate) ff.gates = ff.ups, ff.ups += size, ff.stride *= 2;
    pull_matrices(&ff, b->d_update, b->d_normed);
    pull_into_gradients(b, f->hp->ffn_norm, b->middle);
}

/* Adds to d_normed, and leaves in d_scores the gradient of the logarithm of the expert's weight for each
 * token. */
static void pull_expert(const run_backward *b, size_t expert, const uint32_t *chosen, size_t count) {
    const gguf_hparams *hp = b->batch.hp;
    run_work *work = b->work;
    size_t size = hp->expert_width, width = hp->width;
    run_weights weights = { 0 };
    run_expert_weights(hp, b->batch.weights, expert, &weights);
    for (size_t i = 0; i < count; i++) {
        size_t t = b->expert_rows[i] = chosen[i] / hp->experts_used;
        memcpy(b->d_rows + i * width, b->d_sum + t * width, width * sizeof(float));
        batch_scale(b->d_rows + i * width, width, work->experts.choices[chosen[i]].weight);
    }
    run_expert_inputs(work, &weights, work->experts.inputs, b->expert_rows, count);

    batch tokens = { work, hp, .weights = &weights, .tokens = count };
    feed_forward ff = {
        b,      &tokens, GGUF_ROLE_FFN_GATE_EXPERTS, GGUF_ROLE_FFN_UP_EXPERTS, GGUF_ROLE_FFN_DOWN_EXPERTS,
        expert, size,    work->experts.gate,         work->experts.up,         size
    };
    if (batch_has(&tokens, GGUF_ROLE_FFN_GATE_UP_EXPERTS))
        ff.up = GGUF_ROLE_FFN_GATE_UP_EXPERTS, ff.ups = ff.gates + size, ff.stride *= 2;
    pull_matrices(&ff, b->d_rows, work->experts.rows);

    const float *bias = weights.bias[GGUF_ROLE_FFN_DOWN_EXPERTS];
    for (size_t i = 0; i < count; i++) {
        size_t t = b->expert_rows[i];
        b->d_scores[t * hp->experts + expert] =
            pass_dot(work->experts.hidden + i * size, b->d_hidden + i * size, size) +
            (bias ? pass_dot(bias, b->d_rows + i * width, width) : 0);
        batch_add(b->d_normed + t * width, work->experts.rows + i * width, width);
    }
}

static void pull_choice(const run_backward *b, size_t t) {
    const gguf_hparams *hp = b->batch.hp;
    const run_choice *choices = b->work->experts.choices + t * hp->experts_used;
    const float *scores = b->work->experts.scores + t * hp->experts;
    float *d = b->d_scores + t * hp->experts, highest = scores[choices[0].expert], total = 0, d_total = 0;
    for (size_t i = 0; i < hp->experts_used; i++) {
        total += expf(scores[choices[i].expert] - highest);
        d_total += d[choices[i].expert];
    }
    for (size_t i = 0; i < hp->experts_used; i++)
        d[choices[i].expert] -= expf(scores[choices[i].expert] - highest) / total * d_total;
}

static void pull_experts(const run_backward *b) {
    const batch *f = &b->batch;
    const gguf_hparams *hp = f->hp;
    const uint32_t *chosen = f->work->experts.chosen;
    bool has_own_norms = batch_has(f, GGUF_ROLE_EXPERTS_NORM);
    memset(b->d_normed, 0, pass_floats(b) * sizeof(float));
    memset(b->d_scores, 0, f->tokens * hp->experts * sizeof(float));
    for (size_t start = 0, end = 0, count = f->tokens * hp->experts_used; start < count; start = end) {
        size_t expert = f->work->experts.choices[chosen[start]].expert;
        while (end < count && f->work->experts.choices[chosen[end]].expert == expert) end++;
        pull_expert(b, expert, chosen + start, end - start);
    }
    pull_into_gradients(b, has_own_norms ? GGUF_ROLE_EXPERTS_NORM : hp->ffn_norm, b->middle);

    for (size_t t = 0; t < f->tokens; t++) pull_choice(b, t);
    pull_role(b, f, GGUF_ROLE_FFN_ROUTER, 0, quant_rows(b->d_scores, hp->experts), b->d_normed, false);
    pull_role(b, f, GGUF_ROLE_FFN_ROUTER_SHARED, 0, quant_rows(b->d_shares, 1), b->d_normed, true);
    if (has_own_norms) batch_scale(b->d_normed, pass_floats(b), 1 / sqrtf((float)hp->width));
    pull_into_gradients(b, has_own_norms ? GGUF_ROLE_FFN_ROUTER_SCALE : hp->ffn_norm, b->middle);
}

/* Parts d_update into the experts' d_sum and what is left for the dense part. */
static void pull_join(const run_backward *b) {
    const batch *f = &b->batch;
    size_t width = f->hp->width;
    memcpy(b->d_sum, b->d_update, pass_floats(b) * sizeof(float));
    pull_norm(b, GGUF_ROLE_EXPERTS_POST_NORM, f->work->experts.sum, b->d_sum);
    pull_norm(b, GGUF_ROLE_DENSE_POST_NORM, b->dense_update, b->d_update);
    for (size_t t = 0; batch_has(f, GGUF_ROLE_FFN_ROUTER_SHARED) && t < f->tokens; t++) {
        float share = batch_logistic(f->work->experts.shares[t]), *d = b->d_update + t * width;
        b->d_shares[t] = pass_dot(d, b->dense_update + t * width, width) * share * (1 - share);
        batch_scale(d, width, share);
    }
}

void pull_feed_forward(run_backward *b) {
    const batch *f = &b->batch;
    if (batch_has(f, GGUF_ROLE_FFN_OUTPUT_NORM)) { /* Then the feed-forward read the states as they were. */
        batch_add(f->work->normed, b->dense_update, pass_floats(b));
        pull_norm(b, GGUF_ROLE_FFN_OUTPUT_NORM, f->work->normed, b->gradients);
    }
    pull_update(b, GGUF_ROLE_FFN_POST_NORM, f->hp->experts ? f->work->experts.rows : b->dense_update);
    if (f->hp->experts) pull_join(b);
    if (f->shape->ffn_width) pull_dense(b);
    if (f->hp->experts) pull_experts(b);
    pull_norm(b, GGUF_ROLE_ATTN_OUTPUT_NORM, b->middle, b->gradients);
}

void pull_layer_input(run_backward *b) {
    const batch *f = &b->batch;
    size_t size = f->hp->layer_input, own = (size_t)f->layer * size;
    pull_update(b, GGUF_ROLE_LAYER_INPUT_NORM, f->work->update);
    pull_role(b, f, GGUF_ROLE_LAYER_INPUT_PROJ, 0, quant_rows(b->d_update, f->hp->width), b->d_hidden, false);
    for (size_t t = 0; t < f->tokens; t++) {
        float *d = b->d_hidden + t * size;
        pull_activation(f->hp->arch->ffn, f->work->layer_input.gate + t * size, batch_carried(f, t) + own, d,
                        b->d_inner + t * size, d, size);
        batch_add(pass_d_carried(b, t) + own, d, size);
    }
    pull_role(b, f, GGUF_ROLE_LAYER_INPUT_GATE, 0, quant_rows(b->d_inner, size), b->gradients, true);
}
