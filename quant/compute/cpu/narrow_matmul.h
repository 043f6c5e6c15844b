/* Float weights times inputs, both in the narrow integers of quant/kernels/narrow.h.
 *
 * The inputs of a column may be a thousand times the others, and its weights as much smaller. So each column
 * of weights is divided by its RMS, which multiplies its inputs instead. The error is then that of a float
 * format, however a model shares the sizes out between the two. */
#ifndef QUANT_COMPUTE_CPU_NARROW_MATMUL_H
#define QUANT_COMPUTE_CPU_NARROW_MATMUL_H

#include "quant/compute/cpu/multiplier.h"
#include "quant/kernels/narrow.h"

/* The inputs that some products share. */
typedef struct {
    bool in_shorts;
    size_t tokens, columns;
    quant_narrow_block *blocks; /* All the tokens of the first columns, then of the next. */
    float *scales, *inverses;
} narrow_inputs;

size_t narrow_inputs_bytes(size_t tokens, size_t columns);
/* Whether the precision allows it, and it is faster. */
bool narrow_suits(const quant_multiplier *m, const quant_product *products, size_t count);
/* Lays them out in the scratch, and finds the scales. */
narrow_inputs narrow_inputs_for(const quant_multiplier *m, const quant_product *products, size_t count,
                                size_t tokens);
/* `values` are the rows of a block of tokens, from `first` on. */
void narrow_inputs_pack(const narrow_inputs *x, const float *values, size_t first, size_t count);

/* For up to QUANT_NARROW_PANEL rows of weights, and tokens that start with a block. */
void narrow_multiply(const narrow_inputs *x, size_t first, size_t count, const quant_product *product);

#endif
