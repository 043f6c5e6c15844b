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

CODES_INLINE vfloat codes_dot(vfloat total, vcodes codes, bool are_signed, const int8_t *x,
                              const float *first, const float *second) {
    vint sum = vi_dot(vi_set(0), (int8x16_t)codes.first, vld1q_s8(x));
    (void)are_signed;
    if (second != first) total = v_muladd(vi_to_float(sum), v_set(*first), total), sum = vi_set(0);
    return v_muladd(vi_to_float(vi_dot(sum, (int8x16_t)codes.second, vld1q_s8(x + 16))), v_set(*second),
                    total);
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
