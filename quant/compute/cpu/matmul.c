#include "quant/compute/cpu/matmul.h"

#include <stdalign.h>
#include <string.h>

#include "libgguf/support/memory.h"
#include "quant/compute/cpu/narrow_matmul.h"
#include "quant/kernels/gemm.h"
#include "quant/kernels/values.h"

enum {
    TASKS_A_THREAD = 8,                      /* So that none waits long for the last. */
    LEAST_TOKENS_PER_TASK = 8 * QUANT_STRIP, /* With fewer, unpacking the weights again costs too much. */
    LEAST_BYTES_PER_TASK = 1 << 16,          /* Of weights when decoding: long runs for the prefetcher. */
};

/* Products of one type, which take their inputs in one form. */
typedef struct {
    const quant_kernels *kernels;
    const quant_inputs *x;
    const quant_product *products;
    gguf_dtype dtype;
    size_t columns, row_bytes;
    bool runs_prologue;
    const quant_format *format; /* Set if the inputs are rounded to bytes: */
    quant_dotted *dotted;       /* here when decoding, */
    uint8_t *strips;            /* and otherwise here. */
    quant_byte_sizes sizes;
    narrow_inputs narrow; /* Has blocks if both sides are rounded. */
    size_t rows_per_task, tokens_per_task;
} batch;

/* One task's part of a product. */
typedef struct {
    const batch *b;
    const uint8_t *weights;
    size_t rows, first_token, tokens;
    float *y;
    size_t y_row;
} part;

size_t quant_matmul_scratch(size_t tokens, size_t columns) {
    size_t strips = QUANT_MOST_STRIP_BYTES * gguf_round_up(tokens, QUANT_STRIP) * columns,
           dotted = tokens * gguf_div_up(columns, QUANT_MAX_BLOCK) * sizeof(quant_dotted);
    return GGUF_MAX(GGUF_MAX(strips, dotted), narrow_inputs_bytes(tokens, columns));
}

static uint8_t *strip_at(const batch *b, size_t token, size_t column) {
    return b->strips + (token / QUANT_STRIP * b->columns + column) / b->format->group * b->sizes.strip;
}

static void round_tokens(const batch *b, size_t first, size_t count) {
    for (size_t t = first; t < first + count; t++)
        b->kernels->pack_dotted(b->format, b->x->values + t * b->columns, b->columns, b->dotted + t,
                                b->x->tokens);
}

static size_t strip_tokens(const batch *b) { return b->narrow.blocks ? QUANT_NARROW_LINES : QUANT_STRIP; }

static void prepare_strip(void *context, size_t strip, unsigned worker) {
    const batch *b = context;
    size_t first = strip * strip_tokens(b), count = GGUF_MIN(strip_tokens(b), b->x->tokens - first);
    const float *values = b->x->values + first * b->columns;
    (void)worker;
    for (size_t i = 0; b->runs_prologue && i < count; i++) b->x->prologue(b->x->context, first + i);
    if (b->strips)
        b->kernels->pack_strip(b->format, values, count, b->columns, strip_at(b, first, 0));
    else if (b->format)
        round_tokens(b, first, count);
    else if (b->narrow.blocks)
        narrow_inputs_pack(&b->narrow, values, first, count);
}

static void prepare_inputs(const quant_multiplier *m, batch *b, size_t count) {
    if (m->precision != QUANT_EXACT) b->format = quant_format_of(b->dtype);
    if (b->format && b->x->is_decode) {
        b->dotted = m->scratch;
    } else if (b->format) {
        b->strips = m->scratch;
        b->sizes = b->kernels->byte_sizes(b->format);
    } else if (!b->x->is_decode && narrow_suits(m, b->products, count)) {
        b->narrow = narrow_inputs_for(m, b->products, count, b->x->tokens);
    }
    if (b->runs_prologue || b->format || b->narrow.blocks)
        gguf_pool_run(m->pool, gguf_div_up(b->x->tokens, strip_tokens(b)), prepare_strip, b);
}

/* Each of these two unpacks `depth` columns of the part's weights once, and multiplies all its tokens. */

