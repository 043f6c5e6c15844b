#include "imatrix/hessian.h"

#include <math.h>

#include "quant/compute/symmetric.h"
#include "quant/kernels/kernels.h"

enum { TOKENS_A_COLUMN = 2 };               /* An expert with fewer of its own gets stand-ins, */
static const float STAND_IN_WEIGHT = 0.25f; /* and each has this share of the weight of one of those. */

static bool is_of_one_expert(gguf_input input) {
    return input == GGUF_INPUT_EXPERT || input == GGUF_INPUT_EXPERT_HIDDEN;
}

/* A router is never quantized. */
static size_t floats_of(const gguf_hparams *hp, gguf_input input) {
    bool is_kept =
        is_of_one_expert(input) || (input != GGUF_INPUT_ROUTER && gguf_input_origin(hp, input) == input);
    return is_kept ? gguf_most_columns(hp, input) * gguf_most_columns(hp, input) : 0;
}

static uint64_t lay_out(hessians *h, const gguf_hparams *hp, size_t tokens, char *memory) {
    gguf_carver carver = { memory };
    uint64_t routed = hp->experts ? tokens : 0;
    h->scratch = gguf_carve(&carver, quant_symmetric_scratch(gguf_widest_input(hp)), sizeof(float));
    for (gguf_input input = 0; input < GGUF_INPUT_COUNT; input++)
        if (floats_of(hp, input)) h->sums[input] = gguf_carve(&carver, floats_of(hp, input), sizeof(float));
    h->routed.inputs = gguf_carve(&carver, routed * hp->width, sizeof(float));
    h->routed.stream_weights = gguf_carve(&carver, routed, sizeof(float));
    h->routed.choices = gguf_carve(&carver, routed * hp->experts_used, sizeof(run_choice));
    return carver.size;
}

uint64_t hessians_bytes(const gguf_hparams *hp, size_t tokens) {
    return lay_out(&(hessians){ 0 }, hp, tokens, NULL);
}

bool hessians_init(hessians *h, run_work *work, size_t tokens, gguf_error *err) {
    const gguf_hparams *hp = &work->model->hp;
    *h = (hessians){ work, work->model };
    char *memory = gguf_alloc_aligned(1, (size_t)hessians_bytes(hp, tokens), err);
    if (memory) lay_out(h, hp, tokens, memory);
    return memory != NULL;
}

void hessians_free(hessians *h) {
    free(h->scratch);
    *h = (hessians){ 0 };
}

static void clear_input(hessians *h, gguf_input input) {
    if (h->sums[input]) memset(h->sums[input], 0, floats_of(&h->model->hp, input) * sizeof(float));
    h->mass[input] = 0;
}

void hessians_clear(hessians *h) {
    for (gguf_input input = 0; input < GGUF_INPUT_COUNT; input++) clear_input(h, input);
    h->routed.tokens = 0;
}

/* At most RUN_BATCH rows. */
static void add_rows(hessians *h, gguf_input input, const float *rows, size_t count, size_t columns,
                     const float *weights) {
    float scales[RUN_BATCH];
    for (size_t t = 0; t < count; t++) {
        scales[t] = sqrtf(weights[t]);
        h->mass[input] += weights[t];
    }
    quant_add_gram(h->model->env->pool, rows, count, scales, columns, h->sums[input], h->scratch);
}

static float inverse_mean_square(const gguf_hparams *hp, const float *rows, size_t t) {
    if (!rows) return 1;
    const float *row = rows + t * hp->width;
    return 1 / (quant_active()->dot(GGUF_F32, row, row, hp->width) / (float)hp->width + hp->norm_epsilon +
                1e-12f);
}

/* What is added to the residual stream matters relative to it, since the next reader normalizes it. A few
 * tokens have huge states, and inputs to match, which would otherwise drown all the rest. An update with a
 * norm of its own matters relative to itself as well. */
static float stream_weight(const hessians *h, const run_sighting *s, size_t t) {
    return inverse_mean_square(&h->model->hp, s->states, t) *
           inverse_mean_square(&h->model->hp, s->unnormed, t);
}

