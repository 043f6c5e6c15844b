/* The operations of superblocks_tmpl.h and dots_tmpl.h: on 32 codes of a byte each, and on eight scales. */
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

/* The sum of each word's four products. Codes that are not signed are below 128. No input is -128. */
CODES_INLINE vint add_word_products(vint sums, vcodes codes, bool are_signed, const int8_t *x) {
    vint sizes = are_signed ? _mm256_abs_epi8(codes) : codes,
         in = are_signed ? _mm256_sign_epi8(vi_load(x), codes) : vi_load(x);
#ifdef VI_HAS_QUADS
    return vi_add_quads(sums, sizes, in);
#else
    return vi_add32(sums, vi_widen_pairs(vi_multiply_pairs(sizes, in)));
#endif
}

/* Adds the products with 32 inputs to any lanes: the first 16 times `first`, the rest times `second`. */
CODES_INLINE vfloat codes_dot(vfloat total, vcodes codes, bool are_signed, const int8_t *x, float first,
                              float second) {
    return v_muladd(vi_to_float(add_word_products(vi_set(0), codes, are_signed, x)),
                    _mm256_blend_ps(v_set(first), v_set(second), 0xF0), total);
}

/* The steps of four vcodes: those of their first halves, and then those of their second. */
typedef vfloat vsteps;

CODES_INLINE vsteps steps_load(const float *steps, size_t group) {
    if (group == 32) return _mm256_castsi256_ps(twice(steps));
    return _mm256_permutevar8x32_ps(v_load(steps), _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7));
}

CODES_INLINE vsteps steps_times(vsteps a, vsteps b) { return a * b; }

CODES_INLINE vfloat codes_dot_four(vfloat total, const vcodes codes[4], bool are_signed, const int8_t *x,
                                   vsteps steps) {
#define WORDS(i) add_word_products(vi_set(0), codes[i], are_signed, x + 32 * (size_t)(i))
#define FOLD(bits, a, b) vi_add32(_mm256_unpacklo_epi##bits(a, b), _mm256_unpackhi_epi##bits(a, b))
    vint a = WORDS(0), b = WORDS(1), ab = FOLD(32, a, b), c = WORDS(2), d = WORDS(3), cd = FOLD(32, c, d);
    return v_muladd(vi_to_float(FOLD(64, ab, cd)), steps, total);
#undef FOLD
#undef WORDS
}

/* In each half, word j of vector i changes places with word i of vector j. */
#define INTERLEAVE_WORDS(type, prefix, v)                                                                    \
    do {                                                                                                     \
        type low01 = prefix##_unpacklo_epi32((v)[0], (v)[1]),                                                \
             high01 = prefix##_unpackhi_epi32((v)[0], (v)[1]);                                               \
        type low23 = prefix##_unpacklo_epi32((v)[2], (v)[3]),                                                \
             high23 = prefix##_unpackhi_epi32((v)[2], (v)[3]);                                               \
        (v)[0] = prefix##_unpacklo_epi64(low01, low23), (v)[1] = prefix##_unpackhi_epi64(low01, low23);      \
        (v)[2] = prefix##_unpacklo_epi64(high01, high23), (v)[3] = prefix##_unpackhi_epi64(high01, high23);  \
    } while (0)

CODES_INLINE void codes_interleave(vcodes codes[4]) { INTERLEAVE_WORDS(vcodes, _mm256, codes); }

/* The same result from codes and inputs that are interleaved, where no sum has to cross lanes. Small codes
 * are below 32. */
CODES_INLINE vfloat codes_dot_interleaved(vfloat total, const vcodes codes[4], bool are_signed,
                                          bool are_small, const int8_t *x, vsteps steps) {
    vint sums = vi_set(0);
#ifdef VI_HAS_QUADS
    are_small = false;
#endif
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++)
        sums = are_small ? vi_add16(sums, vi_multiply_pairs(codes[i], vi_load(x + 32 * i)))
                         : add_word_products(sums, codes[i], are_signed, x + 32 * i);
    return v_muladd(vi_to_float(are_small ? vi_widen_pairs(sums) : sums), steps, total);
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
