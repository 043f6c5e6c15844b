#include "quant/matmul.h"

#include <stdalign.h>
#include <string.h>

#include "libgguf/support/memory.h"
#include "quant/gemm.h"
#include "quant/quant.h"

enum {
    SMALLEST_GROUP = 16,
    BLOCK_GROUPS = QUANT_BLOCK_DEPTH / SMALLEST_GROUP,
    TOKENS_A_TASK = 16,
    MATVEC_BYTES_A_TASK = 1 << 16,
};

typedef struct {
    const quant_kernels *kernels;
    const quant_matrix *w;
    size_t row_bytes;
    const float *x;
    size_t tokens;
    float *y;
    size_t y_row;
    const quant_format *format; /* Set if the inputs are rounded to bytes, */
    quant_bytes bytes;
    uint16_t *halves; /* and this if they are rounded to BF16. */
    size_t rows_a_task;
} product;

size_t quant_matmul_scratch(size_t tokens, size_t columns) { return 2 * tokens * columns; }

static quant_bytes bytes_at(const product *p, size_t token, size_t column) {
    size_t at = token * p->w->columns + column, group = at / p->format->group;
    return (quant_bytes){ p->bytes.levels + at, p->bytes.steps + group, p->bytes.sums + group,
                          p->w->columns };
}

static const uint8_t *weights_at(const product *p, size_t row, size_t column) {
    return (const uint8_t *)p->w->data + row * p->row_bytes + gguf_dtype_bytes(p->w->dtype, column);
}

static void round_inputs(void *context, size_t task, unsigned worker) {
    const product *p = context;
    size_t columns = p->w->columns;
    (void)worker;
    for (size_t t = task * TOKENS_A_TASK; t < GGUF_MIN((task + 1) * TOKENS_A_TASK, p->tokens); t++) {
        if (p->format) {
            quant_bytes out = bytes_at(p, t, 0);
            p->kernels->round_to_bytes(p->format, p->x + t * columns, &out);
        } else {
            p->kernels->to_bf16(p->x + t * columns, p->halves + t * columns, columns);
        }
    }
}

static product prepare(const quant_multiplier *m, const quant_matrix *w, const float *x, size_t tokens,
                       float *y, size_t y_row) {
    product p = { quant_active(), w, gguf_dtype_bytes(w->dtype, w->columns), x, tokens, y, y_row };
    if (m->precision != QUANT_EXACT) p.format = quant_format_of(w->dtype);
    if (p.format) {
        size_t groups = tokens * w->columns / p.format->group;
        float *floats = m->scratch;
        p.bytes = (quant_bytes){ (int8_t *)(floats + 2 * groups), floats, floats + groups, w->columns };
        gguf_pool_run(m->pool, gguf_div_up(tokens, TOKENS_A_TASK), round_inputs, &p);
    }
    return p;
}

/* Each of these multiplies a block of weights, `rows` by `depth` from (row, column), by every token. */

static void multiply_floats(const product *p, size_t row, size_t rows, size_t column, size_t depth) {
    alignas(64) float panels[QUANT_BLOCK_COLUMNS * QUANT_BLOCK_DEPTH], decoded[8 * QUANT_BLOCK_DEPTH];
    size_t panel = p->kernels->panel, words = p->halves ? depth / 2 : depth;
    if (rows % panel) memset(panels, 0, sizeof panels);
    for (size_t first = 0; first < rows; first += 8) {
        size_t count = GGUF_MIN(8, rows - first);
        for (size_t i = 0; i < count; i++) {
            const uint8_t *weights = weights_at(p, row + first + i, column);
            if (p->halves)
                memcpy(decoded + i * words, weights, words * sizeof *decoded);
            else
                quant_decode(p->w->dtype, weights, decoded + i * words, depth);
        }
        p->kernels->transpose(decoded, words, count, words,
                              panels + first / panel * panel * words + first % panel, panel);
    }
    quant_view x = p->halves ? quant_rows((const void *)(p->halves + column), p->w->columns / 2)
                             : quant_rows(p->x + column, p->w->columns);
    quant_gemm_packed(p->halves ? p->kernels->strip_bf16 : p->kernels->strip, p->tokens, rows, words, x,
                      panels, p->y + row, p->y_row, column > 0);
}

typedef struct {
    alignas(64) uint8_t levels[QUANT_BLOCK_COLUMNS * QUANT_BLOCK_DEPTH];
    float steps[QUANT_BLOCK_COLUMNS * BLOCK_GROUPS], offsets[QUANT_BLOCK_COLUMNS * BLOCK_GROUPS];
    const product *p;
    size_t column, depth, groups;
} byte_block;

static void byte_tile(const void *context, size_t token, size_t tokens, size_t row, float *c, size_t c_row,
                      bool add) {
    const byte_block *b = context;
    quant_bytes x = bytes_at(b->p, token, b->column);
    quant_byte_panel panel = { b->levels + row * b->depth, b->steps + row * b->groups,
                               b->offsets + row * b->groups };
    b->p->kernels->strip_bytes(b->p->format, tokens, b->depth, &x, &panel, c, c_row, add);
}

