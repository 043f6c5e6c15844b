/* Sums of squares, Gram matrices, Cholesky's factorization, and least squares. */
#include <math.h>
#include <string.h>

#include "gpu/ops/bands.h"
#include "gpu/trials/lists.h"

static void add_squares(trial *t) {
    size_t rows = t->variant ? 1001 : 18, columns = t->variant ? 275 : 5;
    t->device->add_squares(t->device, trial_rows(t, 1, columns, 1), trial_rows(t, rows, columns, 1));
}

/* Below the diagonal it has NaN, which must not spread. */
static quant_buffer attach_upper(trial *t, float *h, size_t size) {
    for (size_t i = 0; i < size; i++)
        for (size_t j = 0; j < i; j++) h[i * size + j] = NAN;
    return quant_buffer_of(trial_attach(t, h, size * size * sizeof *h), size, size);
}

static void keep_upper(trial *t, quant_buffer h) {
    float *values = trial_alloc(t, h.rows * h.columns, sizeof *values);
    t->device->read(t->device, values, h);
    if (!t->device->finish(t->device, &(gguf_error){ 0 })) return;
    for (size_t i = 0; i < h.rows; i++) memset(values + i * h.columns, 0, i * sizeof *values);
    trial_keep(t, values, h.rows * h.columns);
}

static void add_gram(trial *t) {
    size_t rows = t->variant ? 37 : 3, size = t->variant ? 531 : 5;
    quant_buffer h = attach_upper(t, trial_floats(t, size * size, 1), size);
    t->device->add_gram(t->device, h, trial_packed(t, rows, size, 1), (quant_buffer){ 0 });
    quant_buffer x = trial_packed(t, rows, size, 1);
    t->device->add_gram(t->device, h, x, trial_packed(t, rows, 1, 1));
    keep_upper(t, h);
}

/* More rows than one band holds. All but a few at each end are zeros. */
static void add_gram_of_many(trial *t) {
    if (!t->variant) return;
    size_t size = 32, rows = GPU_BAND_FLOATS / size + 3, end = 5 * size;
    float *x = trial_alloc(t, rows * size, sizeof *x);
    for (size_t i = 0; i < end; i++) x[i] = trial_normal(t), x[rows * size - 1 - i] = trial_normal(t);
    quant_buffer h = attach_upper(t, trial_floats(t, size * size, 1), size);
    quant_buffer inputs = quant_buffer_of(trial_attach(t, x, rows * size * sizeof *x), rows, size);
    t->device->add_gram(t->device, h, inputs, trial_packed(t, rows, 1, 1));
    keep_upper(t, h);
}

/* The eigenvalues lie between about 1 and 5, but for one pivot that must be raised. */
static void cholesky(trial *t) {
    static const size_t sizes[] = { 67, 1, 64, 128, 1100 };
    size_t size = sizes[t->variant], raised = size / 3;
    float *values = trial_floats(t, size * size, 1 / sqrtf((float)size));
    for (size_t i = 0; i < size; i++) {
        values[i * size + i] = 3;
        values[i * size + raised] *= 0.1f, values[raised * size + i] *= 0.1f;
    }
    quant_buffer h = attach_upper(t, values, size);
    t->device->cholesky(t->device, h, 0.25f);
    keep_upper(t, h);
}

static void add_product(trial *t) {
    size_t tokens = t->variant ? 37 : 3, rows = t->variant ? 275 : 5, columns = t->variant ? 321 : 7;
    quant_buffer out = trial_rows(t, rows, columns, 1), x = trial_rows(t, tokens, rows, 1);
    t->device->add_product(t->device, out, x, trial_rows(t, tokens, columns, 1));
}

static void solve(trial *t) {
    size_t rows = t->variant ? 301 : 3, size = t->variant ? 288 : 96;
    uint32_t *order = trial_alloc(t, size, sizeof *order);
    float *weight = trial_alloc(t, size, sizeof *weight);
    for (size_t p = 0; p < size; p++) order[p] = (uint32_t)(p * 7 % size), weight[p] = 1 + (float)(p % 5);
    quant_buffer feed = attach_upper(t, trial_floats(t, size * size, 0.5f / sqrtf((float)size)), size);
    quant_buffer weights = quant_buffer_of(trial_attach(t, weight, size * sizeof *weight), 1, size);
    quant_buffer positions = quant_buffer_of(trial_attach(t, order, size * sizeof *order), 1, size);
    t->device->solve(t->device, trial_rows(t, rows, size, 1), feed, weights, positions);
}

const gpu_trial gpu_symmetric_trials[] = {
    { "add_squares", add_squares, 1e-5f, 1 },
    { "add_gram", add_gram, 1e-5f, 1, QUANT_EXACT },
    { "add_gram roughly", add_gram, 1e-2f, 1, QUANT_ROUGH },
    { "add_gram of many rows", add_gram_of_many, 1e-5f, 1, QUANT_EXACT },
    { "cholesky", cholesky, 2e-5f, 4, QUANT_ROUGH }, /* Even then it is in F32. */
    { "add_product", add_product, 1e-5f, 1, QUANT_EXACT },
    { "add_product roughly", add_product, 1e-2f, 1, QUANT_ROUGH },
    { "solve", solve, 2e-5f, 1, QUANT_ROUGH },
    { 0 },
};
