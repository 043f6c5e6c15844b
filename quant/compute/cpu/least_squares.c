/* The two halves of a least-squares fit: the products of its inputs with its targets, and the solution from
 * the factor of its inputs' statistics. */
#include "quant/compute/cpu/arrays.h"
#include "quant/compute/cpu/queue.h"
#include "quant/kernels/narrow.h"

enum {
    LINES = QUANT_NARROW_LINES,
    PANEL = QUANT_NARROW_PANEL,
    BAND = QUANT_NARROW_DEPTH,
    TASK_ROWS = 256,
    LEAST_ROUGH = 256 /* With fewer rows or columns, the bytes would save no time worth having. */
};

/* Of up to QUANT_BLOCK_DEPTH rows of the two sides. */
typedef struct {
    quant_buffer out, sides[2];
    quant_narrow_block *blocks; /* By band, then side, then column. NULL if it is exact. */
} product;

static quant_narrow_block *blocks_of(const product *p, size_t t, quant_side side, size_t column) {
    size_t left = quant_narrow_blocks(QUANT_RIGHT, p->out.rows),
           both = left + quant_narrow_blocks(QUANT_RIGHT, p->out.columns);
    return p->blocks + t / BAND * both + (side == QUANT_RIGHT ? left : 0) + column / LINES;
}

/* A task takes one panel: of the left side, or after those, of the right. */
static void pack_panel(void *context, size_t task, unsigned worker) {
    const product *p = context;
    size_t left = gguf_div_up(p->out.rows, PANEL), first = (task < left ? task : task - left) * PANEL;
    quant_side side = task < left ? QUANT_LEFT : QUANT_RIGHT;
    const quant_buffer *x = &p->sides[side == QUANT_RIGHT];
    (void)worker;
    for (size_t t = 0; t < x->rows; t += BAND)
        quant_narrow_pack(side, quant_transposed(cpu_row(x, t) + first, x->stride),
                          GGUF_MIN(PANEL, x->columns - first), GGUF_MIN(BAND, x->rows - t), NULL,
                          blocks_of(p, t, side, first));
}

static void multiply_part(void *context, size_t task, unsigned worker) {
    const product *p = context;
    const quant_buffer *x = &p->sides[0], *y = &p->sides[1];
    size_t across = gguf_div_up(p->out.columns, PANEL), top = task / across * TASK_ROWS,
           column = task % across * PANEL, bottom = GGUF_MIN(top + TASK_ROWS, p->out.rows),
           width = GGUF_MIN(PANEL, p->out.columns - column);
    (void)worker;
    if (!p->blocks)
        quant_gemm(bottom - top, width, x->rows, quant_transposed(cpu_row(x, 0) + top, x->stride),
                   quant_rows(cpu_row(y, 0) + column, y->stride), cpu_row(&p->out, top) + column,
                   p->out.stride, true);
    for (size_t row = top; p->blocks && row < bottom; row += LINES)
        for (size_t t = 0; t < x->rows; t += BAND)
            quant_narrow_product(GGUF_MIN(LINES, bottom - row), width, GGUF_MIN(BAND, x->rows - t),
                                 blocks_of(p, t, QUANT_LEFT, row), blocks_of(p, t, QUANT_RIGHT, column),
                                 cpu_row(&p->out, row) + column, p->out.stride, true);
}

/* The scratch has room for two bands of both sides, as for a Gram matrix of the wider. */
static void add_product(quant_device *d, quant_buffer out, quant_buffer x, quant_buffer y) {
    const cpu_device *cpu = cpu_flush(d);
    bool is_rough = cpu->precision >= QUANT_CLOSE && GGUF_MIN(out.rows, out.columns) >= LEAST_ROUGH;
    size_t across = gguf_div_up(out.columns, PANEL);
    for (size_t t = 0; t < x.rows; t += QUANT_BLOCK_DEPTH) {
        size_t depth = GGUF_MIN(QUANT_BLOCK_DEPTH, x.rows - t);
        product p = { out,
                      { quant_buffer_rows(x, t, depth), quant_buffer_rows(y, t, depth) },
                      is_rough && depth >= QUANT_NARROW_ROTATION ? cpu->scratch : NULL };
        if (p.blocks) gguf_pool_run(cpu->pool, gguf_div_up(out.rows, PANEL) + across, pack_panel, &p);
        gguf_pool_run(cpu->pool, gguf_div_up(out.rows, TASK_ROWS) * across, multiply_part, &p);
    }
}

