/* The operations of codes_avx2.h, on two registers. */
#ifndef QUANT_KERNELS_CODES_NEON_H
#define QUANT_KERNELS_CODES_NEON_H

#include <stdbool.h>

#include "quant/kernels/vector_neon.h"

#define CODES_INLINE static inline __attribute__((always_inline))

typedef struct {
    uint8x16_t first, second;
} vcodes;

CODES_INLINE vcodes codes_load(const void *in) {
    return (vcodes){ vld1q_u8(in), vld1q_u8((const uint8_t *)in + 16) };
}

CODES_INLINE void codes_store(uint8_t *out, vcodes codes) {
    vst1q_u8(out, codes.first);
    vst1q_u8(out + 16, codes.second);
}

CODES_INLINE vcodes codes_plus(vcodes codes, int n) {
    return (vcodes){ codes.first + vdupq_n_u8((uint8_t)n), codes.second + vdupq_n_u8((uint8_t)n) };
}

CODES_INLINE uint8x16_t bits_of(uint8x16_t bytes, int first_bit, int bits) {
    uint8x16_t shifted = bytes >> vdupq_n_u8((uint8_t)first_bit);
    return first_bit + bits == 8 ? shifted : shifted & vdupq_n_u8((uint8_t)((1 << bits) - 1));
}

CODES_INLINE vcodes codes_bits(vcodes bytes, int first_bit, int bits) {
    return (vcodes){ bits_of(bytes.first, first_bit, bits), bits_of(bytes.second, first_bit, bits) };
}

CODES_INLINE vcodes codes_join(vcodes low, vcodes high, int first_bit) {
    uint8x16_t shift = vdupq_n_u8((uint8_t)first_bit);
    return (vcodes){ low.first | high.first << shift, low.second | high.second << shift };
}

CODES_INLINE vcodes codes_nibbles(const uint8_t *bytes) {
    return (vcodes){ bits_of(vld1q_u8(bytes), 0, 4), bits_of(vld1q_u8(bytes), 4, 4) };
}

CODES_INLINE uint8x16_t sixteen_where_set(uint32_t bits) {
    uint8x16_t spread = vcombine_u8(vdup_n_u8((uint8_t)bits), vdup_n_u8((uint8_t)(bits >> 8)));
    return vtstq_u8(spread, (uint8x16_t)vdupq_n_u64(0x8040201008040201)) & vdupq_n_u8(16);
}

CODES_INLINE vcodes codes_with_fifth_bits(vcodes low, uint32_t word) {
    return (vcodes){ low.first | sixteen_where_set(word), low.second | sixteen_where_set(word >> 16) };
}

CODES_INLINE vcodes codes_look_up(const uint8_t table[16], int n, vcodes codes) {
    uint8x16_t moved = vld1q_u8(table) + vdupq_n_u8((uint8_t)n);
    return (vcodes){ vqtbl1q_u8(moved, codes.first), vqtbl1q_u8(moved, codes.second) };
}

CODES_INLINE vint add_first(vint sums, vcodes codes, const int8_t *x) {
    return vi_dot(sums, (int8x16_t)codes.first, vld1q_s8(x));
}

CODES_INLINE vint add_second(vint sums, vcodes codes, const int8_t *x) {
    return vi_dot(sums, (int8x16_t)codes.second, vld1q_s8(x + 16));
}

CODES_INLINE vfloat codes_dot(vfloat total, vcodes codes, bool are_signed, const int8_t *x, float first,
                              float second) {
    (void)are_signed;
    total = v_muladd(vi_to_float(add_first(vi_set(0), codes, x)), v_set(first), total);
    return v_muladd(vi_to_float(add_second(vi_set(0), codes, x)), v_set(second), total);
}

typedef struct {
    vfloat first, second;
    bool are_equal;
} vsteps;

CODES_INLINE vsteps steps_load(const float *steps, size_t group) {
    if (group == 32) return (vsteps){ v_load(steps), v_load(steps), true };
    float32x4x2_t both = vld2q_f32(steps);
    return (vsteps){ both.val[0], both.val[1], false };
}

CODES_INLINE vsteps steps_times(vsteps a, vsteps b) {
    return (vsteps){ a.first * b.first, a.second * b.second, a.are_equal };
}

CODES_INLINE vfloat codes_dot_four(vfloat total, const vcodes codes[4], bool are_signed, const int8_t *x,
                                   vsteps steps) {
    vint first[4], second[4];
    (void)are_signed;
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++) {
        first[i] = add_first(vi_set(0), codes[i], x + 32 * i);
        second[i] = add_second(steps.are_equal ? first[i] : vi_set(0), codes[i], x + 32 * i);
    }
#define FOLD(v) vi_to_float(vpaddq_s32(vpaddq_s32((v)[0], (v)[1]), vpaddq_s32((v)[2], (v)[3])))
    return v_muladd(FOLD(second), steps.second,
                    steps.are_equal ? total : v_muladd(FOLD(first), steps.first, total));
#undef FOLD
}

CODES_INLINE void interleave_words(uint8x16_t *a, uint8x16_t *b, uint8x16_t *c, uint8x16_t *d) {
    uint32x4x2_t even = vzipq_u32((uint32x4_t)*a, (uint32x4_t)*c),
                 odd = vzipq_u32((uint32x4_t)*b, (uint32x4_t)*d);
    *a = (uint8x16_t)vzip1q_u32(even.val[0], odd.val[0]),
    *b = (uint8x16_t)vzip2q_u32(even.val[0], odd.val[0]);
    *c = (uint8x16_t)vzip1q_u32(even.val[1], odd.val[1]),
    *d = (uint8x16_t)vzip2q_u32(even.val[1], odd.val[1]);
}

CODES_INLINE void codes_interleave(vcodes codes[4]) {
    interleave_words(&codes[0].first, &codes[1].first, &codes[2].first, &codes[3].first);
    interleave_words(&codes[0].second, &codes[1].second, &codes[2].second, &codes[3].second);
}

CODES_INLINE vfloat codes_dot_interleaved(vfloat total, const vcodes codes[4], bool are_signed,
                                          bool are_small, const int8_t *x, vsteps steps) {
    vint first = vi_set(0), second = vi_set(0);
    (void)are_signed, (void)are_small;
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++)
        first = add_first(first, codes[i], x + 32 * i), second = add_second(second, codes[i], x + 32 * i);
    if (steps.are_equal) return v_muladd(vi_to_float(first + second), steps.first, total);
    return v_muladd(vi_to_float(second), steps.second, v_muladd(vi_to_float(first), steps.first, total));
}

CODES_INLINE void scales_from_bytes(uint64_t bytes, float factor, float out[8]) {
    int16x8_t shorts = vmovl_s8(vcreate_s8(bytes));
    v_store(out, vi_to_float(vmovl_s16(vget_low_s16(shorts))) * v_set(factor));
    v_store(out + 4, vi_to_float(vmovl_high_s16(shorts)) * v_set(factor));
}

CODES_INLINE void scales_from_halves(const uint8_t *in, size_t stride, float factor, float out[8]) {
    uint16x8_t halves = vdupq_n_u16(0);
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; i++) {
        uint16_t half;
        memcpy(&half, in + i * stride, sizeof half);
        halves[i] = half;
    }
    v_store(out, vcvt_f32_f16((float16x4_t)vget_low_u16(halves)) * v_set(factor));
    v_store(out + 4, vcvt_high_f32_f16((float16x8_t)halves) * v_set(factor));
}

#endif
