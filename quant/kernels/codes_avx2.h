/* The operations of superblocks_tmpl.h and dots_tmpl.h: on two runs of 16 codes of a byte each, and on eight
 * words or scales. */
#ifndef QUANT_KERNELS_CODES_AVX2_H
#define QUANT_KERNELS_CODES_AVX2_H

#include <stdbool.h>

#include "quant/kernels/vector_avx2.h"

#define CODES_INLINE static inline __attribute__((always_inline))

typedef __m256i vcodes;

CODES_INLINE vcodes codes_load(const void *in) { return vi_load(in); }
CODES_INLINE void codes_store(uint8_t *out, vcodes codes) { _mm256_storeu_si256((void *)out, codes); }

CODES_INLINE vcodes codes_load_runs(const void *first, const void *second) {
    return _mm256_loadu2_m128i(second, first);
}

CODES_INLINE void codes_store_runs(void *first, void *second, vcodes codes) {
    _mm256_storeu2_m128i(second, first, codes);
}

CODES_INLINE vcodes codes_or(vcodes a, vcodes b) { return _mm256_or_si256(a, b); }
CODES_INLINE vcodes codes_add(vcodes a, vcodes b) { return _mm256_add_epi8(a, b); }
CODES_INLINE vcodes codes_plus(vcodes codes, int n) { return codes_add(codes, _mm256_set1_epi8((char)n)); }

/* Of each byte, the `bits` bits from bit `from` on, moved to bit `to`. */
CODES_INLINE vcodes codes_bits(vcodes bytes, int from, int bits, int to) {
    vint moved = from < to ? _mm256_slli_epi16(bytes, to - from) : _mm256_srli_epi16(bytes, from - to);
    return _mm256_and_si256(moved, _mm256_set1_epi8((char)(((1 << bits) - 1) << to)));
}

CODES_INLINE vcodes twice(const void *sixteen) {
    return _mm256_broadcastsi128_si256(_mm_loadu_si128(sixteen));
}

/* 16 bytes, and then their high halves. */
CODES_INLINE vcodes codes_and_shifted(const uint8_t *bytes) {
    return _mm256_srlv_epi64(twice(bytes), _mm256_set_epi64x(4, 4, 0, 0));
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

/* Eight words, for the operators of C. */
typedef uint32_t vuints __attribute__((vector_size(32)));

CODES_INLINE vuints words_from_bytes(const uint8_t *in) {
    return (vuints)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)in));
}

CODES_INLINE vuints words_from_shorts(const uint8_t *in) {
    return (vuints)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)in));
}

/* The even ones of sixteen words, or the odd ones. */
CODES_INLINE vuints words_alternate(const uint8_t *in, bool odd) {
    vfloat a = v_load(in), b = v_load(in + 32);
    return (vuints)_mm256_permute4x64_epi64(
        _mm256_castps_si256(odd ? _mm256_shuffle_ps(a, b, 0xDD) : _mm256_shuffle_ps(a, b, 0x88)), 0xD8);
}

/* Each word has one of its bytes four times. */
CODES_INLINE vcodes codes_spread(vuints words, size_t byte) {
    return _mm256_shuffle_epi8((vint)words,
                               (vint)(((vuints){ 0, 4, 8, 12, 0, 4, 8, 12 } + (uint32_t)byte) * 0x01010101));
}

/* Word i of out[0] is the first half of entry i, and of out[1] the second, if there are two `halves`. A load
 * that fills a register needs no shuffle, and is faster than a gather on most CPUs. */
CODES_INLINE void codes_of_entries(const uint64_t *const entries[8], size_t halves, vcodes *out) {
#define LONG(i) _mm256_set1_epi64x((int64_t)*entries[i])
#define SHORTS(i) _mm256_blend_epi32(vi_word(entries[i]), vi_word(entries[(i) + 1]), 0xAA)
#define JOIN(a, b, c, d)                                                                                     \
    _mm256_blend_epi32(_mm256_blend_epi32(a, b, 0xCC), _mm256_blend_epi32(c, d, 0xCC), 0xF0)
    if (halves == 1) {
        *out = JOIN(SHORTS(0), SHORTS(2), SHORTS(4), SHORTS(6));
    } else {
        vfloat a = (vfloat)JOIN(LONG(0), LONG(1), LONG(4), LONG(5)),
               b = (vfloat)JOIN(LONG(2), LONG(3), LONG(6), LONG(7));
        out[0] = (vint)_mm256_shuffle_ps(a, b, 0x88), out[1] = (vint)_mm256_shuffle_ps(a, b, 0xDD);
    }
#undef JOIN
#undef SHORTS
#undef LONG
}

/* zero + (entry + lowest), or less that where `signs` has the bit that `bits` has in that byte of each word.
 */
CODES_INLINE vcodes codes_with_signs(vcodes entries, vcodes signs, uint32_t bits, int lowest, int zero) {
#ifdef __AVX512VL__
    return _mm256_mask_sub_epi8(codes_plus(entries, zero + lowest),
                                _mm256_test_epi8_mask(signs, vi_set((int32_t)bits)),
                                _mm256_set1_epi8((char)(zero - lowest)), entries);
#else
    vint is_negative = codes_plus(_mm256_and_si256(signs, vi_set((int32_t)bits)), INT8_MAX);
    return codes_plus(_mm256_sign_epi8(codes_plus(entries, lowest), is_negative), zero);
#endif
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

/* The products take one side as unsigned. Without the instruction for quads it must be below 129. */
#ifdef VI_HAS_QUADS
enum { CODES_TOP = UINT8_MAX };
#else
enum { CODES_TOP = 128 };
#endif

/* For each word, `starts` (if not NULL) plus the products of `count` vectors with their 32 inputs each. Codes
 * that are not signed are at most `top`. No input is -128. */
CODES_INLINE void codes_dot(const vcodes *codes, size_t count, bool are_signed, int top, const int8_t *x,
                            const int32_t *starts, vfloat out[1]) {
#define SIZES(i) (are_signed ? _mm256_abs_epi8(codes[i]) : codes[i])
#define INPUTS(i) (are_signed ? _mm256_sign_epi8(vi_load(x + 32 * (i)), codes[i]) : vi_load(x + 32 * (i)))
    vint sums = starts ? vi_load(starts) : vi_set(0);
#ifdef VI_HAS_QUADS
    (void)top;
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++) sums = vi_add_quads(sums, SIZES(i), INPUTS(i));
#else
    size_t run = top <= 16 ? count
                 : top <= 32 ? 4
                 : top <= 64 ? 2
                             : 1; /* The pairs whose sum fits 16 bits. */
    vint pairs = vi_set(0);
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++) {
        pairs = vi_add16(pairs, vi_multiply_pairs(SIZES(i), INPUTS(i)));
        if ((i + 1) % run == 0) sums = vi_add32(sums, vi_widen_pairs(pairs)), pairs = vi_set(0);
        /* Or the compiler makes a tree of the sums, which takes the codes' registers. */
        if ((i + 1) % run)
            __asm__("" : "+x"(pairs));
        else
            __asm__("" : "+x"(sums));
    }
#endif
    *out = vi_to_float(sums);
#undef INPUTS
#undef SIZES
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
