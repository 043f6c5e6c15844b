/* Quantized rows times the tokens that are being generated. Memory bounds this, so it reads each block once
 * and builds no panel. Needs a codes_*.h.
 *
 * There are two ways, which must round alike to the bit, or a draft could change what greedy decoding gives:
 * one token reads the common formats straight from their blocks, and all else expands them first. */
#include "quant/kernels/superblocks_tmpl.h"

#include "quant/kernels/dots_expanded_tmpl.h"

/* Rows are taken four at a time, to share the loads of the inputs. They come from four parts of the matrix,
 * since a core draws more from memory through several streams than through one. */
enum { STREAMS = 4, PREFETCH_BYTES = 512 };

#define FOR_EACH_STREAM(s) _Pragma("GCC unroll 4") for (size_t s = 0; (s) < STREAMS; (s)++)

/* Adds the products of the superblocks at `column`, which lie `at` bytes into `rows`, to any lanes of
 * `totals`. */
CODES_INLINE void dot_superblocks(gguf_dtype dtype, const uint8_t *const rows[STREAMS], size_t at,
                                  const quant_bytes *x, size_t column, vfloat totals[STREAMS]) {
    size_t per_32 = has_groups_of_16(dtype) ? 2 : 1, first = column / 32 * per_32;
    size_t lines = dtype == GGUF_Q8_0 ? 5 : dtype == GGUF_Q6_K ? 4 : 3; /* That a superblock may take. */
    alignas(32) float steps[STREAMS][QUANT_MAX_GROUPS];
    FOR_EACH_STREAM(s) {
#pragma GCC unroll 5
        for (size_t i = 0; i < lines; i++) quant_prefetch(rows[s] + at, PREFETCH_BYTES + 64 * i);
        superblock_scales scales;
        superblock_scales_of(dtype, rows[s] + at, &scales);
        for (size_t g = 0; g < 8 * per_32; g += LANES) {
            v_store(steps[s] + g, v_load(scales.steps + g) * v_load(x->steps + first + g));
            if (!has_signed_codes(dtype))
                totals[s] = v_muladd(-v_load(scales.offsets + g), v_load(x->sums + first + g), totals[s]);
        }
    }
    __asm__("" : "+m"(steps)); /* A load spreads steps over the lanes for nothing, and a shuffle does not. */
    FOR_EACH_STREAM(s) {
#pragma GCC unroll 2
        for (size_t j = 0; j < 8; j += 4) {
            vcodes codes[4];
#pragma GCC unroll 4
            for (size_t i = 0; i < 4; i++) codes[i] = superblock_codes(dtype, rows[s] + at, (int)(j + i));
            totals[s] = codes_dot_four(totals[s], codes, has_signed_codes(dtype), x->levels + column + 32 * j,
                                       steps_load(&steps[s][j * per_32], 32 / per_32));
        }
    }
}

/* For the small blocks after the last superblock. Each starts with d, and then m if it has one. */
CODES_INLINE vfloat dot_block(gguf_dtype dtype, const quant_format *f, const uint8_t *block,
                              const quant_bytes *x, size_t column) {
    float d = load_f16(block), step = d * x->steps[column / 32];
    float offset = has_signed_codes(dtype) ? 0 : f->has_min ? load_f16(block + 2) : d * (float)-f->zero;
    return codes_dot(v_set(offset * x->sums[column / 32] / LANES), superblock_codes(dtype, block, 0),
                     has_signed_codes(dtype), x->levels + column, step, step);
}

CODES_INLINE void dot_rows_as(gguf_dtype dtype, const quant_format *f, const uint8_t *weights, size_t count,
                              const quant_bytes *inputs, float *y) {
    const quant_bytes x = *inputs; /* No store can alias this copy. */
    size_t block_bytes = small_block_bytes(dtype),
           superblock_bytes = block_bytes ? 8 * block_bytes : f->bytes;
    size_t row_bytes = x.columns / f->block * f->bytes, each = gguf_div_up(count, STREAMS);
    for (size_t row = 0; row < each; row++) {
        size_t column = 0, at = 0, numbers[STREAMS];
        const uint8_t *rows[STREAMS];
        vfloat totals[STREAMS];
        FOR_EACH_STREAM(s) {
            numbers[s] =
                GGUF_MIN(row + s * each, count - 1); /* A stream that has run out repeats the last. */
            rows[s] = weights + numbers[s] * row_bytes;
            totals[s] = v_set(0);
        }
        for (; column + SUPERBLOCK <= x.columns; column += SUPERBLOCK, at += superblock_bytes)
            dot_superblocks(dtype, rows, at, &x, column, totals);
        for (; block_bytes && column < x.columns; column += 32, at += block_bytes) {
            FOR_EACH_STREAM(s) { totals[s] += dot_block(dtype, f, rows[s] + at, &x, column); }
        }
        FOR_EACH_STREAM(s) { y[numbers[s]] = v_sum(totals[s]); }
    }
}

static void dot_bytes(const quant_format *f, const void *weights, size_t rows, const quant_bytes *x,
                      size_t tokens, float *y, size_t y_row) {
#define DOT(type)                                                                                            \
    case GGUF_##type: dot_rows_as(GGUF_##type, f, weights, rows, x, y); break;
    switch (tokens == 1 ? f->dtype : GGUF_DTYPE_COUNT) {
        EACH_COMMON_TYPE(DOT)
    default: dot_expanded(f, weights, rows, x, tokens, y, y_row);
    }
#undef DOT
}

static void add_superblock_kernels(quant_kernels *kernels) {
    kernels->expand = expand;
    kernels->dot_bytes = dot_bytes;
}
