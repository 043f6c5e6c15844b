/* A weight matrix, in any type that can be decoded, times rows of inputs. No result depends on the number of
 * threads, or on which other rows or tokens are in the same call. */
#ifndef QUANT_MATMUL_H
#define QUANT_MATMUL_H

#include "libgguf/dtype.h"
#include "libgguf/support/pool.h"

typedef struct {
    gguf_dtype dtype;
    const void *data;
    size_t rows, columns;
} quant_matrix;

typedef enum {
    QUANT_AS_USED, /* Quantized weights meet 8-bit inputs, as in llama.cpp. The rest is F32. */
    QUANT_EXACT,   /* All in F32. */
    QUANT_ROUGH, /* As used, and BF16 weights meet BF16 inputs where the CPU is faster so. For statistics. */
} quant_precision;

typedef struct {
    gguf_pool *pool;
    quant_precision precision;
    void *scratch; /* Of quant_matmul_scratch() bytes, aligned for floats. */
} quant_multiplier;

size_t quant_matmul_scratch(size_t tokens, size_t columns);

/* y[t][i] = the sum over j of w[i][j] * x[t][j]. The rows of `y` lie `y_row` apart. */
void quant_matmul(const quant_multiplier *m, const quant_matrix *w, const float *x, size_t tokens, float *y,
                  size_t y_row);
/* The same for one token, without unpacking the weights: much faster, and equal only to within rounding. */
void quant_matvec(const quant_multiplier *m, const quant_matrix *w, const float *x, float *y);

#endif
