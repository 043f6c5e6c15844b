#include <math.h>

#include "gpu/trials/lists.h"

enum { ROWS = 5 };

static size_t vocabulary_of(const trial *t) { return (size_t[]){ 300, 1, 7, 5003, 262147 }[t->variant]; }

/* Results mix numbers of very different sizes, so their buffers are compared a field at a time. */
static quant_buffer uncompared(trial *t, const void *host, size_t columns) {
    size_t bytes = ROWS * columns * sizeof(float);
    return quant_buffer_of(trial_attach(t, host ? host : trial_alloc(t, bytes, 1), bytes), ROWS, columns);
}

/* The trials' CPU has one thread. */
static quant_buffer scratch_for(trial *t, size_t vocabulary) {
    return quant_buffer_rows(uncompared(t, NULL, vocabulary), 0, 1);
}

static quant_predictions predict(trial *t, const float *logits, size_t vocabulary) {
    quant_predictions x = { uncompared(t, logits, vocabulary), uncompared(t, NULL, QUANT_SOFTMAX_COLUMNS) };
    uint32_t *targets = trial_alloc(t, ROWS, sizeof *targets);
    for (size_t i = 0; i < ROWS; i++) targets[i] = (uint32_t)((vocabulary - 1) * i / (ROWS - 1));
    t->device->softmax(t->device, &x, uncompared(t, targets, 1), scratch_for(t, vocabulary));
    return x;
}

static void try_softmax(trial *t) {
    size_t count = vocabulary_of(t);
    float *logits = trial_floats(t, ROWS * count, 4);
    logits[count - 1] = logits[count / 2] = logits[count / 3] = 30; /* The first of them is the top. */
    logits[2 * count - 1] = NAN;
    logits[2 * count + count / 2] = -INFINITY;
    quant_softmax found[ROWS] = { 0 };
    t->device->read(t->device, found, predict(t, logits, count).softmaxes);
    for (const quant_softmax *s = found; s < found + ROWS; s++) {
        trial_keep(t, (float[]){ s->largest, s->log_total, s->loss, s->top_loss }, 4);
        trial_keep(t, &s->total, 1);
        trial_keep(t, (float[]){ (float)(s->top >> 9), (float)(s->top & 511), (float)s->is_finite }, 3);
    }
}

static void try_divergence(trial *t) {
    size_t count = vocabulary_of(t);
    float *logits = trial_floats(t, ROWS * count, 3), *others = trial_floats(t, ROWS * count, 1);
    for (size_t i = 0; i < ROWS * count; i++) others[i] += logits[i];
    quant_predictions x = predict(t, others, count), reference = predict(t, logits, count);
    t->device->divergence(t->device, trial_rows(t, ROWS, 1, 0), &x, &reference, scratch_for(t, count));
}

static void try_comparison(trial *t) {
    size_t width = (size_t[]){ 70, 1, 257, QUANT_MOST_COMPARED }[t->variant];
    float *a = trial_floats(t, ROWS * width, 1), *b = trial_floats(t, ROWS * width, 0.1f);
    for (size_t i = 0; i < ROWS * width; i++) b[i] += a[i];
    for (size_t i = 0; i < width; i++) a[i] = 0, b[width + i] *= 1e30f;
    a[3 * width - 1] = INFINITY;
    b[3 * width] = NAN;
    quant_buffer out = uncompared(t, NULL, QUANT_COMPARISON_COLUMNS);
    t->device->compare(t->device, out, uncompared(t, a, width), uncompared(t, b, width));
    quant_comparison found[ROWS] = { 0 };
    t->device->read(t->device, found, out);
    for (const quant_comparison *c = found; c < found + ROWS; c++) {
        trial_keep(t, (float[]){ c->aa, c->bb, c->ab }, 3);
        trial_keep(t, &c->dd, 1);
        for (int side = 0; side < 2; side++)
            trial_keep(t,
                       (float[]){ log2f(c->units[side]), c->peaks[side] / c->units[side],
                                  (float)c->is_broken[side] },
                       3);
    }
}

static void try_seeds(trial *t) {
    quant_seeding how = { UINT64_MAX - 2, 0.5f, t->variant % 2 ? 0 : 30 };
    quant_buffer logits = trial_rows(t, ROWS, vocabulary_of(t), 2);
    t->device->seed_logits(t->device, trial_rows(t, ROWS, 1, 0), logits, &how);
}

const gpu_trial gpu_score_trials[] = {
    { "seed_logits", try_seeds, 1e-4f, 3 },
    { "softmax", try_softmax, 1e-5f, 4 },
    { "divergence", try_divergence, 1e-4f, 4 },
    { "compare", try_comparison, 1e-5f, 3 },
    { NULL },
};
