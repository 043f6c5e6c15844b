/* The operations of vector_avx2.h on 16 lanes. */
#ifndef QUANT_KERNELS_VECTOR_AVX512_H
#define QUANT_KERNELS_VECTOR_AVX512_H

#include <immintrin.h>
#include <stdint.h>
#include <string.h>

enum { LANES = 16 };
typedef float vfloat __attribute__((vector_size(64)));
typedef __mmask16 vmask;
typedef __m512i vint;

static inline vfloat v_set(float x) { return _mm512_set1_ps(x); }
static inline vfloat v_load(const void *in) { return _mm512_loadu_ps(in); }
static inline void v_store(void *out, vfloat x) { _mm512_storeu_ps(out, x); }

static inline vfloat v_min(vfloat a, vfloat b) { return _mm512_min_ps(a, b); }
static inline vfloat v_max(vfloat a, vfloat b) { return _mm512_max_ps(a, b); }
static inline vfloat v_abs(vfloat x) { return _mm512_abs_ps(x); }
static inline vfloat v_sqrt(vfloat x) { return _mm512_sqrt_ps(x); }
static inline vfloat v_and(vfloat a, vfloat b) { return _mm512_and_ps(a, b); }
static inline vfloat v_or(vfloat a, vfloat b) { return _mm512_or_ps(a, b); }
static inline vfloat v_muladd(vfloat a, vfloat b, vfloat c) { return _mm512_fmadd_ps(a, b, c); }
static inline vmask v_less(vfloat a, vfloat b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
static inline vfloat v_select(vmask mask, vfloat yes, vfloat no) {
    return _mm512_mask_blend_ps(mask, no, yes);
}

static inline vfloat v_round(vfloat x) {
#pragma GCC diagnostic push /* Without optimization, gcc's own macro trips this. */
#pragma GCC diagnostic ignored "-Wsign-conversion"
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#pragma GCC diagnostic pop
}
static inline vfloat v_power_of_two(vfloat n) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvttps_epi32(n + v_set(127)), 23));
}
static inline __m256i v_to_f16(vfloat x) {
    return _mm512_maskz_cvtps_ph(0xFFFF, x, _MM_FROUND_TO_NEAREST_INT);
}
static inline vfloat v_round_to_f16(vfloat x) { return _mm512_cvtph_ps(v_to_f16(x)); }
static inline vfloat v_look_up(const uint8_t table[16], vfloat index) {
    vint each_quarter = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)table));
    return _mm512_cvtepi32_ps(_mm512_shuffle_epi8(each_quarter, _mm512_cvttps_epi32(index)));
}

static inline void v_store_quads(void *out, const vfloat x[4]) {
    vint low = _mm512_cvttps_epi32(v_muladd(x[1], v_set(256), x[0]));
    vint high = _mm512_cvttps_epi32(v_muladd(x[3], v_set(256), x[2]));
    _mm512_storeu_si512(out, _mm512_or_si512(low, _mm512_slli_epi32(high, 16)));
}
static inline vfloat v_load_i8(const void *in) {
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(in)));
}
static inline void v_store_i8(int8_t *out, vfloat x) {
    _mm_storeu_si128((void *)out, _mm512_cvtsepi32_epi8(_mm512_cvttps_epi32(x)));
}

static inline vfloat v_load_f16(const void *in) { return _mm512_cvtph_ps(_mm256_loadu_si256(in)); }
static inline vfloat v_load_bf16(const void *in) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(in)), 16));
}
static inline void v_store_f16(void *out, vfloat x) { _mm256_storeu_si256(out, v_to_f16(x)); }

static inline float v_sum(vfloat x) { return _mm512_reduce_add_ps(x); }
static inline float v_largest(vfloat x) { return _mm512_reduce_max_ps(x); }

static inline vint vi_set(int32_t word) { return _mm512_set1_epi32(word); }
static inline vint vi_load(const void *in) { return _mm512_loadu_si512(in); }
static inline vint vi_add16(vint a, vint b) { return _mm512_add_epi16(a, b); }
static inline vint vi_add32(vint a, vint b) { return _mm512_add_epi32(a, b); }
static inline vint vi_multiply_pairs(vint u, vint s) { return _mm512_maddubs_epi16(u, s); }
static inline vint vi_widen_pairs(vint x) { return _mm512_madd_epi16(x, _mm512_set1_epi16(1)); }
static inline vfloat vi_to_float(vint x) { return _mm512_cvtepi32_ps(x); }
static inline vint vi_multiply_shorts(vint a, vint b) { return _mm512_madd_epi16(a, b); }

/* One word of inputs, as the products take it. */
typedef vint vword;
static inline vword vi_word(const void *in) {
    int32_t word;
    memcpy(&word, in, sizeof word);
    return vi_set(word);
}

enum { VI_SIGNED_LEVELS = 0 };
#ifdef __AVX512VNNI__
#define VI_HAS_QUADS
static inline vint vi_add_quads(vint sum, vint u, vword s) { return _mm512_dpbusd_epi32(sum, u, s); }
static inline vint vi_add_shorts(vint sum, vint a, vint b) { return _mm512_dpwssd_epi32(sum, a, b); }
#endif

#endif
