#include "quant/kernels/gemm.h"

#include <stdalign.h>
#include <string.h>

#include "libgguf/support/memory.h"

size_t quant_block_depth(size_t depth, size_t most, size_t unit) {
    return gguf_round_up(gguf_div_up(depth, gguf_div_up(depth, most)), unit);
}

void quant_for_each_tile(size_t rows, size_t columns, quant_tile_function *tile, const void *context,
                         float *c, size_t c_row, bool add) {
    size_t panel = quant_active()->panel;
    for (size_t row = 0; row < rows; row += QUANT_STRIP, c += QUANT_STRIP * c_row) {
        size_t height = GGUF_MIN(QUANT_STRIP, rows - row), column = 0;
        for (; column + panel <= columns; column += panel)
            tile(context, row, height, column, c + column, c_row, add);
        if (column == columns) continue;
        float edge[QUANT_STRIP][QUANT_MAX_PANEL];
        tile(context, row, height, column, edge[0], QUANT_MAX_PANEL, false);
        for (size_t i = 0; i < height; i++)
            for (size_t j = column; j < columns; j++)
                c[i * c_row + j] = add ? c[i * c_row + j] + edge[i][j - column] : edge[i][j - column];
    }
}

typedef struct {
    quant_strip_kernel *strip;
    size_t depth;
    quant_view a;
    const float *panels;
} packed_product;

static void packed_tile(const void *context, size_t first_row, size_t rows, size_t first_column, float *c,
                        size_t c_row, bool add) {
    const packed_product *p = context;
    p->strip(rows, p->depth, p->a.data + first_row * p->a.row, p->a.row, p->a.step,
             p->panels + first_column * p->depth, c, c_row, add);
}

void quant_gemm_packed(size_t rows, size_t columns, size_t depth, quant_view a, const float *panels, float *c,
                       size_t c_row, bool add) {
    quant_for_each_tile(rows, columns, packed_tile,
                        &(packed_product){ quant_active()->strip, depth, a, panels }, c, c_row, add);
}

/* For a panel's width, a call to memcpy() would cost more than the copy. */
static inline void copy_floats(float *to, const float *from, size_t count) {
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        memcpy(to + i, from + i, 8 * sizeof *to);
        __asm__(""); /* Or the compiler makes a call of the loop. */
    }
    if (i < count) memcpy(to + i, from + i, (count - i) * sizeof *to);
}

void quant_copy_rows(float *to, size_t to_row, const float *from, size_t from_row, size_t rows,
                     size_t columns) {
    for (size_t i = 0; i < rows; i++) copy_floats(to + i * to_row, from + i * from_row, columns);
}

static void pack(const quant_kernels *kernels, quant_view b, size_t columns, size_t depth, float *panels) {
    size_t panel = kernels->panel;
    for (size_t column = 0; column < columns; column += panel, panels += panel * depth) {
        size_t width = GGUF_MIN(panel, columns - column);
        const float *from = b.data + column * b.step;
        if (width < panel) memset(panels, 0, panel * depth * sizeof *panels);
        if (b.step != 1)
            kernels->transpose(from, b.step, width, depth, panels, panel);
        else
            quant_copy_rows(panels, panel, from, b.row, depth, width);
    }
}

void quant_gemm(size_t rows, size_t columns, size_t depth, quant_view a, quant_view b, float *c, size_t c_row,
                bool add) {
    const quant_kernels *kernels = quant_active();
    alignas(64) float panels[QUANT_BLOCK_COLUMNS * QUANT_BLOCK_DEPTH];
    for (size_t k = 0, block = quant_block_depth(depth, QUANT_BLOCK_DEPTH, 1); k < depth; k += block) {
        size_t part = GGUF_MIN(block, depth - k);
        quant_view a_part = { a.data + k * a.step, a.row, a.step };
        for (size_t column = 0; column < columns; column += QUANT_BLOCK_COLUMNS) {
            size_t width = GGUF_MIN(QUANT_BLOCK_COLUMNS, columns - column);
            pack(kernels, (quant_view){ b.data + k * b.row + column * b.step, b.row, b.step }, width, part,
                 panels);
            quant_gemm_packed(rows, width, part, a_part, panels, c + column, c_row, add || k);
        }
    }
}
