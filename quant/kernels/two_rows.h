/* The operations of a codes_*.h on two rows at once, with the same rounding. AVX-512 has a row in each half
 * of a register. */
#ifndef QUANT_KERNELS_TWO_ROWS_H
#define QUANT_KERNELS_TWO_ROWS_H

#ifdef __AVX512VNNI__
typedef __m512 vtwo;
typedef __m512i vtwo_codes;

CODES_INLINE vtwo two_load(const float *a, const float *b) {
    return _mm512_insertf32x8(_mm512_castps256_ps512(v_load(a)), v_load(b), 1);
}

CODES_INLINE vtwo two_times(vtwo a, const float *x) { return a * _mm512_broadcast_f32x8(v_load(x)); }

CODES_INLINE vtwo two_less_product(vtwo total, vtwo a, const float *x) {
    return _mm512_fnmadd_ps(a, _mm512_broadcast_f32x8(v_load(x)), total);
}

CODES_INLINE vtwo_codes two_codes(const uint8_t *a, const uint8_t *b, int plus) {
    return _mm512_add_epi8(_mm512_inserti64x4(_mm512_castsi256_si512(vi_load(a)), vi_load(b), 1),
                           _mm512_set1_epi8((char)plus));
}

CODES_INLINE vtwo two_dot(vtwo total, vtwo_codes codes, bool are_signed, const int8_t *x, const vtwo *steps,
                          size_t first, size_t second) {
    __m512i in = _mm512_broadcast_i64x4(vi_load(x)), zero = _mm512_setzero_si512();
    if (are_signed) in = _mm512_mask_sub_epi8(in, _mm512_movepi8_mask(codes), zero, in);
    __m512i sums = _mm512_dpbusd_epi32(zero, are_signed ? _mm512_abs_epi8(codes) : codes, in);
    int a = (int)first, b = (int)second;
    __m512i lanes =
        _mm512_setr_epi32(a, a, a, a, b, b, b, b, a + 8, a + 8, a + 8, a + 8, b + 8, b + 8, b + 8, b + 8);
    return _mm512_fmadd_ps(_mm512_cvtepi32_ps(sums), _mm512_permutexvar_ps(lanes, *steps), total);
}
#else
typedef struct {
    vfloat a, b;
} vtwo;

typedef struct {
    vcodes a, b;
} vtwo_codes;

CODES_INLINE vtwo two_load(const float *a, const float *b) { return (vtwo){ v_load(a), v_load(b) }; }

CODES_INLINE vtwo two_times(vtwo a, const float *x) { return (vtwo){ a.a * v_load(x), a.b * v_load(x) }; }

CODES_INLINE vtwo two_less_product(vtwo total, vtwo a, const float *x) {
    return (vtwo){ v_muladd(-a.a, v_load(x), total.a), v_muladd(-a.b, v_load(x), total.b) };
}

CODES_INLINE vtwo_codes two_codes(const uint8_t *a, const uint8_t *b, int plus) {
    return (vtwo_codes){ codes_plus(codes_load(a), plus), codes_plus(codes_load(b), plus) };
}

/* As codes_dot(), with the lanes `first` and `second` of each row's steps. */
CODES_INLINE vtwo two_dot(vtwo total, vtwo_codes codes, bool are_signed, const int8_t *x, const vtwo *steps,
                          size_t first, size_t second) {
    const float *a = (const float *)&steps->a, *b = (const float *)&steps->b;
    return (vtwo){ codes_dot(total.a, codes.a, are_signed, x, a + first, a + second),
                   codes_dot(total.b, codes.b, are_signed, x, b + first, b + second) };
}
#endif

#endif
