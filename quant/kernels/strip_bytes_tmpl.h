/* The integer GEMM kernel for x86. A lane is a row of weights, and meets four input bytes at a time, so no
 * sum crosses lanes. Needs vector_avx2.h or vector_avx512.h. */
#include <string.h>

#include "quant/kernels/kernels.h"

#define BYTES_INLINE static inline __attribute__((always_inline))

enum {
    BYTE_ROWS = LANES == 16 ? 6 : 3, /* As many as there are registers for. */
    SIGNED_RUN = 0,
};

/* Stops the compiler from reordering a chain of integer sums, which would spill every term. */
#define PIN(vector) __asm__("" : "+v"(vector))

/* sums[i][half] = the products of one group of inputs in row i with the panel. `run` is how many pairs of
 * products fit in 16 bits. Levels of 8 bits allow none, so they are made signed first. */
BYTES_INLINE void multiply_group(size_t rows, size_t group, size_t run, int zero, const int8_t *x,
                                 size_t x_row, const uint8_t *levels, vint sums[BYTE_ROWS][2]) {
    vint narrow[BYTE_ROWS][2];
#pragma GCC unroll 8
    for (size_t k = 0; k < group / 4; k++) {
        vint w[2] = { vi_load(levels + k * 2 * sizeof(vint)), vi_load(levels + (k * 2 + 1) * sizeof(vint)) };
#pragma GCC unroll 6
        for (size_t i = 0; i < rows; i++) {
            int32_t four;
            memcpy(&four, x + i * x_row + 4 * k, sizeof four);
#pragma GCC unroll 2
            for (size_t half = 0; half < 2; half++) {
#ifdef __AVX512VNNI__
                (void)run, (void)zero, (void)narrow;
                sums[i][half] = _mm512_dpbusd_epi32(k ? sums[i][half] : vi_set(0), w[half], vi_set(four));
#else
                size_t length = run == SIGNED_RUN ? 1 : run;
                vint pairs = run == SIGNED_RUN
                                 ? vi_multiply_signed_pairs(vi_subtract8(w[half], (int8_t)zero), vi_set(four))
                                 : vi_multiply_pairs(w[half], vi_set(four));
                narrow[i][half] = k % length ? vi_add16(narrow[i][half], pairs) : pairs;
                if (k % length < length - 1) {
                    PIN(narrow[i][half]);
                    continue;
                }
                vint wide = vi_widen_pairs(narrow[i][half]);
                sums[i][half] = k < length ? wide : vi_add32(sums[i][half], wide);
                PIN(sums[i][half]);
#endif
            }
        }
    }
}

BYTES_INLINE void byte_rows(size_t rows, size_t group, size_t run, int zero, size_t depth,
                            const quant_bytes *x, size_t first, const quant_byte_panel *panel, float *c,
                            size_t c_row, bool add) {
    size_t groups_in_row = x->columns / group;
    const int8_t *levels = x->levels + first * x->columns;
    const float *steps = x->steps + first * groups_in_row, *x_sums = x->sums + first * groups_in_row;
    vfloat totals[BYTE_ROWS][2];
    for (size_t i = 0; i < rows; i++) totals[i][0] = totals[i][1] = v_set(0);

    for (size_t g = 0; g < depth / group; g++) {
        vint sums[BYTE_ROWS][2];
        multiply_group(rows, group, run, zero, levels + g * group, x->columns,
                       panel->levels + g * group * 2 * LANES, sums);
#pragma GCC unroll 2
        for (size_t half = 0; half < 2; half++) {
            vfloat step = v_load(panel->steps + (2 * g + half) * LANES),
                   offset = v_load(panel->offsets + (2 * g + half) * LANES);
#pragma GCC unroll 6
            for (size_t i = 0; i < rows; i++) {
                vfloat product = vi_to_float(sums[i][half]) * v_set(steps[i * groups_in_row + g]);
                totals[i][half] = v_muladd(product, step, totals[i][half]);
                if (run != SIGNED_RUN)
                    totals[i][half] =
                        v_muladd(-offset, v_set(x_sums[i * groups_in_row + g]), totals[i][half]);
            }
        }
    }
    for (size_t i = 0; i < 2 * rows; i++) {
        float *out = c + (first + i / 2) * c_row + i % 2 * LANES;
        v_store(out, add ? v_load(out) + totals[i / 2][i % 2] : totals[i / 2][i % 2]);
    }
}

BYTES_INLINE void byte_strip_of(size_t group, size_t run, int zero, size_t rows, size_t depth,
                                const quant_bytes *x, const quant_byte_panel *panel, float *c, size_t c_row,
                                bool add) {
    size_t first = 0;
    for (; first + BYTE_ROWS <= rows; first += BYTE_ROWS)
        byte_rows(BYTE_ROWS, group, run, zero, depth, x, first, panel, c, c_row, add);
    for (; first < rows; first++) byte_rows(1, group, run, zero, depth, x, first, panel, c, c_row, add);
}

static void strip_bytes(const quant_format *f, size_t rows, size_t depth, const quant_bytes *x,
                        const quant_byte_panel *panel, float *c, size_t c_row, bool add) {
#define STRIP(group, run) byte_strip_of(group, run, f->zero, rows, depth, x, panel, c, c_row, add)
#ifdef __AVX512VNNI__
    if (f->group == 16)
        STRIP(16, 1);
    else
        STRIP(32, 1);
#else
    int largest = f->level_high + f->zero; /* A run of n needs 2 * 127 * largest * n < 2^15. */
    if (f->group == 16 && largest < 32)
        STRIP(16, 4);
    else if (f->group == 16 && largest < 64)
        STRIP(16, 2);
    else if (f->group == 16)
        STRIP(16, 1);
    else if (largest < 16)
        STRIP(32, 8);
    else if (largest < 32)
        STRIP(32, 4);
    else
        STRIP(32, SIGNED_RUN);
#endif
#undef STRIP
}
