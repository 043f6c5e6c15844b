#include <math.h>
#include <string.h>

#include "gpu/trials/lists.h"
#include "quant/encode/encode.h"

static quant_buffer positive(trial *t, size_t rows, size_t columns) {
    float *values = trial_floats(t, rows * columns, 1);
    for (size_t i = 0; i < rows * columns; i++) values[i] = expf(values[i]);
    return trial_copy(t, values, rows, columns);
}

static void try_weigh(trial *t) {
    size_t tokens = 3 + 67 * t->variant;
    quant_buffer weights = positive(t, tokens, 1), roots = trial_rows(t, tokens, 1, 1);
    t->device->weigh(t->device, weights, roots, trial_rows(t, tokens, 20 + 555 * t->variant, 0.1f), 1e-3f);
}

/* The first row of each matrix is zero. */
static void try_spread(trial *t) {
    size_t columns = 32 + 288 * t->variant;
    quant_weights matrices[2];
    for (size_t i = 0; i < GGUF_COUNT_OF(matrices); i++) {
        size_t rows = 3 + i + 70 * t->variant, bytes = gguf_dtype_bytes(GGUF_BF16, rows * columns);
        float *values = memset(trial_floats(t, rows * columns, 0.02f), 0, columns * sizeof *values);
        void *stored = trial_alloc(t, bytes, 1);
        quant_encode(GGUF_BF16, values, rows, columns, NULL, stored);
        matrices[i] = (quant_weights){ GGUF_BF16, trial_attach(t, stored, bytes), rows, columns };
    }
    t->device->spread(t->device, trial_rows(t, 1, columns, 1), matrices, GGUF_COUNT_OF(matrices));
}

/* Into another matrix, and in place. */
static void try_reorder(trial *t) {
    size_t size = 32 + 256 * t->variant;
    uint32_t *columns = trial_alloc(t, size, sizeof *columns);
    for (size_t p = 0; p < size; p++) columns[p] = (uint32_t)((p * 13 + 5) % size);
    quant_buffer order = quant_buffer_of(trial_attach(t, columns, size * sizeof *columns), 1, size);
    quant_buffer h = trial_packed(t, size, size, 1), roots = positive(t, 1, size);
    t->device->reorder(t->device, trial_packed(t, size, size, 1), h, order, roots);
    t->device->reorder(t->device, h, h, order, roots);
}

static void try_scale_factor(trial *t) {
    size_t size = 5 + 300 * t->variant;
    quant_buffer u = positive(t, size, size);
    t->device->scale_factor(t->device, u, positive(t, 1, size));
}

static void try_fold(trial *t) {
    size_t rows = 3 + 40 * t->variant, columns = 20 + 300 * t->variant;
    quant_buffer x = trial_rows(t, rows, columns, 1), scales = positive(t, 1, columns),
                 divisors = positive(t, rows, 1);
    t->device->fold(t->device, x, scales, divisors);
    t->device->fold(t->device, x, scales, (quant_buffer){ 0 });
    t->device->fold(t->device, x, (quant_buffer){ 0 }, divisors);
}

const gpu_trial gpu_statistics_trials[] = {
    { "weigh", try_weigh, 1e-5f, 1 },     { "spread", try_spread, 1e-5f, 1 },
    { "reorder", try_reorder, 1e-5f, 1 }, { "scale_factor", try_scale_factor, 1e-5f, 1 },
    { "fold", try_fold, 1e-5f, 1 },       { NULL }
};
