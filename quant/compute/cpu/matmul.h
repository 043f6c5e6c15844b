/* Weight matrices, in any type that can be decoded, times rows of inputs. No result depends on the number of
 * threads, or on which other tokens are in the same call. Below QUANT_CLOSE, none depends on the other rows
 * either. */
#ifndef QUANT_COMPUTE_CPU_MATMUL_H
#define QUANT_COMPUTE_CPU_MATMUL_H

#include "quant/compute/cpu/multiplier.h"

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

/* Matrices that share their inputs also share the rounding of those, and one loop of the pool. */
void quant_multiply(const quant_multiplier *m, const quant_inputs *x, const quant_product *products,
                    size_t count);

#endif
