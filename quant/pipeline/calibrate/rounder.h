/* Folds and encodes a tensor's rows: in tiles on the host's threads, or in bands on the device that has its
 * factor. */
#ifndef QUANT_PIPELINE_CALIBRATE_ROUNDER_H
#define QUANT_PIPELINE_CALIBRATE_ROUNDER_H

#include "libgguf/arch/inputs.h"
#include "quant/encode/feedback.h"
#include "quant/pipeline/calibrate/head_statistics.h"

/* A tensor as it is to be written: matrix[i][j] * column_scales[j] / row_divisors[i]. Either may be NULL. */
typedef struct {
    quant_matrix matrix;
    const float *column_scales, *row_divisors;
    const quant_factor *factor; /* NULL if no block type is planned for its input. */
    quant_weights weights;      /* The matrix on the device, for folded_band(). */
    head_sums heads;
    quant_buffer correction; /* Optional: is added to all that. It is on the device that has the factor. */
} folded;

void folded_rows(const folded *tensor, size_t first, size_t rows, float *out);
/* The same on a device. Wait for it before the scales are freed. */
void folded_band(quant_device *d, const folded *tensor, size_t first, quant_buffer out);

/* A GPU takes as long for a few rows as for thousands, so its bands are large. */
enum { BAND_MOST_VALUES = 1 << 25, BAND_MOST_ROWS = 1 << 16 };
/* What the host may hold while a GPU rounds one. */
enum { BAND_WORK_BYTES = 48 << 20 };

/* Cuts a matrix into bands of nearly equal size. */
size_t band_rows(const quant_matrix *matrix);
/* What rounding takes of a GPU for a while: a band, its errors, and its codes. */
uint64_t band_device_bytes(const gguf_hparams *hp);

/* If so, the tensor needs round_on_device() for that type, and otherwise a rounder. */
static inline bool rounds_on_device(const folded *tensor, gguf_dtype type) {
    return quant_format_of(type) && tensor->factor && !tensor->factor->host.feed;
}

bool round_on_device(quant_device *d, quant_rounded *out, quant_buffer x, const quant_factor *factor,
                     gguf_dtype type, gguf_pool *pool, gguf_error *err);

/* Encodes tiles of QUANT_FEEDBACK_ROWS rows. Each thread needs one. */
typedef struct {
    float *scratch, *values;
    void *encoded;
    float losses[QUANT_FEEDBACK_ROWS]; /* Of the rows, for a block type. */
} rounder;

/* One for each worker. Release `memory` with free(). */
typedef struct {
    float *memory;
    size_t widest;
} rounders;

uint64_t rounder_bytes(const gguf_hparams *hp);
bool rounders_init(rounders *all, const gguf_hparams *hp, size_t workers, gguf_error *err);
rounder rounder_of(const rounders *all, unsigned worker);
/* How many of a matrix's rows to give each task. */
size_t rounder_tile_rows(size_t rows, size_t workers);
/* From r->values to r->encoded. False if a value is too large for the type. */
bool rounder_encode(rounder *r, const folded *tensor, gguf_dtype type, size_t rows);

#endif
