#include "quant/compute/cpu/symmetric.h"

#include <math.h>
#include <string.h>

#include "libgguf/support/memory.h"
#include "quant/kernels/gemm.h"

enum { PIVOT_ROWS = 128, SOLVED_COLUMNS = 64 };

size_t quant_symmetric_scratch(size_t size) {
    return QUANT_BLOCK_DEPTH * gguf_round_up(size, QUANT_BLOCK_COLUMNS);
}

/* x is packed into panels once, and serves as both sides of the product. */
typedef struct {
    const float *x, *scales;
    size_t x_row, depth, size;
    float *h;
    size_t h_row;
    float *panels;
} gram;

static void pack_columns(void *context, size_t block, unsigned worker) {
    const gram *g = context;
    size_t panel = quant_active()->panel, first = block * QUANT_BLOCK_COLUMNS;
    (void)worker;
    for (size_t t = 0; t < g->depth; t++) {
        float scale = g->scales ? g->scales[t] : 1;
        for (size_t column = first; column < GGUF_MIN(first + QUANT_BLOCK_COLUMNS, g->size);
             column += panel) {
            const float *from = g->x + t * g->x_row + column;
            float *to = g->panels + column * g->depth + t * panel;
            size_t width = GGUF_MIN(panel, g->size - column);
            for (size_t j = 0; j < width; j++) to[j] = scale * from[j];
            for (size_t j = width; j < panel; j++) to[j] = 0;
        }
    }
}

static void add_columns(void *context, size_t task, unsigned worker) {
    const gram *g = context;
    const quant_kernels *kernels = quant_active();
    size_t first =
        (gguf_div_up(g->size, QUANT_BLOCK_COLUMNS) - 1 - task) * QUANT_BLOCK_COLUMNS; /* Tallest first. */
    size_t width = GGUF_MIN(QUANT_BLOCK_COLUMNS, g->size - first);
    (void)worker;
    for (size_t row = 0; row < first + width; row += kernels->panel)
        quant_gemm_packed(kernels->strip, GGUF_MIN(kernels->panel, g->size - row), width, g->depth,
                          quant_transposed(g->panels + row * g->depth, kernels->panel),
                          g->panels + first * g->depth, g->h + row * g->h_row + first, g->h_row, true);
}

static void add_gram(gguf_pool *pool, gram *g) {
    gguf_pool_run(pool, gguf_div_up(g->size, QUANT_BLOCK_COLUMNS), pack_columns, g);
    gguf_pool_run(pool, gguf_div_up(g->size, QUANT_BLOCK_COLUMNS), add_columns, g);
}

void quant_add_gram(gguf_pool *pool, const float *x, size_t count, const float *scales, size_t size, float *h,
                    float *scratch) {
    for (size_t t = 0; t < count; t += QUANT_BLOCK_DEPTH)
        add_gram(pool, &(gram){ x + t * size, scales ? scales + t : NULL, size,
                                GGUF_MIN(QUANT_BLOCK_DEPTH, count - t), size, h, size, scratch });
}

/* A band of rows that is being factorized. What remains to be done is held negated, so that updates add. */
typedef struct {
    float *corner; /* The band's first diagonal element. */
    size_t stride, rows, columns;
} band;

static void factor_corner(const band *b, float least) {
    for (size_t i = 0; i < b->rows; i++) {
        float *row = b->corner + i * b->stride, pivot = sqrtf(fmaxf(-row[i], least));
        row[i] = pivot;
        for (size_t j = i + 1; j < b->rows; j++) row[j] /= -pivot;
        for (size_t k = i + 1; k < b->rows; k++)
            for (size_t j = k; j < b->rows; j++) b->corner[k * b->stride + j] += row[k] * row[j];
    }
}

/* Forward substitution, on a copy whose rows do not all fall into one cache set. */
static void solve_columns(void *context, size_t task, unsigned worker) {
    const band *b = context;
    size_t first = b->rows + task * SOLVED_COLUMNS, width = GGUF_MIN(SOLVED_COLUMNS, b->columns - first);
    float solved[PIVOT_ROWS][SOLVED_COLUMNS] = { 0 };
    (void)worker;
    for (size_t i = 0; i < b->rows; i++)
        memcpy(solved[i], b->corner + i * b->stride + first, width * sizeof(float));
    for (size_t i = 0; i < b->rows; i++) {
        const float *factors = b->corner + i * b->stride;
        for (size_t j = 0; j < SOLVED_COLUMNS; j++) solved[i][j] /= -factors[i];
        for (size_t k = i + 1; k < b->rows; k++)
            for (size_t j = 0; j < SOLVED_COLUMNS; j++) solved[k][j] += factors[k] * solved[i][j];
        memcpy(b->corner + i * b->stride + first, solved[i], width * sizeof(float));
    }
}

static void negate_row(void *context, size_t row, unsigned worker) {
    const band *b = context;
    (void)worker;
    for (size_t j = row; j < b->columns; j++) b->corner[row * b->stride + j] *= -1;
}

void quant_cholesky(gguf_pool *pool, float *h, size_t size, float least, float *scratch) {
    gguf_pool_run(pool, size, negate_row, &(band){ h, size, size, size });
    for (size_t first = 0; first < size; first += PIVOT_ROWS) {
        band b = { h + first * size + first, size, GGUF_MIN(PIVOT_ROWS, size - first), size - first };
        size_t rest = b.columns - b.rows;
        factor_corner(&b, least);
        if (!rest) break;
        gguf_pool_run(pool, gguf_div_up(rest, SOLVED_COLUMNS), solve_columns, &b);
        add_gram(pool, &(gram){ b.corner + b.rows, NULL, size, b.rows, rest,
                                b.corner + b.rows * size + b.rows, size, scratch });
    }
}
