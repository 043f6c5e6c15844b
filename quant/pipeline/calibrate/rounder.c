#include "quant/pipeline/calibrate/rounder.h"

#include "libgguf/support/memory.h"
#include "quant/encode/encode.h"
#include "quant/encode/feedback_round.h"

void folded_rows(const folded *tensor, size_t first, size_t rows, float *out) {
    size_t columns = tensor->matrix.columns;
    quant_decode(tensor->matrix.dtype,
                 (const char *)tensor->matrix.data + first * gguf_dtype_bytes(tensor->matrix.dtype, columns),
                 out, rows * columns);
    for (size_t i = first; i < first + rows; i++, out += columns) {
        for (size_t j = 0; tensor->column_scales && j < columns; j++) out[j] *= tensor->column_scales[j];
        for (size_t j = 0; tensor->row_divisors && j < columns; j++) out[j] /= tensor->row_divisors[i];
        const float *correction = (const float *)tensor->correction.memory;
        for (size_t j = 0; correction && j < columns; j++)
            out[j] += correction[tensor->correction.offset + i * columns + j];
    }
}

static quant_buffer attach_optional(quant_device *d, const float *host, size_t rows, size_t columns) {
    return host ? quant_attach_rows(d, host, rows, columns) : (quant_buffer){ 0 };
}

void folded_band(quant_device *d, const folded *tensor, size_t first, quant_buffer out) {
    quant_weights part = quant_weights_rows(tensor->weights, first, out.rows);
    d->decode(d, out, &part);
    quant_buffer scales = attach_optional(d, tensor->column_scales, 1, out.columns);
    quant_buffer divisors =
        attach_optional(d, tensor->row_divisors ? tensor->row_divisors + first : NULL, out.rows, 1);
    if (scales.memory || divisors.memory) d->fold(d, out, scales, divisors);
    if (tensor->correction.memory) d->add(d, out, quant_buffer_rows(tensor->correction, first, out.rows), 1);
    if (scales.memory) d->detach(d, scales.memory);
    if (divisors.memory) d->detach(d, divisors.memory);
}

size_t band_rows(const quant_matrix *matrix) {
    size_t most = GGUF_MIN(BAND_MOST_VALUES / matrix->columns, BAND_MOST_ROWS);
    return gguf_div_up(matrix->rows, gguf_div_up(matrix->rows, most));
}

uint64_t band_device_bytes(const gguf_hparams *hp) {
    uint64_t widest = gguf_widest_input(hp), values = widest * GGUF_MAX(widest, hp->vocabulary);
    return GGUF_MIN(values, BAND_MOST_VALUES) * (2 * sizeof(float) + 2);
}

bool round_on_device(quant_device *d, quant_rounded *out, quant_buffer x, const quant_factor *factor,
                     gguf_dtype type, gguf_pool *pool, gguf_error *err) {
    quant_rounding how = { type, factor->feed, factor->host.weight, factor->host.order, pool };
    return d->round_with_feedback(d, out, x, &how, err);
}

static size_t rounder_floats(size_t widest) {
    return quant_feedback_scratch(widest) + 2 * QUANT_FEEDBACK_ROWS * widest;
}

uint64_t rounder_bytes(const gguf_hparams *hp) {
    return rounder_floats(gguf_widest_input(hp)) * sizeof(float);
}

bool rounders_init(rounders *all, const gguf_hparams *hp, size_t workers, gguf_error *err) {
    *all = (rounders){ gguf_alloc_aligned(workers, (size_t)rounder_bytes(hp), err), gguf_widest_input(hp) };
    return all->memory != NULL;
}

rounder rounder_of(const rounders *all, unsigned worker) {
    float *scratch = all->memory + worker * rounder_floats(all->widest);
    float *values = scratch + quant_feedback_scratch(all->widest);
    return (rounder){ scratch, values, values + QUANT_FEEDBACK_ROWS * all->widest };
}

/* A short tile costs more for each row, but less than an idle core does. */
size_t rounder_tile_rows(size_t rows, size_t workers) {
    return GGUF_MIN(gguf_round_up(gguf_div_up(rows, workers), QUANT_TILE_ROWS), QUANT_FEEDBACK_ROWS);
}

bool rounder_encode(rounder *r, const folded *tensor, gguf_dtype type, size_t rows) {
    const quant_format *format = quant_format_of(type);
    return format && tensor->factor
               ? quant_feedback_round(&tensor->factor->host, format, r->values, rows, r->scratch, r->encoded,
                                      r->losses)
               : quant_encode(type, r->values, rows, tensor->matrix.columns, NULL, r->encoded);
}