/* H = F^T diag(weight) F, by positions. Each of the two substitutions leaves its results negated, so that
 * products add, and the signs cancel. */
typedef struct {
    quant_buffer x, feed;
    const float *weight;
    const uint32_t *order;
    size_t rows;    /* Of a task, */
    float *scratch; /* which has one row here. */
} solving;

/* x becomes -x F^-1. */
static void substitute_forward(const solving *s, quant_buffer x) {
    for (size_t first = 0; first < x.columns; first += PANEL) {
        size_t end = GGUF_MIN(first + PANEL, x.columns);
        if (first)
            quant_gemm(x.rows, end - first, first, quant_rows(cpu_row(&x, 0), x.stride),
                       quant_rows(cpu_row(&s->feed, 0) + first, s->feed.stride), cpu_row(&x, 0) + first,
                       x.stride, true);
        for (size_t p = first; p < end; p++) {
            const float *feed = cpu_row(&s->feed, p);
            for (size_t t = 0; t < x.rows; t++) {
                float *row = cpu_row(&x, t);
                row[p] = -row[p];
                cpu_add(row + p + 1, feed + p + 1, end - p - 1, row[p]);
            }
        }
    }
}

/* x becomes -x F^-T. */
static void substitute_back(const solving *s, quant_buffer x) {
    for (size_t end = x.columns, first; end; end = first) {
        first = (end - 1) / PANEL * PANEL;
        if (end < x.columns)
            quant_gemm(x.rows, end - first, x.columns - end, quant_rows(cpu_row(&x, 0) + end, x.stride),
                       quant_transposed(cpu_row(&s->feed, first) + end, s->feed.stride),
                       cpu_row(&x, 0) + first, x.stride, true);
        for (size_t p = end; p-- > first;) {
            const float *feed = cpu_row(&s->feed, p);
            for (size_t t = 0; t < x.rows; t++) {
                float *row = cpu_row(&x, t);
                row[p] = -row[p] - cpu_dot(row + p + 1, feed + p + 1, end - p - 1);
            }
        }
    }
}

static void solve_rows(void *context, size_t task, unsigned worker) {
    const solving *s = context;
    quant_buffer x = quant_buffer_rows(s->x, task * s->rows, GGUF_MIN(s->rows, s->x.rows - task * s->rows));
    size_t n = x.columns;
    float *copy = s->scratch + task * n;
    (void)worker;
    for (size_t t = 0; t < x.rows; t++) {
        float *row = cpu_row(&x, t);
        memcpy(copy, row, n * sizeof *row);
        for (size_t p = 0; p < n; p++) row[p] = copy[s->order[p]];
    }
    substitute_forward(s, x);
    for (size_t t = 0; t < x.rows; t++)
        for (size_t p = 0; p < n; p++) cpu_row(&x, t)[p] /= s->weight[p];
    substitute_back(s, x);
    for (size_t t = 0; t < x.rows; t++) {
        float *row = cpu_row(&x, t);
        memcpy(copy, row, n * sizeof *row);
        for (size_t p = 0; p < n; p++) row[s->order[p]] = copy[p];
    }
}

static void solve(quant_device *d, quant_buffer x, quant_buffer feed, quant_buffer weight,
                  quant_buffer order) {
    const cpu_device *cpu = cpu_flush(d);
    size_t rows = GGUF_MIN(gguf_div_up(x.rows, gguf_pool_cores(cpu->pool)), TASK_ROWS);
    solving s = { x,
                  feed,
                  cpu_row(&weight, 0),
                  (const uint32_t *)cpu_row(&order, 0),
                  GGUF_MAX(rows, gguf_div_up(x.rows, QUANT_BLOCK_DEPTH)),
                  cpu->scratch };
    if (x.rows) gguf_pool_run(cpu->pool, gguf_div_up(x.rows, s.rows), solve_rows, &s);
}

void cpu_add_least_squares(quant_device *table) {
    table->add_product = add_product;
    table->solve = solve;
}
