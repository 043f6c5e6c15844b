/* Rounding with error feedback. A launch takes a band of rows through a segment of QUANT_MAX_BLOCK positions,
 * and a product feeds their errors on to the next. The host's threads pack the blocks. */
#include <stdatomic.h>
#include <string.h>

#include "gpu/gpu.h"
#include "gpu/ops/rounding_format.h"
#include "gpu/ops/table.h"
#include "quant/encode/on_grid.h"

GGUF_EMBED_TEXT(gpu_vector_source, "gpu/ops/rounding_vector.cl");
GGUF_EMBED_TEXT(gpu_levels_source, "quant/kernels/levels_tmpl.h");
GGUF_EMBED_TEXT(gpu_codebook_source, "quant/kernels/codebook_tmpl.h");
GGUF_EMBED_TEXT(gpu_fit_source, "quant/kernels/fit_tmpl.h");
GGUF_EMBED_TEXT(gpu_group_source, "quant/kernels/feedback_group_tmpl.h");
GGUF_EMBED_TEXT(gpu_rounding_source, "gpu/ops/rounding.cl");

enum {
    BAND_VALUES = 32 << 20,
    GRID_VALUES = 4 << 20 /* The most that are read at once to look for grids. */
};

typedef struct {
    quant_device *d;
    const quant_rounding *how;
    const quant_format *f;
    gpu_module module;
    quant_memory *weight, *order;
    size_t columns, row_bytes;
    size_t row_words; /* Of a row as it leaves the kernel: its blocks, and then its loss. */

    /* For the band at hand. */
    uint8_t *blocks;
    float *losses;
    bool *is_exact; /* The row is on a grid, and has been encoded. */
    float *host;    /* What was last read, */
    size_t first;   /* from this row on. */
    atomic_bool fits;
} job;

static void encode_if_on_grid(void *context, size_t index, unsigned worker) {
    job *j = context;
    size_t row = j->first + index;
    (void)worker;
    j->is_exact[row] = quant_encode_while_on_grid(j->f, j->host + index * j->columns, 1, j->columns,
                                                  j->blocks + row * j->row_bytes);
}

static size_t grid_rows(const job *j) { return gguf_div_up(GRID_VALUES, j->columns); }

/* Only a row whose first block is on a grid is read whole. */
static bool encode_grids(job *j, quant_buffer x, gguf_error *err) {
    size_t block = j->f->block;
    j->d->read(j->d, j->host, quant_buffer_columns(x, 0, block));
    if (!j->d->finish(j->d, err)) return false;
    for (size_t row = 0; row < x.rows; row++)
        j->is_exact[row] = quant_is_on_grid(j->f, j->host + row * block, block);
    for (size_t first = 0, end; first < x.rows; first = GGUF_MAX(end, first + 1)) {
        for (end = first; end < x.rows && end - first < grid_rows(j) && j->is_exact[end];) end++;
        if (end == first) continue;
        j->d->read(j->d, j->host, quant_buffer_rows(x, j->first = first, end - first));
        if (!j->d->finish(j->d, err)) return false;
        gguf_pool_run(j->how->pool, end - first, encode_if_on_grid, j);
    }
    return true;
}

static void search(const job *j, quant_buffer x) {
    quant_device *d = j->d;
    size_t n = j->columns, rows = gguf_round_up(x.rows, GPU_ROUNDED_ROWS);
    quant_buffer out = gpu_temporary(d, rows, j->row_words), errors = gpu_temporary(d, rows, n),
                 room = gpu_temporary(d, rows, QUANT_MAX_BLOCK);
    gpu_grid grid = { rows / GPU_ROUNDED_ROWS, GPU_ROUNDED_ROWS * gpu_rounding_shares(j->f) };
    for (size_t end = n, start; end; end = start) {
        start = (end - 1) / QUANT_MAX_BLOCK * QUANT_MAX_BLOCK;
        quant_buffer fed = end < n ? room : (quant_buffer){ 0 },
                     feed = quant_buffer_rows(j->how->feed, start, end - start);
        if (end < n)
            gpu_multiply(d, &(gpu_product){ .out = { fed },
                                            .a = { quant_buffer_columns(errors, end, n - end) },
                                            .b = { quant_buffer_columns(feed, end, n - end), true },
                                            .factor = 1 });
        GPU_LAUNCH(d, &j->module, "round_segment", grid, gpu_rows(out),
                   gpu_rows(quant_buffer_columns(errors, start, end - start)), gpu_rows(x), gpu_rows(fed),
                   gpu_rows(j->how->feed), gpu_bytes(j->weight, 0), gpu_bytes(j->order, 0), gpu_size(start));
    }
    d->read(d, j->host, quant_buffer_rows(out, 0, x.rows));
    GPU_RELEASE(d, out, errors, room);
}

