/* What matmul.h and narrow_matmul.h both take. */
#ifndef QUANT_COMPUTE_CPU_MULTIPLIER_H
#define QUANT_COMPUTE_CPU_MULTIPLIER_H

#include "libgguf/support/pool.h"
#include "quant/compute/ops.h"

typedef struct {
    gguf_pool *pool;
    quant_precision precision;
    void *scratch; /* Of quant_matmul_scratch() bytes, aligned for floats. */
} quant_multiplier;

/* y[t][i] = the sum over j of w[i][j] * x[t][j]. The rows of `y` lie `y_row` apart. */
typedef struct {
    const quant_matrix *w;
    float *y;
    size_t y_row;
} quant_product;

#endif
