#include "quant/compute/cpu/symmetric.h"

#include <math.h>
#include <string.h>

#include "quant/kernels/narrow.h"

enum {
    BAND_ROWS = QUANT_NARROW_DEPTH,
    MOST_BANDS = QUANT_BLOCK_DEPTH / BAND_ROWS, /* In one pass over the matrix. */
    LINES = QUANT_NARROW_LINES,
    PANEL = QUANT_NARROW_PANEL,
    /* Below these sizes, the bytes would save no time worth having. */
    LEAST_ROUGH_GRAM = 256,
    LEAST_ROUGH_UPDATE = 1024,
};

size_t quant_symmetric_scratch(size_t size) { return QUANT_BLOCK_DEPTH * gguf_round_up(size, PANEL); }

_Static_assert(2 * MOST_BANDS * sizeof(quant_narrow_block) <= QUANT_BLOCK_DEPTH * LINES * sizeof(float) &&
                   2 * sizeof(quant_narrow_block) <= (QUANT_BLOCK_DEPTH - BAND_ROWS) * LINES * sizeof(float),
               "The scratch holds two bands in bytes, or one in both forms");

/* h += x^T x, for up to QUANT_BLOCK_DEPTH rows of x. */
typedef struct {
    float *h;
    const float *x;
    size_t size, stride; /* Of both. */
    struct {
        size_t count;
        uint16_t rows[QUANT_BLOCK_DEPTH];
        const float *scales; /* By row, or NULL. */
        float *panels;       /* They serve as both sides of the product. */
    } exact;
    struct {
        size_t count; /* The first rows. */
        const float *scales;
        quant_narrow_block *blocks; /* By band, then side, then column. */
    } rough;
} update;

static quant_narrow_block *blocks_of(const update *u, size_t t, quant_side side, size_t column) {
    return u->rough.blocks + (t / BAND_ROWS * 2 + side) * quant_narrow_blocks(QUANT_RIGHT, u->size) +
           column / LINES;
}

static void pack_exactly(const update *u, size_t first, size_t end) {
    size_t panel = quant_active()->panel;
    for (size_t k = 0; k < u->exact.count; k++) {
        size_t t = u->exact.rows[k];
        float scale = u->exact.scales ? u->exact.scales[t] : 1;
        for (size_t column = first; column < end; column += panel) {
            const float *from = u->x + t * u->stride + column;
            float *to = u->exact.panels + column * u->exact.count + k * panel;
            size_t width = GGUF_MIN(panel, end - column);
            for (size_t j = 0; j < width; j++) to[j] = scale * from[j];
            for (size_t j = width; j < panel; j++) to[j] = 0;
        }
    }
}

/* The copy is read twice. The rows of x often all fall into one cache set. */
static void pack_roughly(const update *u, size_t t, size_t first, size_t width) {
    alignas(64) float copy[BAND_ROWS][PANEL + LINES];
    size_t depth = GGUF_MIN(BAND_ROWS, u->rough.count - t);
    quant_copy_rows(copy[0], PANEL + LINES, u->x + t * u->stride + first, u->stride, depth, width);
    for (quant_side side = QUANT_LEFT; side <= QUANT_RIGHT; side++)
        quant_narrow_pack(side, quant_transposed(copy[0], PANEL + LINES), width, depth,
                          u->rough.scales ? u->rough.scales + t : NULL, blocks_of(u, t, side, first));
}

/* A task takes one panel of a band in bytes, or after those, of the rows in floats. */
static void pack_columns(void *context, size_t task, unsigned worker) {
    const update *u = context;
    size_t panels = gguf_div_up(u->size, PANEL), t = task / panels * BAND_ROWS;
    size_t first = task % panels * PANEL, width = GGUF_MIN(PANEL, u->size - first);
    (void)worker;
    if (t < u->rough.count)
        pack_roughly(u, t, first, width);
    else
        pack_exactly(u, first, first + width);
}

/* Of the tile below, which the CPU cannot see coming. */
static void prefetch_rows(const update *u, const float *tile, size_t first, size_t count) {
    for (size_t i = LINES + first; i < LINES + first + count; i++)
        for (size_t j = 0; j < PANEL; j += 16) quant_prefetch_far(tile, (i * u->stride + j) * sizeof *tile);
}

