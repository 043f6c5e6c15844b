/* Statistics. Of a symmetric matrix only the upper triangle counts. */
#include "gpu/ops/bands.h"
#include "gpu/ops/table.h"

GGUF_EMBED_TEXT(gpu_symmetric_source, "gpu/ops/symmetric.cl");
static const gpu_module module = { "symmetric", { gpu_symmetric_source } };

enum { SQUARED_COLUMNS = 16, PIVOT_ROWS = 64, SOLVED_COLUMNS = 32 };

/* With more stairs less is computed below the diagonal, but small products leave a GPU idle. */
enum { MOST_STAIRS = 8, LEAST_STAIR_ROWS = 4 * GPU_TILE };

static void add_squares(quant_device *d, quant_buffer sums, quant_buffer x) {
    GPU_LAUNCH(d, &module, "add_column_squares", gpu_groups(gguf_div_up(x.columns, SQUARED_COLUMNS)),
               gpu_rows(sums), gpu_rows(x));
}

static quant_buffer columns_from(quant_buffer x, size_t first) {
    return quant_buffer_columns(x, first, x.columns - first);
}

/* Some rows of `h`, from the first one's diagonal element on. */
static quant_buffer stair_of(quant_buffer h, size_t first, size_t count) {
    return columns_from(quant_buffer_rows(h, first, count), first);
}

/* h += factor x^T x, in stairs that cover the upper triangle. `h` may be only the first rows of a square. */
static void add_upper(quant_device *d, quant_buffer h, quant_buffer x, float factor, bool is_rough) {
    size_t height = GGUF_MAX(gguf_round_up(gguf_div_up(h.columns, MOST_STAIRS), GPU_TILE), LEAST_STAIR_ROWS);
    for (size_t first = 0; first < h.rows; first += height) {
        size_t count = GGUF_MIN(height, h.rows - first);
        gpu_multiply(d, &(gpu_product){ .out = { stair_of(h, first, count) },
                                        .a = { quant_buffer_columns(x, first, count), .is_transposed = true },
                                        .b = { columns_from(x, first) },
                                        .factor = factor,
                                        .adds = true,
                                        .is_rough = is_rough });
    }
}

static void add_gram(quant_device *d, quant_buffer h, quant_buffer x, quant_buffer scales) {
    bool is_rough = gpu_precision(d) >= QUANT_CLOSE;
    if (!x.rows) return;
    if (!scales.memory) {
        add_upper(d, h, x, 1, is_rough);
        return;
    }
    quant_buffer scaled = gpu_temporary(d, gpu_band_rows(x.rows, x.columns), x.columns);
    for (size_t first = 0; scaled.memory && first < x.rows; first += scaled.rows) {
        scaled.rows = GGUF_MIN(scaled.rows, x.rows - first);
        GPU_LAUNCH(d, &module, "scale_each_row", gpu_each_value(scaled), gpu_rows(scaled),
                   gpu_rows(quant_buffer_rows(x, first, scaled.rows)),
                   gpu_bytes(scales.memory, (scales.offset + first) * sizeof(float)));
        add_upper(d, h, scaled, 1, is_rough);
    }
    d->release(d, scaled.memory);
}

/* `h` may be only the first rows of a square. Halving them leaves nearly all the work to deep products. */
static void cholesky(quant_device *d, quant_buffer h, float least) {
    if (h.rows <= PIVOT_ROWS) {
        quant_buffer corner = quant_buffer_columns(h, 0, h.rows), rest = columns_from(h, h.rows);
        GPU_LAUNCH(d, &module, "factor_corner", gpu_groups(1), gpu_rows(corner), gpu_float(least));
        GPU_LAUNCH(d, &module, "solve_columns", gpu_groups(gguf_div_up(rest.columns, SOLVED_COLUMNS)),
                   gpu_rows(rest), gpu_rows(corner));
        return;
    }
    size_t half = gguf_round_up(h.rows / 2, PIVOT_ROWS);
    quant_buffer top = quant_buffer_rows(h, 0, half), bottom = stair_of(h, half, h.rows - half);
    cholesky(d, top, least);
    add_upper(d, bottom, columns_from(top, half), -1, false);
    cholesky(d, bottom, least);
}

void gpu_add_symmetric(quant_device *table) {
    table->add_squares = add_squares;
    table->add_gram = add_gram;
    table->cholesky = cholesky;
}
