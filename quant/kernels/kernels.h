/* The kernel table. Plain C fills it, and each instruction set that the CPU has overrides entries.
 *
 * Most kernels are written once, in a *_tmpl.h file, over the vector type of a vector_*.h file. The plain C
 * build of a template has vectors of one lane. */
#ifndef QUANT_KERNELS_KERNELS_H
#define QUANT_KERNELS_KERNELS_H

#include "quant/feedback.h"

enum {
    QUANT_MAX_LANES = 16,
    QUANT_MAX_PANEL = 32, /* The columns of a product that one kernel call makes, */
    QUANT_STRIP = 6,      /* and the most rows. */
};

/* Rows of inputs rounded to 8 bits, for one format: each of its groups has a scale, and a sum of its values.
 */
typedef struct {
    int8_t *levels;
    float *steps, *sums;
    size_t columns; /* Of a whole row. */
} quant_bytes;

/* `depth` columns of a panel of weight rows, as quant_expand() gives them but transposed, so that the rows
 * lie side by side. The levels are transposed in words of four. */
typedef struct {
    const uint8_t *levels;
    const float *steps, *offsets;
} quant_byte_panel;

/* c[i][j] = (or +=) the sum over k < depth of a[i * a_row + k * a_step] * panel[k][j], for i < rows <=
 * QUANT_STRIP and every j of the panel. The sum runs in the order of k, so no result depends on `rows`. */
typedef void quant_strip_kernel(size_t rows, size_t depth, const float *a, size_t a_row, size_t a_step,
                                const float *panel, float *c, size_t c_row, bool add);

/* One row of `count` weights times one row of inputs. */
typedef float quant_byte_dot(const quant_format *format, const void *weights, const quant_bytes *x,
                             size_t count);

typedef struct {
    /* The 16-bit side needs no alignment. */
    void (*from_f16)(const void *in, float *out, size_t count);
    void (*from_bf16)(const void *in, float *out, size_t count);
    void (*to_f16)(const float *in, void *out, size_t count);
    void (*to_bf16)(const float *in, void *out, size_t count);
    /* out[j][i] = in[i][j] for words of 32 bits. Strides count words. */
    void (*transpose)(const void *in, size_t in_row, size_t rows, size_t columns, void *out, size_t out_row);

    bool (*encode)(const quant_format *format, const float *in, size_t rows, size_t columns,
                   const float *importance, void *out);

    bool (*round_with_feedback)(const quant_feedback *fb, const quant_format *format, const float *in,
                                size_t rows, float *scratch, void *out, float *losses);

    size_t panel;
    quant_strip_kernel *strip;
    quant_strip_kernel
        *strip_bf16; /* Each word of both operands is two BF16. NULL without the instruction. */
    /* The same for quantized weights. `x` starts at the strip's first row and the panel's first column. */
    void (*strip_bytes)(const quant_format *format, size_t rows, size_t depth, const quant_bytes *x,
                        const quant_byte_panel *panel, float *c, size_t c_row, bool add);
    void (*round_to_bytes)(const quant_format *format, const float *in, const quant_bytes *out);
    float (*dot)(gguf_dtype dtype, const void *weights, const float *x, size_t count); /* F32, F16 or BF16. */
    quant_byte_dot *dot_bytes;

    float (*max)(const float *x, size_t count);
    /* x = exp(scale * (x - shift)), which must not overflow. Returns the sum. */
    float (*exp_sum)(float *x, size_t count, float shift, float scale);
    void (*swiglu)(float *up, const float *gate, size_t count); /* up *= silu(gate) */
    void (*gelu)(float *x, size_t count);                       /* The tanh form. */
} quant_kernels;

/* Each level has all that the one before it has. */
typedef enum {
    QUANT_CPU_SCALAR,
    QUANT_CPU_AVX2,
    QUANT_CPU_AVX512,
    QUANT_CPU_AVX512_VNNI,
    QUANT_CPU_AVX512_BF16,
    QUANT_CPU_COUNT
} quant_cpu;

const char *quant_cpu_name(quant_cpu cpu);
/* The highest level that the CPU, the operating system and GGUF_CPU allow. */
quant_cpu quant_cpu_best(void);

const quant_kernels *quant_active(void);
/* For the kernel harness: switches the whole library to a level up to the best. Not thread-safe. */
void quant_activate(quant_cpu cpu);

/* The first of the largest of `count` > 0 finite values. */
static inline size_t quant_index_of_max(const float *x, size_t count) {
    size_t index = 0;
    for (float largest = quant_active()->max(x, count); x[index] < largest;) index++;
    return index;
}

void quant_kernels_add_scalar(quant_kernels *kernels);
void quant_kernels_add_avx2(quant_kernels *kernels);
void quant_kernels_add_avx512(quant_kernels *kernels);
void quant_kernels_add_avx512_vnni(quant_kernels *kernels);
void quant_kernels_add_avx512_bf16(quant_kernels *kernels);

#endif