static void pack_row(void *context, size_t row, unsigned worker) {
    job *j = context;
    const quant_format *f = j->f;
    const float *in = j->host + row * j->row_words;
    size_t count = gpu_scales_in_block(f);
    uint8_t *out = j->blocks + row * j->row_bytes;
    (void)worker;
    if (j->is_exact[row]) return;
    for (size_t at = 0; at < j->columns; at += f->block, in += gpu_block_words(f), out += f->bytes) {
        quant_scales scales = { in[0], in[1] };
        const char *numbers = (const char *)(in + 2);
        memcpy(scales.scale, numbers, count * sizeof(int16_t));
        memcpy(scales.min, numbers + count * sizeof(int16_t), count * sizeof(int16_t));
        if (!quant_scales_fit(f, &scales)) j->fits = false;
        f->pack(&scales, (const uint8_t *)(in + 2 + count), out);
    }
    j->losses[row] = *in;
}

static bool round_band(job *j, quant_buffer x, gguf_error *err) {
    if (quant_keeps_grids(j->f) && !encode_grids(j, x, err)) return false;
    if (!memchr(j->is_exact, false, x.rows)) return true;
    search(j, x);
    if (!j->d->finish(j->d, err)) return false;
    gguf_pool_run(j->how->pool, x.rows, pack_row, j);
    return true;
}

static bool round_bands(job *j, const quant_rounded *out, quant_buffer x, gguf_error *err) {
    size_t band = gguf_div_up(x.rows, gguf_div_up(x.rows * x.columns, BAND_VALUES));
    size_t floats =
        GGUF_MAX(band * GGUF_MAX(j->row_words, j->f->block), GGUF_MIN(band, grid_rows(j)) * x.columns);
    bool ok = (j->host = gguf_alloc_aligned(floats, sizeof(float), err)) &&
              (j->is_exact = gguf_alloc(band, sizeof(bool), err));
    memset(out->losses, 0, x.rows * sizeof *out->losses);
    for (size_t first = 0; ok && first < x.rows; first += band) {
        j->blocks = (uint8_t *)out->blocks + first * j->row_bytes;
        j->losses = out->losses + first;
        ok = round_band(j, quant_buffer_rows(x, first, GGUF_MIN(band, x.rows - first)), err);
    }
    free(j->is_exact);
    free(j->host);
    return ok;
}

static bool round_with_feedback(quant_device *d, quant_rounded *out, quant_buffer x,
                                const quant_rounding *how, gguf_error *err) {
    const quant_format *f = quant_format_of(how->dtype);
    out->fits = true;
    if (gpu_is_first_use(d, f) && !gpu_check_rounding(gpu_of(d), f->dtype, err)) {
        gpu_set_failure(d, err);
        return false;
    }
    if (!x.rows) return d->finish(d, err);
    gguf_buffer constants = { 0 };
    gpu_put_format_source(&constants, f);
    if (!gguf_buffer_finish(&constants, err)) {
        gguf_buffer_free(&constants);
        return false;
    }
    job j = { d,
              how,
              f,
              { gguf_dtype_name(f->dtype),
                { constants.data, gpu_vector_source, gpu_levels_source, gpu_codebook_source, gpu_fit_source,
                  gpu_group_source, gpu_rounding_source } },
              .weight = d->attach(d, how->weight, x.columns * sizeof *how->weight),
              .order = d->attach(d, how->order, x.columns * sizeof *how->order),
              .columns = x.columns,
              .row_bytes = x.columns / f->block * f->bytes,
              .row_words = x.columns / f->block * gpu_block_words(f) + 1,
              .fits = true };
    bool ok = round_bands(&j, out, x, err);
    d->detach(d, j.order);
    d->detach(d, j.weight);
    gguf_buffer_free(&constants);
    out->fits = j.fits;
    return ok;
}

void gpu_add_rounding(quant_device *table) { table->round_with_feedback = round_with_feedback; }