static void update_tile(const update *u, size_t row, size_t column) {
    const quant_kernels *kernels = quant_active();
    size_t height = GGUF_MIN(LINES, u->size - row), width = GGUF_MIN(PANEL, u->size - column);
    size_t share = u->rough.count > BAND_ROWS ? LINES / MOST_BANDS : LINES;
    float *tile = u->h + row * u->stride + column;
    for (size_t t = 0; t < u->rough.count; t += BAND_ROWS) {
        prefetch_rows(u, tile, t / BAND_ROWS * share, share);
        quant_narrow_product(height, width, GGUF_MIN(BAND_ROWS, u->rough.count - t),
                             blocks_of(u, t, QUANT_LEFT, row), blocks_of(u, t, QUANT_RIGHT, column), tile,
                             u->stride, true);
    }
    size_t depth = u->exact.count, panel = kernels->panel;
    for (size_t i = row; depth && i < row + height; i += panel)
        quant_gemm_packed(GGUF_MIN(panel, row + height - i), width, depth,
                          quant_transposed(u->exact.panels + (i - i % panel) * depth + i % panel, panel),
                          u->exact.panels + column * depth, u->h + i * u->stride + column, u->stride, true);
}

/* The columns of a task, which has half as many rows: enough tasks for many threads, and few enough columns
 * for the level 2 cache. */
static size_t task_width(const update *u) { return GGUF_MIN(gguf_div_up(u->size, 16 * PANEL), 4) * PANEL; }

/* The tasks cover the square, column by column from the tallest. Those below the diagonal find no work. */
static void update_part(void *context, size_t task, unsigned worker) {
    const update *u = context;
    size_t width = task_width(u), across = gguf_div_up(u->size, width);
    size_t top = task % (2 * across) * width / 2, left = (across - 1 - task / (2 * across)) * width;
    size_t right = GGUF_MIN(left + width, u->size);
    (void)worker;
    for (size_t column = left; column < right; column += PANEL) {
        size_t bottom = GGUF_MIN(top + width / 2, GGUF_MIN(column + PANEL, right));
        for (size_t row = top; row < bottom; row += LINES) update_tile(u, row, column);
    }
}

static void apply(const quant_multiplier *m, update *u) {
    size_t panels = gguf_div_up(u->size, PANEL), across = gguf_div_up(u->size, task_width(u));
    u->exact.panels = m->scratch;
    u->rough.blocks = (quant_narrow_block *)(u->exact.panels + u->exact.count * panels * PANEL);
    gguf_pool_run(m->pool, panels * (gguf_div_up(u->rough.count, BAND_ROWS) + (u->exact.count > 0)),
                  pack_columns, u);
    gguf_pool_run(m->pool, 2 * across * across, update_part, u);
}

void quant_add_gram(const quant_multiplier *m, const float *x, size_t count, const float *scales, size_t size,
                    float *h) {
    for (size_t t = 0; t < count; t += QUANT_BLOCK_DEPTH) {
        size_t depth = GGUF_MIN(QUANT_BLOCK_DEPTH, count - t);
        update u = { h, x + t * size, size, size };
        u.exact.scales = u.rough.scales = scales ? scales + t : NULL;
        if (m->precision >= QUANT_CLOSE && size >= LEAST_ROUGH_GRAM && depth >= QUANT_NARROW_ROTATION)
            u.rough.count = depth;
        else
            for (; u.exact.count < depth; u.exact.count++)
                u.exact.rows[u.exact.count] = (uint16_t)u.exact.count;
        apply(m, &u);
    }
}

/* A band of rows that is being factorized. What remains to be done is held negated, so that updates add. */
typedef struct {
    float *corner; /* The band's first diagonal element. */
    size_t stride, rows, columns;
    float (*factor)[BAND_ROWS + LINES]; /* The corner's, in rows that do not all fall into one cache set. */
    float energies[BAND_ROWS];          /* Of the rows, right of the corner. */
} band;

/* Forward substitution for the first `count` rows of a panel. */
static void solve_panel(const band *b, size_t count, float *x) {
    const quant_kernels *kernels = quant_active();
    size_t panel = kernels->panel;
    for (size_t first = 0; first < count; first += QUANT_STRIP) {
        size_t end = GGUF_MIN(first + QUANT_STRIP, count);
        kernels->strip(end - first, first, b->factor[0] + first, 1, GGUF_COUNT_OF(*b->factor), x,
                       x + first * panel, panel, true);
        for (size_t i = first; i < end; i++) {
            float *restrict row = x + i * panel, inverse = -1 / b->factor[i][i];
            for (size_t j = 0; j < panel; j++) row[j] *= inverse;
            for (size_t k = i + 1; k < end; k++) {
                float *restrict below = x + k * panel, factor = b->factor[i][k];
                for (size_t j = 0; j < panel; j++) below[j] += factor * row[j];
            }
        }
    }
}