static void multiply_floats(const part *p, size_t column, size_t depth) {
    const batch *b = p->b;
    alignas(64) float panels[QUANT_BLOCK_COLUMNS * QUANT_BLOCK_DEPTH], decoded[8 * QUANT_BLOCK_DEPTH];
    size_t panel = b->kernels->panel, bytes = gguf_dtype_bytes(b->dtype, depth);
    const uint8_t *weights = p->weights + gguf_dtype_bytes(b->dtype, column);
    if (p->rows % panel) memset(panels, 0, sizeof panels);
    for (size_t first = 0; first < p->rows; first += 8, weights += 8 * b->row_bytes) {
        size_t count = GGUF_MIN(8, p->rows - first);
        for (size_t i = 0; i < count; i++) {
            /* These pieces of rows are too short for the CPU to see them coming. */
            for (size_t at = 0; at < bytes; at += 64)
                quant_prefetch_far(weights, (i + 8) * b->row_bytes + at);
            quant_decode(b->dtype, weights + i * b->row_bytes, decoded + i * depth, depth);
        }
        b->kernels->transpose(decoded, depth, count, depth,
                              panels + first / panel * panel * depth + first % panel, panel);
    }
    quant_view x = quant_rows(b->x->values + p->first_token * b->columns + column, b->columns);
    quant_gemm_packed(p->tokens, p->rows, depth, x, panels, p->y, p->y_row, column > 0);
}

typedef struct {
    const quant_kernels *kernels;
    const quant_format *format;
    const uint8_t *strips, *panels;
    size_t depth, token_bytes, row_bytes; /* How far each token moves a strip, and each row a panel. */
} byte_block;

static void byte_tile(const void *context, size_t token, size_t tokens, size_t row, float *c, size_t c_row,
                      bool add) {
    const byte_block *b = context;
    b->kernels->strip_bytes(b->format, tokens, b->depth, b->strips + token * b->token_bytes,
                            QUANT_STRIP * b->token_bytes, b->panels + row * b->row_bytes, c, c_row, add);
}

static void multiply_bytes(const part *p, size_t column, size_t depth) {
    const batch *b = p->b;
    alignas(64) uint8_t panels[QUANT_MOST_STRIP_BYTES * QUANT_BLOCK_COLUMNS * QUANT_BYTE_DEPTH];
    size_t panel = b->kernels->panel, group = b->format->group;
    byte_block block = { .kernels = b->kernels,
                         .format = b->format,
                         .strips = strip_at(b, p->first_token, column),
                         .panels = panels,
                         .depth = depth,
                         .token_bytes = b->columns / group * b->sizes.strip / QUANT_STRIP,
                         .row_bytes = depth / group * b->sizes.panel / panel };
    const uint8_t *weights = p->weights + gguf_dtype_bytes(b->dtype, column);
    for (size_t row = 0; row < p->rows; row += panel)
        b->kernels->pack_panel(b->format, weights + row * b->row_bytes, b->row_bytes,
                               GGUF_MIN(panel, p->rows - row), depth, panels + row * block.row_bytes);
    quant_for_each_tile(p->tokens, p->rows, byte_tile, &block, p->y, p->y_row, column > 0);
}

static void dot_floats(const part *p, const uint8_t *weights, float *y) {
    const batch *b = p->b;
    bool is_plain = b->dtype == GGUF_F32 || b->dtype == GGUF_F16 || b->dtype == GGUF_BF16;
    size_t depth = is_plain ? b->columns : QUANT_BLOCK_DEPTH;
    float decoded[QUANT_BLOCK_DEPTH];
    for (size_t column = 0; column < b->columns; column += depth) {
        size_t count = GGUF_MIN(depth, b->columns - column);
        if (!is_plain) quant_decode(b->dtype, weights + gguf_dtype_bytes(b->dtype, column), decoded, count);
        for (size_t t = 0; t < p->tokens; t++) {
            const float *x = b->x->values + (p->first_token + t) * b->columns + column;
            float sum = is_plain ? b->kernels->dot(b->dtype, weights, x, count)
                                 : b->kernels->dot(GGUF_F32, decoded, x, count);
            y[t * p->y_row] = column ? y[t * p->y_row] + sum : sum;
        }
    }
}

static void multiply_for_decode(const part *p) {
    const batch *b = p->b;
    if (b->format) {
        quant_dotted_rows x = { b->dotted + p->first_token, b->x->tokens, p->tokens, b->columns };
        b->kernels->dot_bytes(b->format, p->weights, p->rows, &x, p->y, p->y_row);
    } else {
        for (size_t row = 0; row < p->rows; row++) dot_floats(p, p->weights + row * b->row_bytes, p->y + row);
    }
}

