/* The vector operations of the templates, on one lane. This file defines what each means; the SIMD versions
 * give the same bits, but for v_muladd. Vectors also take + - * /. */
#ifndef QUANT_KERNELS_VECTOR_SCALAR_H
#define QUANT_KERNELS_VECTOR_SCALAR_H

#include <math.h>
#include <stdbool.h>

#include "quant/formats/half.h"

enum { LANES = 1 };
typedef float vfloat;
typedef bool vmask;

static inline vfloat v_set(float x) { return x; }
static inline vfloat v_load(const void *in) {
    vfloat x;
    memcpy(&x, in, sizeof x);
    return x;
}
static inline void v_store(void *out, vfloat x) { memcpy(out, &x, sizeof x); }

/* With a NaN on either side, these give `b`. */
static inline vfloat v_min(vfloat a, vfloat b) { return a < b ? a : b; }
static inline vfloat v_max(vfloat a, vfloat b) { return a > b ? a : b; }
static inline vfloat v_abs(vfloat x) { return fabsf(x); }
static inline vfloat v_sqrt(vfloat x) { return sqrtf(x); }
/* On the bits. */
static inline vfloat v_and(vfloat a, vfloat b) { return quant_float_of(quant_bits_of(a) & quant_bits_of(b)); }
static inline vfloat v_or(vfloat a, vfloat b) { return quant_float_of(quant_bits_of(a) | quant_bits_of(b)); }
/* Fused where the CPU can, so encoders do not use it. */
static inline vfloat v_muladd(vfloat a, vfloat b, vfloat c) { return a * b + c; }
static inline vmask v_less(vfloat a, vfloat b) { return a < b; }
static inline vfloat v_select(vmask mask, vfloat yes, vfloat no) { return mask ? yes : no; }

/* To the nearest whole number, ties to even. Sizes must be below 2^22. */
static inline vfloat v_round(vfloat x) { return copysignf(x + 0x1.8p23f - 0x1.8p23f, x); }
/* 2^n for a whole n from -126 to 127. */
static inline vfloat v_power_of_two(vfloat n) { return quant_float_of((uint32_t)((int32_t)n + 127) << 23); }
static inline vfloat v_round_to_f16(vfloat x) { return quant_from_f16(quant_to_f16(x)); }
/* table[index], rounding the index down. table[0] must be 0. */
static inline vfloat v_look_up(const uint8_t table[16], vfloat index) { return table[(int)index]; }

/* Stores a word for each lane, whose bytes are x[0] to x[3]: whole numbers from 0 to 255. */
static inline void v_store_quads(void *out, const vfloat x[4]) {
    for (int i = 0; i < 4; i++) ((uint8_t *)out)[i] = (uint8_t)x[i];
}
static inline vfloat v_load_i8(const void *in) { return *(const int8_t *)in; }
static inline void v_store_i8(int8_t *out, vfloat x) { *out = (int8_t)x; }

static inline uint16_t v_load_u16(const void *in) {
    uint16_t half;
    memcpy(&half, in, sizeof half);
    return half;
}
static inline vfloat v_load_f16(const void *in) { return quant_from_f16(v_load_u16(in)); }
static inline vfloat v_load_bf16(const void *in) { return quant_from_bf16(v_load_u16(in)); }
static inline void v_store_f16(void *out, vfloat x) { memcpy(out, &(uint16_t){ quant_to_f16(x) }, 2); }

static inline float v_sum(vfloat x) { return x; }
static inline float v_largest(vfloat x) { return x; }

#endif
