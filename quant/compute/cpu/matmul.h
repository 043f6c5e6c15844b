/* Weight matrices, in any type that can be decoded, times rows of inputs. No result depends on the number of
 * threads, or on which other rows or tokens are in the same call. */
#ifndef QUANT_COMPUTE_CPU_MATMUL_H
#define QUANT_COMPUTE_CPU_MATMUL_H

#include "libgguf/support/pool.h"
#include "quant/compute/ops.h"

typedef struct {
    gguf_pool *pool;
    quant_precision precision;
    void *scratch; /* Of quant_matmul_scratch() bytes, aligned for floats. */
} quant_multiplier;

size_t quant_matmul_scratch(size_t tokens, size_t columns);

typedef struct {
    const float *values; /* A row for each token. */
    size_t tokens;
    /* For tokens that are being generated: multiplies without building panels, which is faster up to a dozen
     * tokens. A token's result is the same to the bit in any company, but equals that of the other way only
     * to within rounding. */
    bool is_decode;
    /* Optional. Fills a token's row, on any thread, just before that is rounded. It is called for all tokens
     * before any `y` is written. */
    void (*prologue)(const void *context, size_t token);
    const void *context;
} quant_inputs;

/* y[t][i] = the sum over j of w[i][j] * x[t][j]. The rows of `y` lie `y_row` apart. */
typedef struct {
    const quant_matrix *w;
    float *y;
    size_t y_row;
} quant_product;

/* Matrices that share their inputs also share the rounding of those, and one loop of the pool. */
void quant_multiply(const quant_multiplier *m, const quant_inputs *x, const quant_product *products,
                    size_t count);

#endif
