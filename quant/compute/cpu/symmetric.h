/* Symmetric matrices, on the GEMM kernels and on all threads. Only the upper triangle counts: what lies below
 * the diagonal is scratch. No result depends on the number of threads. */
#ifndef QUANT_COMPUTE_CPU_SYMMETRIC_H
#define QUANT_COMPUTE_CPU_SYMMETRIC_H

#include "libgguf/support/pool.h"

/* The floats of scratch that both calls need. */
size_t quant_symmetric_scratch(size_t size);

/* h += the sum over t of (scales[t] x[t])^T (scales[t] x[t]), for `count` rows of `size`. `scales` may be
 * NULL. */
void quant_add_gram(gguf_pool *pool, const float *x, size_t count, const float *scales, size_t size, float *h,
                    float *scratch);

/* Replaces h by the upper triangular U with U^T U = h. The caller knows that no eigenvalue is below `least`,
 * and a pivot that rounding has pushed under it is raised to it. */
void quant_cholesky(gguf_pool *pool, float *h, size_t size, float least, float *scratch);

#endif
