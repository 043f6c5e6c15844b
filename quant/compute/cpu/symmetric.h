/* Symmetric matrices, on the GEMM kernels and on all threads. Only the upper triangle counts: what lies below
 * the diagonal is scratch. No result depends on the number of threads. */
#ifndef QUANT_COMPUTE_CPU_SYMMETRIC_H
#define QUANT_COMPUTE_CPU_SYMMETRIC_H

#include "quant/compute/cpu/matmul.h"

/* The floats of scratch, aligned to 64 bytes, that the multiplier needs for both calls. */
size_t quant_symmetric_scratch(size_t size);

/* h += the sum over t of (scales[t] x[t])^T (scales[t] x[t]), for `count` rows of `size`. `scales` may be
 * NULL. From QUANT_CLOSE on, it is the Gram matrix of inputs with about 1% of noise in each column, which is
 * like a damping of 0.01%. */
void quant_add_gram(const quant_multiplier *m, const float *x, size_t count, const float *scales, size_t size,
                    float *h);

/* Replaces h by the upper triangular U with U^T U = h. The caller knows that no eigenvalue is below `least`,
 * and a pivot that rounding has pushed under it is raised to it. From QUANT_CLOSE on, U^T U may differ from h
 * by a fraction of `least`. */
void quant_cholesky(const quant_multiplier *m, float *h, size_t size, float least);

#endif
