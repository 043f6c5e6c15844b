/* Rough products of float matrices, in bytes, on one thread.
 *
 * A line is a row of the left side or a column of the right. Up to 256 values of it are given fixed random
 * signs, rotated by Hadamard matrices and rounded to bytes that share one step. The rotation is the same on
 * both sides, so it leaves the product unchanged, and it spreads outliers over the line. An element's error
 * is about 1% of |left line| |right line| / sqrt(depth), or 1.6% on x86 without VNNI. It depends on those two
 * lines alone. A line is rounded alike on either side, so a Gram matrix stays positive semidefinite.
 *
 * Two sides in shorts, of 16 bits, take twice the time and err by 0.01%. */
#ifndef QUANT_KERNELS_NARROW_H
#define QUANT_KERNELS_NARROW_H

#include <stdalign.h>

#include "libgguf/support/memory.h"
#include "quant/kernels/gemm.h"

enum {
    QUANT_NARROW_DEPTH = 256,   /* The most values of a line in a block, */
    QUANT_NARROW_SHORTS = 128,  /* in bytes and in shorts. */
    QUANT_NARROW_ROTATION = 64, /* They are padded with zeros to a multiple of this. */
    QUANT_NARROW_LINES = 16,    /* In a block. */
    QUANT_NARROW_PANEL = 64,    /* The columns of a product that one kernel call makes. */
};

/* The order of the levels, and the starts, are the kernel's own. */
struct quant_narrow_block {
    alignas(64) int8_t levels[QUANT_NARROW_LINES * QUANT_NARROW_DEPTH];
    int32_t starts[QUANT_NARROW_DEPTH / QUANT_NARROW_ROTATION][QUANT_NARROW_LINES];
    float steps[QUANT_NARROW_LINES];
    bool has_shorts;
};

/* The blocks that the lines take. The right side has whole panels. */
static inline size_t quant_narrow_blocks(quant_side side, size_t lines) {
    bool is_right = side == QUANT_RIGHT || side == QUANT_RIGHT_SHORTS;
    return gguf_round_up(lines, is_right ? QUANT_NARROW_PANEL : QUANT_NARROW_LINES) / QUANT_NARROW_LINES;
}

/* Line i is x(i, k) * scales[k] for k < depth <= QUANT_NARROW_DEPTH. `scales` may be NULL. A line that is not
 * finite gives products that are not. */
void quant_narrow_pack(quant_side side, quant_view x, size_t lines, size_t depth, const float *scales,
                       quant_narrow_block *out);
/* The same for rows of any type that can be decoded. */
void quant_narrow_pack_rows(quant_side side, const quant_rowset *rows, const float *scales,
                            quant_narrow_block *out);

/* c[i][j] = (or +=) left line i . right line j. It is fastest if `c` is in the cache. */
void quant_narrow_product(size_t rows, size_t columns, size_t depth, const quant_narrow_block *left,
                          const quant_narrow_block *right, float *c, size_t c_row, bool add);

#endif
