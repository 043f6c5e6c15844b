/* The products of a fit's inputs with its targets, and its solution from a factor. */
#include "gpu/ops/bands.h"
#include "gpu/ops/table.h"

GGUF_EMBED_TEXT(gpu_least_squares_source, "gpu/ops/least_squares.cl");
static const gpu_module module = { "least_squares", { gpu_least_squares_source } };

enum { CORNER = 64 };

static void add_product(quant_device *d, quant_buffer out, quant_buffer x, quant_buffer y) {
    if (!x.rows) return;
    gpu_multiply(d, &(gpu_product){ .out = { out },
                                    .a = { x, .is_transposed = true },
                                    .b = { y },
                                    .factor = 1,
                                    .adds = true,
                                    .is_rough = gpu_precision(d) >= QUANT_CLOSE });
}

/* x becomes x F^-1, or going back, x F^-T. Halving F leaves nearly all the work to deep products. */
static void substitute(quant_device *d, quant_buffer x, quant_buffer feed, bool goes_back) {
    if (x.columns <= CORNER) {
        if (goes_back)
            GPU_LAUNCH(d, &module, "substitute_back", gpu_each(x.rows), gpu_rows(x), gpu_rows(feed));
        else
            GPU_LAUNCH(d, &module, "substitute_forward", gpu_each(x.rows), gpu_rows(x), gpu_rows(feed));
        return;
    }
    size_t half = gguf_round_up(x.columns / 2, CORNER), rest = x.columns - half;
    quant_buffer top = quant_buffer_rows(feed, 0, half),
                 halves[] = { quant_buffer_columns(x, 0, half), quant_buffer_columns(x, half, rest) },
                 corners[] = { quant_buffer_columns(top, 0, half),
                               quant_buffer_columns(quant_buffer_rows(feed, half, rest), half, rest) };
    substitute(d, halves[goes_back], corners[goes_back], goes_back);
    gpu_multiply(d,
                 &(gpu_product){ .out = { halves[!goes_back] },
                                 .a = { halves[goes_back] },
                                 .b = { quant_buffer_columns(top, half, rest), .is_transposed = goes_back },
                                 .factor = -1,
                                 .adds = true });
    substitute(d, halves[!goes_back], corners[!goes_back], goes_back);
}

static void solve(quant_device *d, quant_buffer x, quant_buffer feed, quant_buffer weight,
                  quant_buffer order) {
    if (!x.rows) return;
    quant_buffer band = gpu_temporary(d, gpu_band_rows(x.rows, x.columns), x.columns);
    for (size_t first = 0; band.memory && first < x.rows; first += band.rows) {
        band.rows = GGUF_MIN(band.rows, x.rows - first);
        quant_buffer own = quant_buffer_rows(x, first, band.rows);
        GPU_LAUNCH(d, &module, "columns_to_positions", gpu_each_value(band), gpu_rows(band), gpu_rows(own),
                   gpu_rows(order));
        substitute(d, band, feed, false);
        GPU_LAUNCH(d, &module, "divide_columns", gpu_each_value(band), gpu_rows(band), gpu_rows(weight));
        substitute(d, band, feed, true);
        GPU_LAUNCH(d, &module, "positions_to_columns", gpu_each_value(band), gpu_rows(own), gpu_rows(band),
                   gpu_rows(order));
    }
    d->release(d, band.memory);
}

void gpu_add_least_squares(quant_device *table) {
    table->add_product = add_product;
    table->solve = solve;
}
