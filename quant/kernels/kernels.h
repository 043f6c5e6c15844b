/* The kernel table. Plain C fills it, and each instruction set that the CPU has overrides entries.
 *
 * Most kernels are written once, in a *_tmpl.h file, over the vector type of a vector_*.h file. The plain C
 * build of a template has vectors of one lane. */
#ifndef QUANT_KERNELS_KERNELS_H
#define QUANT_KERNELS_KERNELS_H

#include "libgguf/support/pool.h"
#include "quant/kernels/feedback_factor.h"

enum {
    QUANT_MAX_LANES = 16,
    QUANT_MAX_PANEL = 32,       /* The columns of a product that one kernel call makes, */
    QUANT_STRIP = 6,            /* and the most rows. */
    QUANT_BYTE_DEPTH = 1024,    /* The most columns of weights in a panel of the integer GEMM. */
    QUANT_MOST_DOTTED = 16,     /* The most tokens that dot_bytes takes. */
    QUANT_MOST_STRIP_BYTES = 3, /* For each value in a strip or a panel of it. */
};

/* A row of inputs rounded to 8 bits, for one format: each of its groups has a scale, and a sum of its values.
 */
typedef struct {
    int8_t *levels;
    float *steps, *sums;
    size_t columns;
} quant_bytes;

/* 256 such inputs of one token, as dot_bytes takes them. The order within each array is the kernel's own. */
typedef struct {
    int8_t levels[QUANT_MAX_BLOCK];
    float steps[QUANT_MAX_GROUPS];
    union {
        float sums[QUANT_MAX_GROUPS];
        int32_t starts[QUANT_MAX_GROUPS];
    };
} quant_dotted;

/* Inputs from column 256 * i on are at blocks[i * stride + token]. */
typedef struct {
    const quant_dotted *blocks;
    size_t stride, tokens, columns;
} quant_dotted_rows;

/* `count` rows of `size` values of F32, F16 or Q8_0, which start `stride` bytes apart. */
typedef struct {
    gguf_dtype dtype;
    const void *data;
    size_t stride, count, size;
} quant_rowset;

static inline size_t quant_input_block(const quant_format *format) { return format->block == 256 ? 256 : 32; }

/* The bytes that one group of columns takes in the integer GEMM's operands. Their layout is the kernel's own.
 */
typedef struct {
    size_t strip, panel;
} quant_byte_sizes;

/* c[i][j] = (or +=) the sum over k < depth of a[i * a_row + k * a_step] * panel[k][j], for i < rows <=
 * QUANT_STRIP and every j of the panel. The sum runs in the order of k, so no result depends on `rows`. */
typedef void quant_strip_kernel(size_t rows, size_t depth, const float *a, size_t a_row, size_t a_step,
                                const float *panel, float *c, size_t c_row, bool add);

/* See narrow.h. */
typedef struct quant_narrow_block quant_narrow_block;
typedef enum { QUANT_LEFT, QUANT_RIGHT, QUANT_LEFT_SHORTS, QUANT_RIGHT_SHORTS } quant_side;
/* One left block times a panel. It may write the rows of all the block's lines. */
typedef void quant_narrow_kernel(size_t rows, size_t depth, const quant_narrow_block *left,
                                 const quant_narrow_block *right, float *c, size_t c_row, bool add);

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

    /* The same for quantized weights: a strip is up to QUANT_STRIP rows of inputs, rounded to bytes. */
    quant_byte_sizes (*byte_sizes)(const quant_format *format);
    void (*pack_strip)(const quant_format *format, const float *in, size_t rows, size_t columns, void *strip);
    void (*pack_panel)(const quant_format *format, const void *weights, size_t row_bytes, size_t rows,
                       size_t depth, void *panel);
    /* Meanwhile it brings the next strip, which starts `ahead` bytes after this one, into the cache. */
    void (*strip_bytes)(const quant_format *format, size_t rows, size_t depth, const void *strip,
                        size_t ahead, const void *panel, float *c, size_t c_row, bool add);
    /* As quant_expand(). */
    void (*expand)(const quant_format *format, const void *blocks, size_t count, uint8_t *levels,
                   float *steps, float *offsets);
    /* As quant_decode_plain(). */
    void (*decode)(gguf_dtype dtype, const void *in, float *out, size_t count);

    /* For narrow.h, with a depth of whole rotations. words[k][line] has one F32, or two BF16. */
    void (*pack_narrow)(quant_side side, gguf_dtype dtype, const void *words, const float *factors,
                        size_t depth, quant_narrow_block *out);
    quant_narrow_kernel *narrow_tile, *narrow_tile_of_shorts; /* The second is NULL where F32 is as fast. */

    void (*round_to_bytes)(const quant_format *format, const float *in, const quant_bytes *out);
    float (*dot)(gguf_dtype dtype, const void *weights, const float *x, size_t count); /* F32, F16 or BF16. */
    void (*pack_dotted)(const quant_format *format, const float *in, size_t columns, quant_dotted *out,
                        size_t stride);
    /* y[t] = `rows` rows of weights times token t, of at least one. No result depends on the other tokens. */
    void (*dot_bytes)(const quant_format *format, const void *weights, size_t rows,
                      const quant_dotted_rows *x, float *y, size_t y_row);
    /* out[r] = row r . x; out += x[r] * row r, in the order of r; and the rows as floats, end to end. */
    void (*dot_rows)(const quant_rowset *rows, const float *x, float *out);
    void (*add_rows)(const quant_rowset *rows, const float *x, float *out);
    void (*widen_rows)(const quant_rowset *rows, float *out);

    float (*max)(const float *x, size_t count);
    /* x = exp(scale * (x - shift)), which must not overflow. Returns the sum. */
    float (*exp_sum)(float *x, size_t count, float shift, float scale);
    /* out = silu(gate) up. `out` may be `up`. */
    void (*swiglu)(float *out, const float *gate, const float *up, size_t count);
    void (*gelu)(float *x, size_t count);                /* The tanh form. */
    void (*soft_cap)(float *x, size_t count, float cap); /* x = cap * tanh(x / cap) */

    uint64_t (*checksum)(const void *bytes, size_t size); /* XXH3 */
} quant_kernels;

/* The address may lie beyond the array. */
static inline void quant_prefetch(const void *array, size_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)array + offset)); /* NOLINT(performance-no-int-to-ptr) */
}

static inline void quant_prefetch_far(const void *array, size_t offset) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    __builtin_prefetch((const void *)((uintptr_t)array + offset), 0, 2);
}

/* Counts the instruction sets that the CPU, the operating system and GGUF_CPU allow. Each overrides entries
 * of those before it. */
typedef unsigned quant_cpu;
enum { QUANT_CPU_SCALAR };

const char *quant_cpu_name(quant_cpu cpu);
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
void quant_kernels_add_avx2_vnni(quant_kernels *kernels);
void quant_kernels_add_avx512(quant_kernels *kernels);
void quant_kernels_add_avx512_vnni(quant_kernels *kernels);
void quant_kernels_add_avx512_vnni_superblocks(quant_kernels *kernels);
void quant_kernels_add_neon(quant_kernels *kernels);
void quant_kernels_add_neon_dotprod(quant_kernels *kernels);

#endif
