/* The operations of vector_scalar.h on 8 lanes, and those on bytes that strip_bytes_tmpl.h needs. */
#ifndef QUANT_KERNELS_VECTOR_AVX2_H
#define QUANT_KERNELS_VECTOR_AVX2_H

#include <immintrin.h>
#include <stdint.h>
#include <string.h>

enum { LANES = 8 };
typedef float vfloat __attribute__((vector_size(32)));
typedef __m256 vmask;
typedef __m256i vint;

static inline vfloat v_set(float x) { return _mm256_set1_ps(x); }
static inline vfloat v_load(const void *in) { return _mm256_loadu_ps(in); }
static inline void v_store(void *out, vfloat x) { _mm256_storeu_ps(out, x); }

static inline vfloat v_min(vfloat a, vfloat b) { return _mm256_min_ps(a, b); }
static inline vfloat v_max(vfloat a, vfloat b) { return _mm256_max_ps(a, b); }
static inline vfloat v_abs(vfloat x) { return _mm256_andnot_ps(v_set(-0.0f), x); }
static inline vfloat v_sqrt(vfloat x) { return _mm256_sqrt_ps(x); }
static inline vfloat v_and(vfloat a, vfloat b) { return _mm256_and_ps(a, b); }
static inline vfloat v_or(vfloat a, vfloat b) { return _mm256_or_ps(a, b); }
static inline vfloat v_muladd(vfloat a, vfloat b, vfloat c) { return _mm256_fmadd_ps(a, b, c); }
static inline vmask v_less(vfloat a, vfloat b) { return _mm256_cmp_ps(a, b, _CMP_LT_OQ); }
static inline vfloat v_select(vmask mask, vfloat yes, vfloat no) { return _mm256_blendv_ps(no, yes, mask); }

static inline vfloat v_round(vfloat x) {
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}
static inline vfloat v_power_of_two(vfloat n) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvttps_epi32(n + v_set(127)), 23));
}
static inline vfloat v_round_to_f16(vfloat x) {
    return _mm256_cvtph_ps(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
static inline vfloat v_look_up(const uint8_t table[16], vfloat index) {
    vint both_halves = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table));
    return _mm256_cvtepi32_ps(_mm256_shuffle_epi8(both_halves, _mm256_cvttps_epi32(index)));
}

static inline void v_store_quads(void *out, const vfloat x[4]) {
    vint low = _mm256_cvttps_epi32(v_muladd(x[1], v_set(256), x[0]));
    vint high = _mm256_cvttps_epi32(v_muladd(x[3], v_set(256), x[2]));
    _mm256_storeu_si256(out, _mm256_or_si256(low, _mm256_slli_epi32(high, 16)));
}
static inline vfloat v_load_i8(const void *in) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(in)));
}
static inline void v_store_i8(int8_t *out, vfloat x) {
    vint words = _mm256_cvttps_epi32(x);
    __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
    _mm_storel_epi64((void *)out, _mm_packs_epi16(halves, halves));
}

static inline vfloat v_load_f16(const void *in) { return _mm256_cvtph_ps(_mm_loadu_si128(in)); }
static inline vfloat v_load_bf16(const void *in) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(in)), 16));
}
static inline void v_store_f16(void *out, vfloat x) {
    _mm_storeu_si128(out, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

static inline float v_sum(vfloat x) {
    __m128 four = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1),
           two = four + _mm_movehl_ps(four, four);
    return _mm_cvtss_f32(two + _mm_movehdup_ps(two));
}
static inline float v_largest(vfloat x) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ps(two, _mm_movehdup_ps(two)));
}

static inline vint vi_set(int32_t word) { return _mm256_set1_epi32(word); }
static inline vint vi_load(const void *in) { return _mm256_loadu_si256(in); }
static inline vint vi_add16(vint a, vint b) { return _mm256_add_epi16(a, b); }
static inline vint vi_add32(vint a, vint b) { return _mm256_add_epi32(a, b); }
/* Unsigned times signed bytes, with neighbours added into 16 bits. */
static inline vint vi_multiply_pairs(vint u, vint s) { return _mm256_maddubs_epi16(u, s); }
static inline vint vi_widen_pairs(vint x) { return _mm256_madd_epi16(x, _mm256_set1_epi16(1)); }
static inline vfloat vi_to_float(vint x) { return _mm256_cvtepi32_ps(x); }
static inline vint vi_multiply_shorts(vint a, vint b) { return _mm256_madd_epi16(a, b); }

/* One word of inputs, as the products take it. */
typedef vint vword;
static inline vword vi_word(const void *in) {
    int32_t word;
    memcpy(&word, in, sizeof word);
    return vi_set(word);
}

enum { VI_SIGNED_LEVELS = 0 };
#if defined(__AVXVNNI__) || defined(__AVX512VNNI__)
#define VI_HAS_QUADS
/* Unsigned times signed bytes, with the four products of a word added to `sum`. */
static inline vint vi_add_quads(vint sum, vint u, vword s) { return _mm256_dpbusd_epi32(sum, u, s); }
static inline vint vi_add_shorts(vint sum, vint a, vint b) { return _mm256_dpwssd_epi32(sum, a, b); }
#endif

#endif
