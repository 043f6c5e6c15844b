#include "run/model/rope.h"

#include <math.h>

#define TAU 6.283185307179586

/* The pair that turns so many times within the original context. */
static double pair_turning(const gguf_rope *rope, double turns) {
    return rope->size * log(rope->original_context / (TAU * turns)) / (2 * log((double)rope->base));
}

/* YaRN leaves the fast pairs alone, slows the slow ones by the whole factor, and blends those between. */
static double slowing_of(const gguf_rope *rope, size_t pair) {
    if (!rope->is_yarn) return rope->factor;
    double first = fmax(floor(pair_turning(rope, 32)), 0),
           last = fmin(ceil(pair_turning(rope, 1)), rope->size - 1);
    double slowed = fmin(fmax(((double)pair - first) / fmax(last - first, 0.001), 0), 1);
    return 1 / (1 - slowed + slowed / rope->factor);
}

/* LongRoPE has one set for sequences that may outgrow the original context, and one for the rest. */
static const float *divisors_of(const run_work *work) {
    const quant_matrix *outer = work->model->outer.weight;
    bool is_long = work->context > work->model->hp.rope[GGUF_ROPE_GLOBAL].original_context;
    return outer[GGUF_ROLE_ROPE_FREQS].data
               ? outer[GGUF_ROLE_ROPE_FREQS].data
               : outer[is_long ? GGUF_ROLE_ROPE_LONG : GGUF_ROLE_ROPE_SHORT].data;
}

static void set_frequencies(run_work *work) {
    for (size_t kind = 0; kind < GGUF_ROPE_KINDS; kind++) {
        const gguf_rope *rope = &work->model->hp.rope[kind];
        const float *divisors = kind == GGUF_ROPE_GLOBAL ? divisors_of(work) : NULL;
        for (size_t i = 0; i < rope->size / 2; i++)
            work->rope.frequencies[kind][i] = (float)(pow(rope->base, -2.0 * (double)i / rope->size) /
                                                      slowing_of(rope, i) / (divisors ? divisors[i] : 1));
    }
    for (size_t t = 0; t < work->batch; t++) work->rope.positions[t] = SIZE_MAX;
    work->rope.has_frequencies = true;
}

static void set_row(const run_work *work, size_t token, size_t position) {
    for (size_t kind = 0; kind < GGUF_ROPE_KINDS; kind++) {
        const gguf_rope *rope = &work->model->hp.rope[kind];
        float *turn = work->rope.turns[kind] + token * rope->size;
        for (size_t i = 0; i < rope->size / 2; i++) {
            double angle = (double)position * work->rope.frequencies[kind][i];
            *turn++ = (float)(rope->magnitude * cos(angle));
            *turn++ = (float)(rope->magnitude * sin(angle));
        }
    }
}

enum { ROWS_A_TASK = 16 };

typedef struct {
    const run_work *work;
    size_t end;
} stale_rows;

static void set_stale_rows(void *context, size_t task, unsigned worker) {
    const stale_rows *stale = context;
    const run_work *work = stale->work;
    (void)worker;
    for (size_t t = task * ROWS_A_TASK; t < GGUF_MIN((task + 1) * ROWS_A_TASK, stale->end); t++)
        set_row(work, t, work->rope.positions[t]);
}

void run_set_turns(run_work *work, const run_span *spans, size_t count) {
    if (!work->rope.has_frequencies) set_frequencies(work);
    stale_rows stale = { work };
    size_t t = 0;
    for (const run_span *span = spans; span < spans + count; span++) {
        for (size_t position = span->first_position; position < span->first_position + span->tokens;
             position++, t++) {
            if (work->rope.positions[t] != position) stale.end = t + 1;
            work->rope.positions[t] = position;
        }
    }
    if (stale.end)
        gguf_pool_run(work->multiplier.pool, gguf_div_up(stale.end, ROWS_A_TASK), set_stale_rows, &stale);
}

/* Inlined with a constant `step`, from one pair to the next. */
static inline void rotate(float *restrict xs, float *restrict ys, size_t step, const float *turns,
                          size_t pairs, float direction) {
    for (size_t i = 0; i < pairs; i++) {
        float x = xs[i * step], y = ys[i * step], cosine = turns[2 * i], sine = direction * turns[2 * i + 1];
        xs[i * step] = x * cosine - y * sine;
        ys[i * step] = x * sine + y * cosine;
    }
}

void run_rotate(const run_work *work, const gguf_layer *layer, size_t token, float direction, float *row,
                size_t heads) {
    const gguf_hparams *hp = &work->model->hp;
    if (layer->rope == GGUF_ROPE_NONE) return;
    size_t pairs = hp->rope[layer->rope].size / 2;
    const float *turns = work->rope.turns[layer->rope] + token * 2 * pairs;
    for (size_t head = 0; head < heads; head++, row += layer->head_size)
        if (hp->arch->positions == GGUF_POSITIONS_ROPE_PAIRS)
            rotate(row, row + 1, 2, turns, pairs, direction);
        else
            rotate(row, row + pairs, 1, turns, pairs, direction);
}