static void multiply_bytes(const product *p, size_t row, size_t rows, size_t column, size_t depth) {
    size_t panel = p->kernels->panel, groups = depth / p->format->group;
    byte_block b;
    if (rows % panel) memset(&b, 0, sizeof b);
    b.p = p, b.column = column, b.depth = depth, b.groups = groups;
    for (size_t first = 0; first < rows; first += panel) {
        uint8_t levels[QUANT_MAX_PANEL][QUANT_BLOCK_DEPTH];
        float steps[QUANT_MAX_PANEL][BLOCK_GROUPS], offsets[QUANT_MAX_PANEL][BLOCK_GROUPS];
        size_t count = GGUF_MIN(panel, rows - first);
        for (size_t i = 0; i < count; i++)
            quant_expand(p->format, weights_at(p, row + first + i, column), depth, levels[i], steps[i],
                         offsets[i]);
        p->kernels->transpose(levels, QUANT_BLOCK_DEPTH / 4, count, depth / 4, b.levels + first * depth,
                              panel);
        p->kernels->transpose(steps, BLOCK_GROUPS, count, groups, b.steps + first * groups, panel);
        p->kernels->transpose(offsets, BLOCK_GROUPS, count, groups, b.offsets + first * groups, panel);
    }
    quant_for_each_tile(p->tokens, rows, byte_tile, &b, p->y + row, p->y_row, column > 0);
}

static void multiply_rows(void *context, size_t task, unsigned worker) {
    const product *p = context;
    size_t row = task * p->rows_a_task, rows = GGUF_MIN(p->rows_a_task, p->w->rows - row),
           columns = p->w->columns;
    size_t block = quant_block_depth(columns, GGUF_MAX(gguf_dtype_info_of(p->w->dtype)->block_values, 2));
    (void)worker;
    for (size_t column = 0; column < columns; column += block)
        (p->format ? multiply_bytes : multiply_floats)(p, row, rows, column,
                                                       GGUF_MIN(block, columns - column));
}

void quant_matmul(const quant_multiplier *m, const quant_matrix *w, const float *x, size_t tokens, float *y,
                  size_t y_row) {
    product p = prepare(m, w, x, tokens, y, y_row);
    if (m->precision == QUANT_ROUGH && w->dtype == GGUF_BF16 && w->columns % 2 == 0 &&
        p.kernels->strip_bf16) {
        p.halves = m->scratch;
        gguf_pool_run(m->pool, gguf_div_up(tokens, TOKENS_A_TASK), round_inputs, &p);
    }
    /* Whole blocks reuse the inputs best, but a small matrix must still give every thread several tasks. */
    bool is_large = w->rows >= (size_t)8 * QUANT_BLOCK_COLUMNS * gguf_pool_threads(m->pool);
    p.rows_a_task = is_large ? QUANT_BLOCK_COLUMNS : QUANT_MAX_PANEL;
    gguf_pool_run(m->pool, gguf_div_up(w->rows, p.rows_a_task), multiply_rows, &p);
}

static float dot_decoded(const product *p, size_t row) {
    float decoded[QUANT_BLOCK_DEPTH], sum = 0;
    for (size_t column = 0; column < p->w->columns; column += QUANT_BLOCK_DEPTH) {
        size_t count = GGUF_MIN(QUANT_BLOCK_DEPTH, p->w->columns - column);
        quant_decode(p->w->dtype, weights_at(p, row, column), decoded, count);
        sum += p->kernels->dot(GGUF_F32, decoded, p->x + column, count);
    }
    return sum;
}

static void dot_rows(void *context, size_t task, unsigned worker) {
    const product *p = context;
    bool is_quantized = gguf_dtype_is_quantized(p->w->dtype);
    (void)worker;
    for (size_t row = task * p->rows_a_task; row < GGUF_MIN((task + 1) * p->rows_a_task, p->w->rows); row++) {
        const uint8_t *weights = (const uint8_t *)p->w->data + row * p->row_bytes;
        p->y[row] = p->format      ? p->kernels->dot_bytes(p->format, weights, &p->bytes, p->w->columns)
                    : is_quantized ? dot_decoded(p, row)
                                   : p->kernels->dot(p->w->dtype, weights, p->x, p->w->columns);
    }
}

void quant_matvec(const quant_multiplier *m, const quant_matrix *w, const float *x, float *y) {
    product p = prepare(m, w, x, 1, y, 0);
    /* Long runs of memory for the prefetcher, in whole cache lines of results. */
    size_t share = gguf_div_up(w->rows, (size_t)4 * gguf_pool_threads(m->pool));
    p.rows_a_task = gguf_round_up(GGUF_MAX(share, MATVEC_BYTES_A_TASK / p.row_bytes), 16);
    gguf_pool_run(m->pool, gguf_div_up(w->rows, p.rows_a_task), dot_rows, &p);
}
