/* The dense feed-forward, which may be a shared expert, and how it joins the routed ones. */
#include "run/model/blocks/batch.h"

static void add_mixer_and_normalize(const batch *b, size_t t) {
    float *state = batch_row(b, b->states, t);
    batch_add_update(b, t, batch_finished_row(b, batch_mixer_output(b), b->work->update, t),
                     batch_mixer_norm(b));
    batch_normalize(b, GGUF_ROLE_ATTN_OUTPUT_NORM, state, state);
    batch_normalize(b, b->hp->ffn_norm, state, batch_row(b, b->work->normed, t));
}

static bool is_shared(const batch *b) { return batch_has(b, GGUF_ROLE_FFN_UP_SHARED); }

static void activate(const batch *b, size_t t) {
    size_t size = b->shape->ffn_width;
    const float *up =
        batch_finished_row(b, is_shared(b) ? GGUF_ROLE_FFN_UP_SHARED : GGUF_ROLE_FFN_UP, b->work->up, t);
    const float *gate = batch_finished_row(b, is_shared(b) ? GGUF_ROLE_FFN_GATE_SHARED : GGUF_ROLE_FFN_GATE,
                                           b->work->gate, t);
    if (b->hp->arch->fuses_gate) gate = up, up += size;
    batch_activate(b, gate, up, b->work->hidden + t * size, size);
}

/* The sum of the routed experts with the dense part added, in work->experts.rows. */
static const float *join_experts(const batch *b, size_t t, const float *dense) {
    float *joined = batch_row(b, b->work->experts.rows, t);
    batch_normalize(b, GGUF_ROLE_EXPERTS_POST_NORM, batch_row(b, b->work->experts.sum, t), joined);
    if (is_shared(b)) {
        float share = batch_logistic(b->work->experts.shares[t]);
        for (size_t i = 0; i < b->hp->width; i++) joined[i] += share * dense[i];
    } else if (b->shape->ffn_width) {
        float *normed = batch_row(b, b->work->normed, t);
        batch_normalize(b, GGUF_ROLE_DENSE_POST_NORM, dense, normed);
        batch_add(joined, normed, b->hp->width);
    }
    return joined;
}

static void add_feed_forward(const batch *b, size_t t) {
    float *state = batch_row(b, b->states, t);
    const float *update = batch_finished_row(b, is_shared(b) ? GGUF_ROLE_FFN_DOWN_SHARED : GGUF_ROLE_FFN_DOWN,
                                             b->work->update, t);
    batch_add_update(b, t, b->hp->experts ? join_experts(b, t, update) : update, GGUF_ROLE_FFN_POST_NORM);
    batch_normalize(b, GGUF_ROLE_FFN_OUTPUT_NORM, state, state);
}

static void show_update(const batch *b, gguf_input input, const float *values, gguf_role norm) {
    batch_show(
        b, (run_sighting){
               .input = input, values, .states = b->states, batch_has(b, norm) ? b->work->update : NULL });
}

void batch_feed_forward(batch *b) {
    const run_work *work = b->work;
    if (is_shared(b))
        batch_multiply(
            b, add_mixer_and_normalize, work->normed,
            INTO({ GGUF_ROLE_FFN_GATE_SHARED, work->gate }, { GGUF_ROLE_FFN_UP_SHARED, work->up }));
    else if (b->shape->ffn_width)
        batch_multiply(b, add_mixer_and_normalize, work->normed,
                       INTO({ GGUF_ROLE_FFN_GATE, work->gate }, { GGUF_ROLE_FFN_UP, work->up }));
    else
        batch_for_each_token(b, add_mixer_and_normalize);
    show_update(b, GGUF_INPUT_MIXED, work->mixed, batch_mixer_norm(b));
    batch_show(b, (run_sighting){ .input = GGUF_INPUT_FFN, work->normed });

    if (b->shape->ffn_width)
        batch_multiply(
            b, activate, work->hidden,
            INTO({ GGUF_ROLE_FFN_DOWN, work->update }, { GGUF_ROLE_FFN_DOWN_SHARED, work->update }));
    if (b->hp->experts) batch_experts(b);
    batch_for_each_token(b, add_feed_forward);
    if (b->shape->ffn_width) show_update(b, GGUF_INPUT_HIDDEN, work->hidden, GGUF_ROLE_FFN_POST_NORM);
    if (b->hp->experts)
        batch_show(b, (run_sighting){ .input = GGUF_INPUT_ROUTED,
                                      work->experts.inputs,
                                      .states = b->states,
                                      .choices = work->experts.choices });
}
