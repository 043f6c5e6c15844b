/* The operations of codes_avx2.h, on two registers. */
#ifndef QUANT_KERNELS_CODES_NEON_H
#define QUANT_KERNELS_CODES_NEON_H

#include <stdbool.h>

#include "quant/kernels/vector_neon.h"

#define CODES_INLINE static inline __attribute__((always_inline))

typedef struct {
    uint8x16_t first, second;
} vcodes;

CODES_INLINE vcodes codes_load_runs(const void *first, const void *second) {
    return (vcodes){ vld1q_u8(first), vld1q_u8(second) };
}

CODES_INLINE void codes_store_runs(void *first, void *second, vcodes codes) {
    vst1q_u8(first, codes.first);
    vst1q_u8(second, codes.second);
}

CODES_INLINE vcodes codes_load(const void *in) { return codes_load_runs(in, (const uint8_t *)in + 16); }
CODES_INLINE void codes_store(uint8_t *out, vcodes codes) { codes_store_runs(out, out + 16, codes); }

CODES_INLINE vcodes codes_or(vcodes a, vcodes b) {
    return (vcodes){ a.first | b.first, a.second | b.second };
}

CODES_INLINE vcodes codes_add(vcodes a, vcodes b) {
    return (vcodes){ a.first + b.first, a.second + b.second };
}

CODES_INLINE vcodes codes_plus(vcodes codes, int n) {
    return (vcodes){ codes.first + vdupq_n_u8((uint8_t)n), codes.second + vdupq_n_u8((uint8_t)n) };
}

CODES_INLINE uint8x16_t bits_of(uint8x16_t bytes, int from, int bits, int to) {
    uint8x16_t moved =
        from < to ? bytes << vdupq_n_u8((uint8_t)(to - from)) : bytes >> vdupq_n_u8((uint8_t)(from - to));
    return from + bits == 8 && !to ? moved : moved & vdupq_n_u8((uint8_t)(((1 << bits) - 1) << to));
}

CODES_INLINE vcodes codes_bits(vcodes bytes, int from, int bits, int to) {
    return (vcodes){ bits_of(bytes.first, from, bits, to), bits_of(bytes.second, from, bits, to) };
}

CODES_INLINE vcodes codes_and_shifted(const uint8_t *bytes) {
    return (vcodes){ vld1q_u8(bytes), bits_of(vld1q_u8(bytes), 4, 4, 0) };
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

typedef uint32_t vuints __attribute__((vector_size(32)));

CODES_INLINE vuints words_of(uint32x4_t first, uint32x4_t second) {
    return (vuints){ first[0], first[1], first[2], first[3], second[0], second[1], second[2], second[3] };
}

CODES_INLINE vuints widened(uint16x8_t in) {
    return words_of(vmovl_u16(vget_low_u16(in)), vmovl_high_u16(in));
}
CODES_INLINE vuints words_from_bytes(const uint8_t *in) { return widened(vmovl_u8(vld1_u8(in))); }
CODES_INLINE vuints words_from_shorts(const uint8_t *in) { return widened((uint16x8_t)vld1q_u8(in)); }

CODES_INLINE vuints words_alternate(const uint8_t *in, bool odd) {
    return words_of(vuzpq_u32((uint32x4_t)vi_load(in), (uint32x4_t)vi_load(in + 16)).val[odd],
                    vuzpq_u32((uint32x4_t)vi_load(in + 32), (uint32x4_t)vi_load(in + 48)).val[odd]);
}

CODES_INLINE vcodes codes_spread(vuints words, size_t byte) {
    uint8x16_t places = (uint8x16_t)(((uint32x4_t){ 0, 4, 8, 12 } + (uint32_t)byte) * 0x01010101);
    return (vcodes){ vqtbl1q_u8((uint8x16_t)(uint32x4_t){ words[0], words[1], words[2], words[3] }, places),
                     vqtbl1q_u8((uint8x16_t)(uint32x4_t){ words[4], words[5], words[6], words[7] }, places) };
}

CODES_INLINE uint32x4x2_t halves_of_entries(const uint64_t *const entries[4]) {
    return vuzpq_u32((uint32x4_t)(uint64x2_t){ *entries[0], *entries[1] },
                     (uint32x4_t)(uint64x2_t){ *entries[2], *entries[3] });
}

CODES_INLINE void codes_of_entries(const uint64_t *const entries[8], size_t halves, vcodes *out) {
    uint32x4x2_t first = halves_of_entries(entries), second = halves_of_entries(entries + 4);
    out[0] = (vcodes){ (uint8x16_t)first.val[0], (uint8x16_t)second.val[0] };
    if (halves == 2) out[1] = (vcodes){ (uint8x16_t)first.val[1], (uint8x16_t)second.val[1] };
}

CODES_INLINE vcodes codes_with_signs(vcodes entries, vcodes signs, uint32_t bits, int lowest, int zero) {
    uint8x16_t least = vdupq_n_u8((uint8_t)(zero - lowest)), own_bit = (uint8x16_t)vdupq_n_u32(bits);
    vcodes positive = codes_plus(entries, zero + lowest);
    return (vcodes){ vbslq_u8(vtstq_u8(signs.first, own_bit), least - entries.first, positive.first),
                     vbslq_u8(vtstq_u8(signs.second, own_bit), least - entries.second, positive.second) };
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

enum { CODES_TOP = INT8_MAX }; /* The products take both sides as signed. */

CODES_INLINE void codes_dot(const vcodes *codes, size_t count, bool are_signed, int top, const int8_t *x,
                            const int32_t *starts, vfloat out[2]) {
    vint first = starts ? vi_load(starts) : vi_set(0), second = starts ? vi_load(starts + 4) : vi_set(0);
    (void)are_signed, (void)top;
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++) {
        first = vi_dot(first, (int8x16_t)codes[i].first, vld1q_s8(x + 32 * i));
        second = vi_dot(second, (int8x16_t)codes[i].second, vld1q_s8(x + 32 * i + 16));
    }
    out[0] = vi_to_float(first), out[1] = vi_to_float(second);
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
