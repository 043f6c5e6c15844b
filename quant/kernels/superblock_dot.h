/* A superblock of weights, held in registers, times a token's inputs. Both sides are interleaved, so that a
 * lane sums values of one group only, and no sum crosses lanes until the row ends. Needs superblocks_tmpl.h.
 */
#ifndef QUANT_KERNELS_SUPERBLOCK_DOT_H
#define QUANT_KERNELS_SUPERBLOCK_DOT_H

/* How the codes of a format meet the inputs. Every member is a constant, to get a loop for each kind. */
typedef struct {
    size_t group;
    int top;         /* No code is above it. */
    bool are_signed; /* The codes are levels. */
    bool has_min;    /* With neither, a sum starts at what takes the zero out of its codes. */
} dot_kind;

/* With groups of 16, those of the even runs and then those of the odd. */
CODES_INLINE void steps_by_lane(const float *steps, size_t group, float out[QUANT_MAX_GROUPS]) {
    const uint8_t *bytes = (const uint8_t *)steps;
    words_store(out, group == 16 ? words_alternate(bytes, false) : words_load(bytes));
    if (group == 16) words_store(out + 8, words_alternate(bytes, true));
}

#ifdef __AVX512VNNI__
/* A register has a row in each half. Two such pairs fit the registers, and share the loads of the inputs. */
enum { HELD_ROWS = 2, HELD_AT_ONCE = 2 };
typedef __m512 vtotals;

typedef struct {
    __m512i codes[8];
    __m512 steps[2], offsets[2];
} held_rows;

CODES_INLINE __m512 two_of(vfloat a, vfloat b) { return _mm512_insertf32x8(_mm512_castps256_ps512(a), b, 1); }
CODES_INLINE __m512 for_both(const void *in) { return _mm512_broadcast_f32x8(v_load(in)); }

CODES_INLINE void hold_rows(dot_kind kind, const superblock s[HELD_ROWS], held_rows *w) {
    size_t parts = 32 / kind.group;
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; i++)
        w->codes[i] = (__m512i)two_of((vfloat)s[0].codes[i], (vfloat)s[1].codes[i]);
    if (!s->is_interleaved) {
        INTERLEAVE_WORDS(__m512i, _mm512, w->codes);
        INTERLEAVE_WORDS(__m512i, _mm512, w->codes + 4);
    }
#pragma GCC unroll 2
    for (size_t i = 0; i < parts; i++) {
        w->steps[i] = two_of(v_load(s[0].steps + 8 * i), v_load(s[1].steps + 8 * i));
        if (kind.has_min) w->offsets[i] = two_of(v_load(s[0].offsets + 8 * i), v_load(s[1].offsets + 8 * i));
    }
    if (kind.group == 32) return;
    __m512i even = _mm512_setr_epi32(0, 2, 4, 6, 16, 18, 20, 22, 8, 10, 12, 14, 24, 26, 28, 30);
    __m512 first = w->steps[0], second = w->steps[1];
    w->steps[0] = _mm512_permutex2var_ps(first, even, second);
    w->steps[1] = _mm512_permutex2var_ps(first, _mm512_add_epi32(even, _mm512_set1_epi32(1)), second);
}

CODES_INLINE vtotals add_held(dot_kind kind, vtotals total, const held_rows *w, const quant_dotted *x) {
    size_t parts = 32 / kind.group, count = 8 / parts;
#pragma GCC unroll 2
    for (size_t part = 0; part < parts; part++) {
        __m512i sums = kind.has_min ? _mm512_setzero_si512() : (__m512i)for_both(x->starts + 8 * part);
#pragma GCC unroll 8
        for (size_t i = 0; i < count; i++)
            sums = _mm512_dpbusd_epi32(sums, w->codes[4 * part + i],
                                       (__m512i)for_both(x->levels + 32 * (4 * part + i)));
        if (kind.has_min) total = _mm512_fnmadd_ps(w->offsets[part], for_both(x->sums + 8 * part), total);
        total =
            _mm512_fmadd_ps(_mm512_cvtepi32_ps(sums), w->steps[part] * for_both(x->steps + 8 * part), total);
    }
    return total;
}
#else
enum { HELD_ROWS = 1, HELD_AT_ONCE = 1 };
typedef vfloat vtotals;

typedef superblock held_rows; /* With the steps in the order of the lanes. */

CODES_INLINE void hold_rows(dot_kind kind, const superblock s[HELD_ROWS], held_rows *w) {
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; i++) w->codes[i] = s->codes[i];
    if (!s->is_interleaved) interleave(w->codes);
    steps_by_lane(s->steps, kind.group, w->steps);
    size_t offsets = kind.has_min ? SUPERBLOCK / kind.group : 0;
#pragma GCC unroll 4
    for (size_t g = 0; g < offsets; g += LANES) v_store(w->offsets + g, v_load(s->offsets + g));
}

CODES_INLINE vtotals add_held(dot_kind kind, vtotals total, const held_rows *w, const quant_dotted *x) {
    size_t groups = SUPERBLOCK / kind.group;
#pragma GCC unroll 2
    for (size_t first = 0; first < groups; first += 8) {
        vfloat sums[8 / LANES];
        codes_dot(w->codes + first / 2, kind.group / 4, kind.are_signed, kind.top, x->levels + 16 * first,
                  kind.has_min || kind.are_signed ? NULL : x->starts + first, sums);
#pragma GCC unroll 2
        for (size_t i = 0; i < 8 / LANES; i++) {
            size_t g = first + i * LANES;
            if (kind.has_min) total = v_muladd(-v_load(w->offsets + g), v_load(x->sums + g), total);
            total = v_muladd(sums[i], v_load(w->steps + g) * v_load(x->steps + g), total);
        }
    }
    return total;
}
#endif

#endif