static size_t row_tasks(const batch *b, const quant_product *product) {
    return gguf_div_up(product->w->rows, b->rows_per_task);
}

static void multiply_part(void *context, size_t task, unsigned worker) {
    const batch *b = context;
    const quant_product *product = b->products;
    size_t token_tasks = gguf_div_up(b->x->tokens, b->tokens_per_task),
           token = task % token_tasks * b->tokens_per_task;
    (void)worker;
    for (task /= token_tasks; task >= row_tasks(b, product); product++) task -= row_tasks(b, product);
    size_t row = task * b->rows_per_task;
    part p = { b,
               (const uint8_t *)product->w->data + row * b->row_bytes,
               GGUF_MIN(b->rows_per_task, product->w->rows - row),
               token,
               GGUF_MIN(b->tokens_per_task, b->x->tokens - token),
               product->y + token * product->y_row + row,
               product->y_row };
    if (b->x->is_decode) {
        multiply_for_decode(&p);
        return;
    }
    if (b->narrow.blocks) {
        quant_matrix w = { b->dtype, p.weights, p.rows, b->columns };
        narrow_multiply(&b->narrow, p.first_token, p.tokens, &(quant_product){ &w, p.y, p.y_row });
        return;
    }
    size_t depth = quant_block_depth(b->columns, b->format ? QUANT_BYTE_DEPTH : QUANT_BLOCK_DEPTH,
                                     GGUF_MAX(gguf_dtype_info_of(b->dtype)->block_values, 2));
    for (size_t column = 0; column < b->columns; column += depth)
        (b->format ? multiply_bytes : multiply_floats)(&p, column, GGUF_MIN(depth, b->columns - column));
}

/* Large tasks reuse the inputs and the unpacked weights best, but every thread must get several. Threads
 * beyond the cores take none, so only a few of them count. */
static size_t cut_into_tasks(batch *b, size_t count, const gguf_pool *pool) {
    unsigned threads = GGUF_MIN(gguf_pool_threads(pool), 4 * gguf_pool_cores(pool));
    size_t rows = 0, wanted = threads > 1 ? (size_t)TASKS_A_THREAD * threads : 1, tasks = 0,
           tokens = b->x->tokens;
    for (size_t i = 0; i < count; i++) rows += b->products[i].w->rows;
    if (b->x->is_decode) /* Whole cache lines of results. */
        b->rows_per_task =
            gguf_round_up(GGUF_MAX(rows / wanted, LEAST_BYTES_PER_TASK / b->row_bytes + 1), 16);
    else if (b->narrow.blocks)
        b->rows_per_task = QUANT_NARROW_PANEL;
    else
        b->rows_per_task = rows >= wanted * QUANT_BLOCK_COLUMNS ? QUANT_BLOCK_COLUMNS : QUANT_MAX_PANEL;
    for (size_t i = 0; i < count; i++) tasks += row_tasks(b, &b->products[i]);
    b->tokens_per_task = gguf_round_up(
        GGUF_MAX(gguf_div_up(tokens, gguf_div_up(wanted, GGUF_MAX(tasks, 1))), LEAST_TOKENS_PER_TASK),
        strip_tokens(b));
    if (b->x->is_decode) b->tokens_per_task = QUANT_MOST_DOTTED;
    return tasks * gguf_div_up(tokens, b->tokens_per_task);
}

void quant_multiply(const quant_multiplier *m, const quant_inputs *x, const quant_product *products,
                    size_t count) {
    for (size_t first = 0, end; first < count; first = end) {
        const quant_matrix *w = products[first].w;
        for (end = first + 1; end < count && products[end].w->dtype == w->dtype;) end++;
        batch b = { .kernels = quant_active(),
                    .x = x,
                    .products = products + first,
                    .dtype = w->dtype,
                    .columns = w->columns,
                    .row_bytes = gguf_dtype_bytes(w->dtype, w->columns),
                    .runs_prologue = x->prologue && !first };
        prepare_inputs(m, &b, end - first);
        gguf_pool_run(m->pool, cut_into_tasks(&b, end - first, m->pool), multiply_part, &b);
    }
}
