#include "quant/compute/cpu/narrow_matmul.h"

#include <math.h>
#include <string.h>

#include "quant/kernels/values.h"

enum {
    LINES = QUANT_NARROW_LINES,
    PANEL = QUANT_NARROW_PANEL,
    SAMPLED_ROWS = 64, /* Of each matrix. A scale need only be of the right order. */
    MOST_TOKENS = 512, /* Whose sums stay in the level 2 cache. */
};

static size_t block_depth(bool in_shorts) { return in_shorts ? QUANT_NARROW_SHORTS : QUANT_NARROW_DEPTH; }

static size_t block_count(size_t tokens, size_t columns, bool in_shorts) {
    return quant_narrow_blocks(QUANT_LEFT, tokens) * gguf_div_up(columns, block_depth(in_shorts));
}

static quant_narrow_block *block_at(const narrow_inputs *x, size_t token, size_t column) {
    return x->blocks + block_count(x->tokens, column, x->in_shorts) + token / LINES;
}

size_t narrow_inputs_bytes(size_t tokens, size_t columns) {
    return block_count(tokens, columns, true) * sizeof(quant_narrow_block) + 2 * columns * sizeof(float) +
           alignof(quant_narrow_block);
}

bool narrow_suits(const quant_multiplier *m, const quant_product *products, size_t count) {
    const quant_matrix *w = products->w;
    size_t rows = 0;
    for (size_t i = 0; i < count; i++) rows += products[i].w->rows;
    if (rows < PANEL || w->columns < QUANT_NARROW_ROTATION) return false;
    return m->precision == QUANT_ROUGH ||
           (m->precision == QUANT_CLOSE && w->dtype != GGUF_F32 && quant_active()->narrow_tile_of_shorts);
}

/* Columns from `first` on. */
static quant_rowset piece_of(const quant_matrix *w, size_t first, size_t most) {
    return (quant_rowset){ w->dtype, (const char *)w->data + gguf_dtype_bytes(w->dtype, first),
                           gguf_dtype_bytes(w->dtype, w->columns), w->rows,
                           GGUF_MIN(most, w->columns - first) };
}

/* Pieces of rows are too short for the CPU to see them coming. */
static void prefetch_rows(const quant_rowset *w, size_t first, size_t end) {
    size_t bytes = gguf_dtype_bytes(w->dtype, w->size);
    for (size_t i = first; i < GGUF_MIN(end, w->count); i++)
        for (size_t at = 0; at < bytes + 63; at += 64) quant_prefetch_far(w->data, i * w->stride + at);
}

typedef struct {
    const narrow_inputs *x;
    const quant_product *products;
    size_t count;
} sampling;

static void add_sampled_squares(quant_rowset w, float *restrict sums) {
    size_t apart = w.count / SAMPLED_ROWS | 1; /* Odd, to meet every place in a head. */
    float row[QUANT_NARROW_DEPTH];
    w.stride *= apart, w.count = gguf_div_up(w.count, apart);
    prefetch_rows(&w, 0, w.count);
    for (size_t i = 0; i < w.count; i++) {
        quant_decode(w.dtype, (const char *)w.data + i * w.stride, row, w.size);
        for (size_t j = 0; j < w.size; j++) sums[j] += row[j] * row[j];
    }
}

/* The geometric mean of the positive ones, which outliers hardly move. */
static float typical_of(const float *sums, size_t count) {
    float logs = 0, positive = 0;
    for (size_t j = 0; j < count; j++)
        if (sums[j] > 0) logs += log2f(sums[j]), positive++;
    return positive > 0 ? exp2f(logs / positive) : 1;
}

static void find_scales(void *context, size_t task, unsigned worker) {
    const sampling *s = context;
    size_t first = task * QUANT_NARROW_DEPTH, count = GGUF_MIN(QUANT_NARROW_DEPTH, s->x->columns - first);
    float sums[QUANT_NARROW_DEPTH] = { 0 };
    (void)worker;
    for (size_t i = 0; i < s->count; i++) add_sampled_squares(piece_of(s->products[i].w, first, count), sums);
    /* A row outside the sample may have a weight where those in it have none, or next to none. */
    float typical = typical_of(sums, count), least = typical * 0x1p-20f;
    for (size_t j = 0; j < count; j++) {
        float scale = sqrtf(sums[j] > 0 ? GGUF_MAX(sums[j], least) : typical);
        s->x->scales[first + j] = scale;
        s->x->inverses[first + j] = 1 / scale;
    }
}

narrow_inputs narrow_inputs_for(const quant_multiplier *m, const quant_product *products, size_t count,
                                size_t tokens) {
    char *start = (char *)m->scratch + -(uintptr_t)m->scratch % alignof(quant_narrow_block);
    narrow_inputs x = { m->precision == QUANT_CLOSE, tokens, products->w->columns, (void *)start };
    x.scales = (float *)block_at(&x, 0, x.columns);
    x.inverses = x.scales + x.columns;
    gguf_pool_run(m->pool, gguf_div_up(x.columns, QUANT_NARROW_DEPTH), find_scales,
                  &(sampling){ &x, products, count });
    return x;
}

void narrow_inputs_pack(const narrow_inputs *x, const float *values, size_t first, size_t count) {
    for (size_t column = 0, depth = block_depth(x->in_shorts); column < x->columns; column += depth)
        quant_narrow_pack(
            x->in_shorts ? QUANT_LEFT_SHORTS : QUANT_LEFT, quant_rows(values + column, x->columns), count,
            GGUF_MIN(depth, x->columns - column), x->scales + column, block_at(x, first, column));
}

/* The panel stays in the level 1 cache while all the tokens pass, and meanwhile the next is fetched. */
static void multiply_block(const narrow_inputs *x, size_t first, size_t count, const quant_matrix *w,
                           size_t column, float (*sums)[PANEL]) {
    quant_narrow_block panel[PANEL / LINES];
    size_t depth = block_depth(x->in_shorts), share = gguf_div_up(w->rows, gguf_div_up(count, LINES));
    quant_rowset piece = piece_of(w, column, depth),
                 next = piece_of(w, GGUF_MIN(column + depth, w->columns), depth);
    quant_narrow_pack_rows(x->in_shorts ? QUANT_RIGHT_SHORTS : QUANT_RIGHT, &piece, x->inverses + column,
                           panel);
    const quant_narrow_block *left = block_at(x, first, column);
    for (size_t t = 0, row = 0; t < count; t += LINES, row += share) {
        prefetch_rows(&next, row, row + share);
        quant_narrow_product(GGUF_MIN(LINES, count - t), PANEL, piece.size, left++, panel, sums[t], PANEL,
                             column > 0);
    }
}

/* The rows of `y` would all fall into a few sets of the cache, so the sums gather apart. */
void narrow_multiply(const narrow_inputs *x, size_t first, size_t count, const quant_product *product) {
    alignas(64) float sums[MOST_TOKENS][PANEL];
    quant_rowset start = piece_of(product->w, 0, block_depth(x->in_shorts));
    prefetch_rows(&start, 0, start.count);
    for (size_t done = 0; done < count; done += MOST_TOKENS) {
        size_t part = GGUF_MIN(MOST_TOKENS, count - done);
        for (size_t column = 0; column < x->columns; column += start.size)
            multiply_block(x, first + done, part, product->w, column, sums);
        for (size_t t = 0; t < part; t++)
            memcpy(product->y + (done + t) * product->y_row, sums[t], start.count * sizeof(float));
    }
}
