/* The GEMM kernel: up to six rows by two vectors, in twelve registers. Needs a vector_*.h. */
#include "libgguf/support/memory.h"
#include "quant/kernels/kernels.h"

/* The sums have names and are no array, which AddressSanitizer would keep in memory, at five times the cost.
 */
#define EACH_ROW(STEP) STEP(0) STEP(1) STEP(2) STEP(3) STEP(4) STEP(5)
#define START_ROW(i) vfloat left##i = v_set(0), right##i = v_set(0);
#define ADD_TO_ROW(i)                                                                                        \
    if ((i) < rows) {                                                                                        \
        vfloat x = v_set(a[(i)*a_row]);                                                                      \
        left##i = v_muladd(x, b_left, left##i);                                                              \
        right##i = v_muladd(x, b_right, right##i);                                                           \
    }
#define STORE_ROW(i)                                                                                         \
    if ((i) < rows) store_sums(c + (i)*c_row, left##i, right##i, add);

static inline void store_sums(float *c, vfloat left, vfloat right, bool add) {
    v_store(c, add ? v_load(c) + left : left);
    v_store(c + LANES, add ? v_load(c + LANES) + right : right);
}

static inline __attribute__((always_inline)) void strip_of(size_t rows, size_t depth, const float *a,
                                                           size_t a_row, size_t a_step, const float *panel,
                                                           float *c, size_t c_row, bool add) {
    EACH_ROW(START_ROW)
#pragma GCC unroll 6
    for (size_t i = 0; i < rows; i++) {
        __builtin_prefetch(c + i * c_row);
        __builtin_prefetch(c + i * c_row + 2 * LANES - 1);
    }
    for (size_t k = 0; k < depth;) {
        /* The rows of the next strip are too short for the CPU to see them coming. */
#pragma GCC unroll 6
        for (size_t i = 0; i < rows; i++) quant_prefetch_far(a, (QUANT_STRIP + i) * a_row * sizeof *a);
#pragma GCC unroll 4
        for (size_t end = GGUF_MIN(k + 16, depth); k < end; k++, a += a_step, panel += 2 * LANES) {
            vfloat b_left = v_load(panel), b_right = v_load(panel + LANES);
            EACH_ROW(ADD_TO_ROW)
        }
    }
    EACH_ROW(STORE_ROW)
}

static void strip(size_t rows, size_t depth, const float *a, size_t a_row, size_t a_step, const float *panel,
                  float *c, size_t c_row, bool add) {
    switch (rows) {
    case 1: strip_of(1, depth, a, a_row, a_step, panel, c, c_row, add); break;
    case 2: strip_of(2, depth, a, a_row, a_step, panel, c, c_row, add); break;
    case 3: strip_of(3, depth, a, a_row, a_step, panel, c, c_row, add); break;
    case 4: strip_of(4, depth, a, a_row, a_step, panel, c, c_row, add); break;
    case 5: strip_of(5, depth, a, a_row, a_step, panel, c, c_row, add); break;
    default: strip_of(6, depth, a, a_row, a_step, panel, c, c_row, add); break;
    }
}