static void keep_routed(hessians *h, const run_sighting *s) {
    size_t first = h->routed.tokens, used = h->model->hp.experts_used;
    memcpy(h->routed.inputs + first * s->columns, s->values, s->tokens * s->columns * sizeof(float));
    memcpy(h->routed.choices + first * used, s->choices, s->tokens * used * sizeof(run_choice));
    for (size_t t = 0; t < s->tokens; t++) h->routed.stream_weights[first + t] = stream_weight(h, s, t);
    h->routed.tokens += s->tokens;
}

static void see(void *context, const run_sighting *s) {
    hessians *h = context;
    if (s->input == GGUF_INPUT_ROUTED) keep_routed(h, s);
    if (!h->sums[s->input] || is_of_one_expert(s->input)) return;
    for (size_t first = 0; first < s->tokens; first += RUN_BATCH) {
        float weights[RUN_BATCH];
        size_t count = GGUF_MIN(RUN_BATCH, s->tokens - first);
        for (size_t t = 0; t < count; t++)
            weights[t] = s->input == GGUF_INPUT_ROUTED ? 1 : stream_weight(h, s, first + t);
        add_rows(h, s->input, s->values + first * s->columns, count, s->columns, weights);
    }
}

run_observer hessians_observer(hessians *h) { return (run_observer){ see, h }; }

void hessians_add_head(hessians *h, const float *inputs, size_t tokens) {
    quant_add_gram(h->model->env->pool, inputs, tokens, NULL, h->model->hp.width, h->sums[GGUF_INPUT_MIXER],
                   h->scratch);
    h->mass[GGUF_INPUT_MIXER] += (double)tokens;
}

size_t hessians_expert_tokens(const hessians *h, size_t expert) {
    size_t count = 0;
    for (size_t i = 0; i < h->routed.tokens * h->model->hp.experts_used; i++)
        count += h->routed.choices[i].expert == expert;
    return count;
}

/* Tokens that wait for their pass through one expert. */
typedef struct {
    hessians *h;
    const run_weights *expert;
    size_t count;
    uint32_t tokens[RUN_BATCH];
    float weights[RUN_BATCH];
} queue;

static void flush(queue *q) {
    hessians *h = q->h;
    if (!q->count) return;
    run_expert_inputs(h->work, q->expert, h->routed.inputs, q->tokens, q->count);
    add_rows(h, GGUF_INPUT_EXPERT, h->work->experts.rows, q->count, h->model->hp.width, q->weights);
    for (size_t i = 0; i < q->count; i++) q->weights[i] *= h->routed.stream_weights[q->tokens[i]];
    add_rows(h, GGUF_INPUT_EXPERT_HIDDEN, h->work->experts.hidden, q->count, h->model->hp.expert_width,
             q->weights);
    q->count = 0;
}

static void enqueue(queue *q, size_t token, float weight) {
    q->tokens[q->count] = (uint32_t)token;
    q->weights[q->count++] = weight;
    if (q->count == GGUF_MIN(q->h->work->batch, RUN_BATCH)) flush(q);
}

/* An error in the expert's output counts with the square of the weight that the router gave it. */
size_t hessians_take_expert(hessians *h, const run_weights *weights, size_t expert) {
    const gguf_hparams *hp = &h->model->hp;
    size_t own = 0, tokens = h->routed.tokens,
           wanted = TOKENS_A_COLUMN * (size_t)GGUF_MAX(hp->width, hp->expert_width);
    double mass = 0;
    queue q = { h, weights };
    clear_input(h, GGUF_INPUT_EXPERT);
    clear_input(h, GGUF_INPUT_EXPERT_HIDDEN);
    for (size_t i = 0; i < tokens * hp->experts_used; i++) {
        float weight = h->routed.choices[i].weight * h->routed.choices[i].weight;
        if (h->routed.choices[i].expert != expert) continue;
        enqueue(&q, i / hp->experts_used, weight);
        own++, mass += weight;
    }
    size_t stand_ins = GGUF_MIN(wanted - GGUF_MIN(own, wanted), tokens);
    float weight = mass > 1e-6 ? STAND_IN_WEIGHT * (float)(mass / (double)own) : 1;
    for (size_t i = 0; i < stand_ins; i++) enqueue(&q, (2 * i + 1) * tokens / (2 * stand_ins), weight);
    flush(&q);
    return own + gguf_div_up(stand_ins, 2);
}
