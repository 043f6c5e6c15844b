/* The operations of spans_tmpl.h and dots_tmpl.h: on 32 codes of a byte each, and on eight scales. */
#ifndef QUANT_KERNELS_CODES_AVX2_H
#define QUANT_KERNELS_CODES_AVX2_H

#include <stdbool.h>

#include "quant/kernels/vector_avx2.h"

#define CODES_INLINE static inline __attribute__((always_inline))

typedef __m256i vcodes;

CODES_INLINE vcodes codes_load(const void *in) { return vi_load(in); }
CODES_INLINE void codes_store(uint8_t *out, vcodes codes) { _mm256_storeu_si256((void *)out, codes); }
CODES_INLINE vcodes codes_plus(vcodes codes, int n) {
    return _mm256_add_epi8(codes, _mm256_set1_epi8((char)n));
}

CODES_INLINE vcodes codes_bits(vcodes bytes, int first_bit, int bits) {
    return _mm256_and_si256(_mm256_srli_epi16(bytes, first_bit), _mm256_set1_epi8((char)((1 << bits) - 1)));
}

CODES_INLINE vcodes codes_join(vcodes low, vcodes high, int first_bit) {
    return _mm256_or_si256(low, _mm256_slli_epi16(high, first_bit));
}

CODES_INLINE vcodes twice(const void *sixteen) {
    return _mm256_broadcastsi128_si256(_mm_loadu_si128(sixteen));
}

/* The low halves of 16 bytes, and then their high ones. */
CODES_INLINE vcodes codes_nibbles(const uint8_t *bytes) {
    return codes_bits(_mm256_srlv_epi64(twice(bytes), _mm256_set_epi64x(4, 4, 0, 0)), 0, 4);
}

/* Code i gains 16 if bit i of `word` is set. */
CODES_INLINE vcodes codes_with_fifth_bits(vcodes low, uint32_t word) {
    const int64_t each_byte = 0x0101010101010101;
    vint spread = _mm256_shuffle_epi8(vi_set((int32_t)word),
                                      _mm256_set_epi64x(3 * each_byte, 2 * each_byte, each_byte, 0));
    vint own_bit = _mm256_set1_epi64x((int64_t)0x8040201008040201);
    vint is_set = _mm256_cmpeq_epi8(_mm256_and_si256(spread, own_bit), own_bit);
    return _mm256_or_si256(low, _mm256_and_si256(is_set, _mm256_set1_epi8(16)));
}

/* table[code] + n */
CODES_INLINE vcodes codes_look_up(const uint8_t table[16], int n, vcodes codes) {
    return _mm256_shuffle_epi8(codes_plus(twice(table), n), codes);
}

/* Adds the products with 32 inputs to any lanes: the first 16 times `first`, the rest times `second`. Codes
 * that are not signed are below 128. No input is -128. */
CODES_INLINE vfloat codes_dot(vfloat total, vcodes codes, bool are_signed, const int8_t *x,
                              const float *first, const float *second) {
    vint sizes = are_signed ? _mm256_abs_epi8(codes) : codes,
         in = are_signed ? _mm256_sign_epi8(vi_load(x), codes) : vi_load(x);
#ifdef VI_HAS_QUADS
    vint sums = vi_add_quads(vi_set(0), sizes, in);
#else
    vint sums = vi_widen_pairs(vi_multiply_pairs(sizes, in));
#endif
    vfloat steps = v_set(*first);
    if (second != first) steps = _mm256_blend_ps(steps, v_set(*second), 0xF0);
    return v_muladd(vi_to_float(sums), steps, total);
}

/* out = factor * eight signed bytes */
CODES_INLINE void scales_from_bytes(uint64_t bytes, float factor, float out[8]) {
    v_store(out, vi_to_float(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128((int64_t)bytes))) * v_set(factor));
}

/* out = factor * eight F16 that lie `stride` bytes apart. Each load starts where it puts one in its place. */
CODES_INLINE void scales_from_halves(const uint8_t *in, size_t stride, float factor, float out[8]) {
#define WITH(i) _mm_loadu_si128((const void *)(in + (i) * (stride - 2)))
#define PAIR(i) _mm_blend_epi16(WITH(i), WITH((i) + 1), 0xAA)
    __m128i halves =
        _mm_blend_epi32(_mm_blend_epi32(PAIR(0), PAIR(2), 2), _mm_blend_epi32(PAIR(4), PAIR(6), 8), 12);
#undef PAIR
#undef WITH
    v_store(out, _mm256_cvtph_ps(halves) * v_set(factor));
}

#endif
