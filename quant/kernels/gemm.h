/* Products of float matrices on one thread. Every element is summed in a fixed order, so cutting a product
 * into parts, by rows or by columns, changes no bit of it. */
#ifndef QUANT_KERNELS_GEMM_H
#define QUANT_KERNELS_GEMM_H

#include "quant/kernels/kernels.h"

/* Element (i, j) is data[i * row + j * step]. One of the strides is 1. */
typedef struct {
    const float *data;
    size_t row, step;
} quant_view;

static inline quant_view quant_rows(const float *data, size_t stride) {
    return (quant_view){ data, stride, 1 };
}
static inline quant_view quant_transposed(const float *data, size_t stride) {
    return (quant_view){ data, 1, stride };
}

/* c = a b, or with `add` c += a b. `a` is rows by depth, `b` depth by columns, and depth is not 0. */
void quant_gemm(size_t rows, size_t columns, size_t depth, quant_view a, quant_view b, float *c, size_t c_row,
                bool add);

/* The pieces, for callers whose `b` is not made of floats. They pack a block of it, which stays in the
 * level 2 cache while every strip of `a` passes by. */
enum { QUANT_BLOCK_COLUMNS = 64, QUANT_BLOCK_DEPTH = 512 };

/* For rows as short as a panel's. */
void quant_copy_rows(float *to, size_t to_row, const float *from, size_t from_row, size_t rows,
                     size_t columns);

/* Cuts `depth` into equal parts of at most `most`, each a multiple of `unit`. */
size_t quant_block_depth(size_t depth, size_t most, size_t unit);

/* Computes the part of c that one strip and one panel make. */
typedef void quant_tile_function(const void *context, size_t first_row, size_t rows, size_t first_column,
                                 float *c, size_t c_row, bool add);
/* Calls `tile` for every strip and panel. A last panel that is not full goes through a buffer. */
void quant_for_each_tile(size_t rows, size_t columns, quant_tile_function *tile, const void *context,
                         float *c, size_t c_row, bool add);

/* c = a b for a `b` in panels of `depth` words by the kernels' panel width. */
void quant_gemm_packed(size_t rows, size_t columns, size_t depth, quant_view a, const float *panels, float *c,
                       size_t c_row, bool add);

#endif
