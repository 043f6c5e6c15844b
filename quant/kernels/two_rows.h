/* The operations of a codes_*.h on two rows at once, with the same rounding. AVX-512 has a row in each half
 * of a register. */
#ifndef QUANT_KERNELS_TWO_ROWS_H
#define QUANT_KERNELS_TWO_ROWS_H

#ifdef __AVX512VNNI__
typedef __m512 vtwo;

/* 128 codes of each row, interleaved, with their steps. */
typedef struct {
    __m512i codes[4];
    __m512 steps;
} vtwo_weights;

CODES_INLINE vtwo two_of(vfloat a, vfloat b) { return _mm512_insertf32x8(_mm512_castps256_ps512(a), b, 1); }

CODES_INLINE vtwo two_less_product(vtwo total, vtwo a, const float *x) {
    return _mm512_fnmadd_ps(a, _mm512_broadcast_f32x8(v_load(x)), total);
}

CODES_INLINE vtwo_weights two_weights(const uint8_t *a, const uint8_t *b, int plus, vsteps a_steps,
                                      vsteps b_steps) {
    vtwo_weights w = { .steps = two_of(a_steps, b_steps) };
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++)
        w.codes[i] = _mm512_add_epi8(
            _mm512_inserti64x4(_mm512_castsi256_si512(vi_load(a + 32 * i)), vi_load(b + 32 * i), 1),
            _mm512_set1_epi8((char)plus));
    INTERLEAVE_WORDS(__m512i, _mm512, w.codes);
    return w;
}

CODES_INLINE vtwo two_dot(vtwo total, const vtwo_weights *w, bool are_signed, size_t group, const int8_t *x,
                          const float *x_steps) {
    __m512i zero = _mm512_setzero_si512(), sums = zero;
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++) {
        __m512i in = _mm512_broadcast_i64x4(vi_load(x + 32 * i));
        if (are_signed) in = _mm512_mask_sub_epi8(in, _mm512_movepi8_mask(w->codes[i]), zero, in);
        sums = _mm512_dpbusd_epi32(sums, are_signed ? _mm512_abs_epi8(w->codes[i]) : w->codes[i], in);
    }
    __m512 steps = group == 32 ? _mm512_broadcast_f32x4(_mm_loadu_ps(x_steps))
                               : _mm512_broadcast_f32x8(steps_load(x_steps, 16));
    return _mm512_fmadd_ps(_mm512_cvtepi32_ps(sums), w->steps * steps, total);
}
#else
typedef struct {
    vfloat a, b;
} vtwo;

typedef struct {
    vcodes a[4], b[4];
    vsteps a_steps, b_steps;
} vtwo_weights;

CODES_INLINE vtwo two_of(vfloat a, vfloat b) { return (vtwo){ a, b }; }

CODES_INLINE vtwo two_less_product(vtwo total, vtwo a, const float *x) {
    return (vtwo){ v_muladd(-a.a, v_load(x), total.a), v_muladd(-a.b, v_load(x), total.b) };
}

CODES_INLINE vtwo_weights two_weights(const uint8_t *a, const uint8_t *b, int plus, vsteps a_steps,
                                      vsteps b_steps) {
    vtwo_weights w = { .a_steps = a_steps, .b_steps = b_steps };
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++)
        w.a[i] = codes_plus(codes_load(a + 32 * i), plus), w.b[i] = codes_plus(codes_load(b + 32 * i), plus);
    codes_interleave(w.a);
    codes_interleave(w.b);
    return w;
}

CODES_INLINE vtwo two_dot(vtwo total, const vtwo_weights *w, bool are_signed, size_t group, const int8_t *x,
                          const float *x_steps) {
    bool are_small = !are_signed && group == 32; /* Q6_K has groups of 16. */
    vsteps steps = steps_load(x_steps, group);
    return (vtwo){
        codes_dot_interleaved(total.a, w->a, are_signed, are_small, x, steps_times(w->a_steps, steps)),
        codes_dot_interleaved(total.b, w->b, are_signed, are_small, x, steps_times(w->b_steps, steps))
    };
}
#endif

#endif