static void load_panel(const band *b, size_t column, size_t rows, size_t width, float *x) {
    size_t panel = quant_active()->panel;
    if (width < panel) memset(x, 0, rows * panel * sizeof *x);
    quant_copy_rows(x, panel, b->corner + column, b->stride, rows, width);
}

static void factor_square(float *x, size_t stride, size_t size, float least) {
    for (size_t i = 0; i < size; i++) {
        float *row = x + i * stride, pivot = sqrtf(fmaxf(-row[i], least));
        row[i] = pivot;
        for (size_t j = i + 1; j < size; j++) row[j] /= -pivot;
        for (size_t k = i + 1; k < size; k++)
            for (size_t j = k; j < size; j++) x[k * stride + j] += row[k] * row[j];
    }
}

/* All threads wait for this, so it too goes by panels: each is solved above its square on the diagonal. */
static void factor_corner(const band *b, float least) {
    const quant_kernels *kernels = quant_active();
    alignas(64) float x[BAND_ROWS * QUANT_MAX_PANEL];
    for (size_t first = 0, panel = kernels->panel; first < b->rows; first += panel) {
        size_t width = GGUF_MIN(panel, b->rows - first);
        load_panel(b, first, first + width, width, x);
        solve_panel(b, first, x);
        quant_gemm_packed(width, panel, first, quant_transposed(x, panel), x, x + first * panel, panel, true);
        factor_square(x + first * panel, panel, width, least);
        quant_copy_rows(b->factor[0] + first, GGUF_COUNT_OF(*b->factor), x, panel, first + width, width);
        quant_copy_rows(b->corner + first, b->stride, x, panel, first + width, width);
    }
}

static void solve_columns(void *context, size_t task, unsigned worker) {
    const band *b = context;
    size_t panel = quant_active()->panel, first = b->rows + task * panel;
    size_t width = GGUF_MIN(panel, b->columns - first);
    alignas(64) float x[BAND_ROWS * QUANT_MAX_PANEL];
    (void)worker;
    load_panel(b, first, b->rows, width, x);
    solve_panel(b, b->rows, x);
    quant_copy_rows(b->corner + first, b->stride, x, panel, b->rows, width);
}

static void measure_row(void *context, size_t row, unsigned worker) {
    band *b = context;
    const float *x = b->corner + row * b->stride + b->rows;
    (void)worker;
    b->energies[row] = quant_active()->dot(GGUF_F32, x, x, b->columns - b->rows);
}

/* A row that explains much of the later columns cancels most of them, and its noise would swamp the rest. Up
 * to this energy, the noise of a whole band is a tenth of the root of the least eigenvalue. */
static const float ROUGH_ENERGY_BY_LEAST = 64;

static void update_rest(const quant_multiplier *m, band *b, float least) {
    update u = { b->corner + b->rows * b->stride + b->rows, b->corner + b->rows, b->columns - b->rows,
                 b->stride };
    bool is_rough = m->precision >= QUANT_CLOSE && u.size >= LEAST_ROUGH_UPDATE;
    float scales[BAND_ROWS];
    if (is_rough) gguf_pool_run(m->pool, b->rows, measure_row, b);
    for (size_t i = 0; i < b->rows; i++) {
        scales[i] = is_rough && b->energies[i] <= ROUGH_ENERGY_BY_LEAST * least;
        if (scales[i] == 0) u.exact.rows[u.exact.count++] = (uint16_t)i;
    }
    if (u.exact.count < b->rows) u.rough.count = b->rows, u.rough.scales = scales;
    apply(m, &u);
}

static void negate_row(void *context, size_t row, unsigned worker) {
    const band *b = context;
    (void)worker;
    for (size_t j = row; j < b->columns; j++) b->corner[row * b->stride + j] *= -1;
}

void quant_cholesky(const quant_multiplier *m, float *h, size_t size, float least) {
    gguf_pool_run(m->pool, size, negate_row, &(band){ h, size, size, size });
    for (size_t first = 0; first < size; first += BAND_ROWS) {
        band b = { h + first * size + first, size, GGUF_MIN(BAND_ROWS, size - first), size - first,
                   m->scratch };
        factor_corner(&b, least);
        if (b.rows == b.columns) break;
        gguf_pool_run(m->pool, gguf_div_up(b.columns - b.rows, quant_active()->panel), solve_columns, &b);
        update_rest(m, &b, least);
    }
}
