#include <math.h>

#include "gpu/trials/lists.h"

enum { HEADS = 3 };

/* A row is HEADS runs of an even size. */
static size_t tokens_of(const trial *t) { return (size_t[]){ 3, 1, 37 }[t->variant]; }
static size_t size_of(const trial *t) { return (size_t[]){ 6, 700, 34 }[t->variant]; }

static quant_buffer rows_of(trial *t, float deviation) {
    return trial_rows(t, tokens_of(t), HEADS * size_of(t), deviation);
}

static quant_buffer with_nan(trial *t) {
    size_t rows = tokens_of(t), columns = size_of(t);
    float *x = trial_floats(t, rows * columns, 3);
    x[columns - 1] = NAN;
    return trial_copy(t, x, rows, columns);
}

static void try_arithmetic(trial *t) {
    quant_device *d = t->device;
    quant_buffer x = rows_of(t, 1), y = rows_of(t, 1), bias = x, damaged = with_nan(t);
    bias.stride = 0;
    d->clear(d, rows_of(t, 1));
    d->copy(d, rows_of(t, 1), x);
    d->scale(d, y, 0.3f);
    d->add(d, y, x, -1.7f);
    d->add(d, y, bias, 1);
    d->clamp(d, rows_of(t, 1), x, -0.5f, 1);
    d->clamp(d, damaged, damaged, -1, INFINITY);
}

static void try_moves(trial *t) {
    quant_device *d = t->device;
    size_t tokens = tokens_of(t), size = size_of(t);
    d->zip(d, trial_rows(t, tokens, 2 * (HEADS * size), 1), rows_of(t, 1), rows_of(t, 1), size);
    d->unzip(d, rows_of(t, 1), rows_of(t, 1), trial_rows(t, tokens, 2 * (HEADS * size), 1), size);
    d->interleave(d, rows_of(t, 1), rows_of(t, 1), size);
}

static void try_sums(trial *t) {
    quant_device *d = t->device;
    quant_buffer x = rows_of(t, 1), y = rows_of(t, 1), column = trial_rows(t, x.rows, 1, 30);
    d->add_dot(d, column, x, y);
    d->center(d, x, x);
    d->soft_cap(d, y, 1.5f);
    d->soft_cap(d, with_nan(t), 2);
}

static void try_norms(trial *t) {
    quant_device *d = t->device;
    quant_norm norms[] = { { size_of(t), trial_rows(t, 1, size_of(t), 1), 1e-2f }, { HEADS * size_of(t) } };
    for (const quant_norm *norm = norms; norm < norms + GGUF_COUNT_OF(norms); norm++) {
        quant_buffer x = rows_of(t, 2);
        d->norm_backward(d, rows_of(t, 1), x, norm);
        d->norm(d, x, x, norm);
    }
}

static void try_rope(trial *t) {
    for (size_t form = 0; form < 4; form++) {
        quant_rope rope = { trial_rows(t, tokens_of(t), size_of(t) - form / 2 * 2, 1), size_of(t), form % 2,
                            form / 2 };
        quant_buffer x = rows_of(t, 1);
        size_t plain =
            rope.head_size - rope.table.columns; /* Latent attention rotates the end of each head. */
        t->device->rope(t->device, quant_buffer_columns(x, plain, x.columns - plain), &rope);
    }
}

static void try_activation(trial *t, quant_activation kind, size_t gate_columns) {
    quant_device *d = t->device;
    quant_buffer none = { 0 }, up = rows_of(t, 5), d_out = rows_of(t, 1);
    quant_buffer gate = gate_columns ? trial_rows(t, up.rows, gate_columns, 5) : none;
    d->activate_backward(d, gate_columns ? trial_rows(t, up.rows, gate_columns, 5) : none, d_out, d_out, gate,
                         up, kind);
    d->activate(d, up, gate, up, kind);
}

static void try_activations(trial *t) {
    for (quant_activation kind = 0; kind <= QUANT_SIGMOID_GATE; kind++)
        try_activation(t, kind, quant_has_gate(kind) ? HEADS * size_of(t) : 0);
    try_activation(t, QUANT_SIGMOID_GATE, 1);
}

const gpu_trial gpu_row_trials[] = {
    { "arithmetic on rows", try_arithmetic, 0, 2 },
    { "moves within rows", try_moves, 0, 2 },
    { "sums of rows", try_sums, 2e-5f, 2 },
    { "norms", try_norms, 2e-5f, 2 },
    { "RoPE", try_rope, 1e-6f, 2 },
    { "activations", try_activations, 1e-4f, 2 },
    { NULL },
};
