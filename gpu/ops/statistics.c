/* What calibration does before and after the products: the tokens' weights, the spread of a matrix's columns,
 * the passes over a Hessian that is being factored, and folding. */
#include "gpu/ops/table.h"

GGUF_EMBED_TEXT(gpu_statistics_source, "gpu/ops/statistics.cl");
static const gpu_module module = { "statistics", { gpu_statistics_source } };

enum { SPREAD_FLOATS = 1 << 24 }; /* That are decoded at once. */

static void weigh(quant_device *d, quant_buffer weights, quant_buffer roots, quant_buffer x, float epsilon) {
    GPU_LAUNCH(d, &module, "weigh_rows", gpu_groups(weights.rows), gpu_rows(weights), gpu_rows(roots),
               gpu_rows(x), gpu_float(epsilon));
}

static void add_spread(quant_device *d, quant_buffer out, const quant_weights *w) {
    size_t rows = GGUF_MIN(w->rows, gguf_div_up(SPREAD_FLOATS, w->columns));
    quant_buffer band = gpu_temporary(d, rows, w->columns);
    for (size_t first = 0; first < w->rows; first += rows) {
        quant_weights part = quant_weights_rows(*w, first, GGUF_MIN(rows, w->rows - first));
        quant_buffer values = quant_buffer_rows(band, 0, part.rows);
        d->decode(d, values, &part);
        d->norm(d, values, values, &(quant_norm){ w->columns, .epsilon = 1e-35f });
        d->add_squares(d, out, values);
    }
    d->release(d, band.memory);
}

static void spread(quant_device *d, quant_buffer out, const quant_weights *matrices, size_t count) {
    d->clear(d, out);
    for (size_t i = 0; i < count; i++) add_spread(d, out, &matrices[i]);
}

static void reorder(quant_device *d, quant_buffer out, quant_buffer h, quant_buffer order,
                    quant_buffer roots) {
    GPU_LAUNCH(d, &module, "permute_below", gpu_groups(out.rows), gpu_rows(out), gpu_rows(h), gpu_rows(order),
               gpu_rows(roots));
    GPU_LAUNCH(d, &module, "mirror_above", gpu_groups(out.rows), gpu_rows(out));
}

static void scale_factor(quant_device *d, quant_buffer u, quant_buffer scales) {
    GPU_LAUNCH(d, &module, "scale_factor_rows", gpu_groups(u.rows), gpu_rows(u), gpu_rows(scales));
}

static void fold(quant_device *d, quant_buffer x, quant_buffer scales, quant_buffer divisors) {
    GPU_LAUNCH(d, &module, "fold_rows", gpu_each_value(x), gpu_rows(x), gpu_rows(scales), gpu_rows(divisors));
}

void gpu_add_statistics(quant_device *table) {
    table->weigh = weigh;
    table->spread = spread;
    table->reorder = reorder;
    table->scale_factor = scale_factor;
    table->fold = fold;
}
