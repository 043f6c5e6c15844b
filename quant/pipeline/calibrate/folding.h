/* Folding multiplies the columns of a matrix by scales, and divides whatever makes its input by the same. The
 * model computes what it did, but the columns where errors matter most now stand out from their blocks'
 * noise. The blocks' descriptors say where a layer allows it. */
#ifndef QUANT_PIPELINE_CALIBRATE_FOLDING_H
#define QUANT_PIPELINE_CALIBRATE_FOLDING_H

#include "libgguf/arch/inputs.h"

/* Gives the columns that one of the producer's rows makes the mean of their values, which are logarithms of
 * scales. */
void fold_average_repeats(const gguf_producer *p, float *logs);
/* A divisor for each of the producer's `rows`. */
void fold_divisors(const gguf_producer *p, size_t rows, const float *scales, float *divisors);

#endif
