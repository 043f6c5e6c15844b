/* The short causal convolution of recurrent blocks, and its gradient. */
#include <math.h>

#include "gpu/ops/table.h"

GGUF_EMBED_TEXT(gpu_convolution_source, "gpu/ops/convolution.cl");
static const gpu_module module = { "convolution", { gpu_convolution_source } };

static const float LENGTH_EPSILON = 1e-6f;
static const quant_buffer absent;

static void launch(quant_device *d, quant_buffer out, quant_buffer d_out, quant_buffer x, quant_buffer state,
                   const quant_convolution *c) {
    GPU_LAUNCH(d, &module, "convolve_rows", gpu_each_value(out), gpu_rows(out), gpu_rows(d_out), gpu_rows(x),
               gpu_rows(state), gpu_rows(c->weights), gpu_rows(c->bias), gpu_size(c->is_linear));
}

static quant_buffer queries_and_keys(quant_buffer x, const quant_convolution *c) {
    return quant_buffer_columns(x, 0, 2 * c->key_heads * c->head_size);
}

static quant_norm head_norm(const quant_convolution *c) {
    return (quant_norm){ .size = c->head_size, .epsilon = LENGTH_EPSILON / (float)c->head_size };
}

/* From an RMS of 1 to their lengths. */
static void scale_heads(quant_device *d, quant_buffer x, const quant_convolution *c) {
    size_t columns = c->key_heads * c->head_size;
    d->scale(d, quant_buffer_columns(x, 0, columns), 1 / (float)c->head_size);
    d->scale(d, quant_buffer_columns(x, columns, columns), 1 / sqrtf((float)c->head_size));
}

static void convolve(quant_device *d, quant_buffer out, quant_buffer x, quant_buffer state,
                     const quant_convolution *c) {
    launch(d, out, absent, x, state, c);
    GPU_LAUNCH(d, &module, "keep_last_rows", gpu_each(x.columns), gpu_rows(state), gpu_rows(x));
    if (!c->key_heads) return;
    quant_norm norm = head_norm(c);
    d->norm(d, queries_and_keys(out, c), queries_and_keys(out, c), &norm);
    scale_heads(d, out, c);
}

static void convolve_backward(quant_device *d, quant_buffer d_x, quant_buffer x, const quant_convolution *c,
                              quant_buffer scratch) {
    quant_buffer d_sums = gpu_temporary(d, x.rows, x.columns);
    (void)scratch;
    if (c->key_heads) {
        quant_buffer unscaled = queries_and_keys(d_sums, c);
        quant_norm norm = head_norm(c);
        launch(d, unscaled, absent, x, absent, c);
        d->norm_backward(d, queries_and_keys(d_x, c), unscaled, &norm);
        scale_heads(d, d_x, c);
    }
    launch(d, d_sums, d_x, x, absent, c);
    GPU_LAUNCH(d, &module, "convolve_rows_backward", gpu_each_value(d_x), gpu_rows(d_x), gpu_rows(d_sums),
               gpu_rows(c->weights));
    d->release(d, d_sums.memory);
}

void gpu_add_convolution(quant_device *table) {
    table->convolve = convolve;
    table->convolve_backward = convolve_backward;
}
