/* A mixture of experts. Each expert takes all of its tokens at once, and a token's sum runs in the order of
 * the experts, so no result depends on which other tokens are in the batch. */
#include "run/model/blocks/batch.h"

/* The tokens of one expert, as a batch of their own. */
typedef struct {
    batch batch;
    const float *inputs;    /* A row for each token of the whole batch. */
    const uint32_t *chosen; /* For each of ours, its index among the choices, */
    size_t choices_a_row;   /* of which each of those has so many. */
} routed;

/* The router and the experts each have a norm of their own, of the same state. */
static void normalize_apart(const batch *b, size_t t) {
    size_t width = b->hp->width;
    float *state = batch_row(b, b->states, t), *normed = batch_row(b, b->work->normed, t);
    batch_rms_norm(b, batch_vector(b, GGUF_ROLE_FFN_ROUTER_SCALE), state, normed, width);
    batch_scale(normed, width, 1 / sqrtf((float)width));
    batch_normalize(b, GGUF_ROLE_EXPERTS_NORM, state, batch_row(b, b->work->experts.inputs, t));
}

/* The softmax of the highest scores. Of equal ones the first wins. So does a NaN, or a damaged router would
 * only lose an expert. */
static void choose(const batch *b, size_t t) {
    size_t used = b->hp->experts_used, count = 0;
    const float *scores = batch_finished_row(b, GGUF_ROLE_FFN_ROUTER, b->work->experts.scores, t);
    const float *scales = batch_vector(b, GGUF_ROLE_FFN_EXPERT_SCALE);
    run_choice *best = b->work->experts.choices + t * used;
    for (uint32_t expert = 0; expert < b->hp->experts; expert++) {
        size_t place = count;
        for (; place && (scores[expert] > best[place - 1].weight || isnan(scores[expert])); place--)
            if (place < used) best[place] = best[place - 1];
        if (place < used) best[place] = (run_choice){ expert, scores[expert] };
        count += count < used;
    }
    float highest = best[0].weight, total = 0;
    for (size_t i = 0; i < used; i++) total += best[i].weight = expf(best[i].weight - highest);
    for (size_t i = 0; i < used; i++) best[i].weight *= (scales ? scales[best[i].expert] : 1) / total;
    memset(batch_row(b, b->work->experts.sum, t), 0, b->hp->width * sizeof(float));
}

/* Sorts the choices by expert into work->experts.chosen, where an expert's end at ends[expert]. */
static void sort_choices(const batch *b, uint32_t ends[GGUF_MAX_EXPERTS]) {
    const run_choice *choices = b->work->experts.choices;
    uint32_t count = (uint32_t)(b->tokens * b->hp->experts_used);
    memset(ends, 0, b->hp->experts * sizeof *ends);
    for (uint32_t i = 0; i < count; i++) ends[choices[i].expert]++;
    for (uint32_t expert = 0, start = 0; expert < b->hp->experts; expert++) {
        uint32_t size = ends[expert];
        ends[expert] = start;
        start += size;
    }
    for (uint32_t i = 0; i < count; i++) b->work->experts.chosen[ends[choices[i].expert]++] = i;
}

static size_t token_of(const batch *b, size_t t) {
    const routed *r = (const routed *)b;
    return r->chosen[t] / r->choices_a_row;
}

static void gather(const batch *b, size_t t) {
    memcpy(batch_row(b, b->work->experts.rows, t),
           ((const routed *)b)->inputs + token_of(b, t) * b->hp->width, b->hp->width * sizeof(float));
}

static void activate(const batch *b, size_t t) {
    size_t size = b->hp->expert_width;
    bool is_fused = batch_has(b, GGUF_ROLE_FFN_GATE_UP_EXPERTS);
    const float *gate = is_fused
                            ? batch_finished_row(b, GGUF_ROLE_FFN_GATE_UP_EXPERTS, b->work->experts.gate, t)
                            : batch_finished_row(b, GGUF_ROLE_FFN_GATE_EXPERTS, b->work->experts.gate, t);
    const float *up =
        is_fused ? gate + size : batch_finished_row(b, GGUF_ROLE_FFN_UP_EXPERTS, b->work->experts.up, t);
    batch_activate(b, gate, up, b->work->experts.hidden + t * size, size);
}

static void scatter(const batch *b, size_t t) {
    const float *out = batch_finished_row(b, GGUF_ROLE_FFN_DOWN_EXPERTS, b->work->experts.rows, t);
    float weight = b->work->experts.choices[((const routed *)b)->chosen[t]].weight;
    float *sum = batch_row(b, b->work->experts.sum, token_of(b, t));
    for (size_t i = 0; i < b->hp->width; i++) sum[i] += weight * out[i];
}

static void multiply_gate_and_up(routed *r) {
    const run_work *work = r->batch.work;
    batch_multiply(&r->batch, gather, work->experts.rows,
                   INTO({ GGUF_ROLE_FFN_GATE_EXPERTS, work->experts.gate },
                        { GGUF_ROLE_FFN_UP_EXPERTS, work->experts.up },
                        { GGUF_ROLE_FFN_GATE_UP_EXPERTS, work->experts.gate }));
}

void run_expert_inputs(run_work *work, const run_weights *expert, const float *inputs, const uint32_t *rows,
                       size_t count) {
    routed r = { { work, &work->model->hp, .weights = expert, .tokens = count }, inputs, rows, 1 };
    multiply_gate_and_up(&r);
    batch_for_each_token(&r.batch, activate);
}

void batch_experts(batch *b) {
    const run_work *work = b->work;
    batch_multiply(b, batch_has(b, GGUF_ROLE_EXPERTS_NORM) ? normalize_apart : NULL, work->normed,
                   INTO({ GGUF_ROLE_FFN_ROUTER, work->experts.scores },
                        { GGUF_ROLE_FFN_ROUTER_SHARED, work->experts.shares }));
    batch_show(b, (run_sighting){ .input = GGUF_INPUT_ROUTER, work->normed });
    batch_for_each_token(b, choose);
    uint32_t ends[GGUF_MAX_EXPERTS];
    sort_choices(b, ends);

    run_weights weights = { 0 };
    routed r = { *b, work->experts.inputs, .choices_a_row = b->hp->experts_used };
    r.batch.weights = &weights;
    for (uint32_t expert = 0, start = 0; expert < b->hp->experts; start = ends[expert++]) {
        if (!(r.batch.tokens = ends[expert] - start)) continue;
        r.chosen = work->experts.chosen + start;
        run_expert_weights(b->hp, b->weights, expert, &weights);
        multiply_gate_and_up(&r);
        batch_show(&r.batch,
                   (run_sighting){ .input = GGUF_INPUT_EXPERT, work->experts.rows, .expert = expert });
        batch_multiply(&r.batch, activate, work->experts.hidden,
                       INTO({ GGUF_ROLE_FFN_DOWN_EXPERTS, work->experts.rows }));
        batch_show(&r.batch, (run_sighting){
                                 .input = GGUF_INPUT_EXPERT_HIDDEN, work->experts.hidden, .expert = expert });
        batch_for_each_token(&r.batch, scatter);
    }
}
