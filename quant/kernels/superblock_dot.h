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

/* Those of the even runs, and then those of the odd. */
CODES_INLINE void steps_by_lane(const float *steps, size_t group, float out[QUANT_MAX_GROUPS]) {
    const uint8_t *bytes = (const uint8_t *)steps;
    words_store(out, group == 16 ? words_alternate(bytes, false) : words_load(bytes));
    words_store(out + 8, group == 16 ? words_alternate(bytes, true) : words_load(bytes));
}

#ifdef __AVX512VNNI__
/* A register has the even runs in one half, and the odd in the other. */
enum { HELD = 4 }; /* The superblocks that fit the registers at once, and share the loads of the inputs. */
typedef __m512 vtotal;

typedef struct {
    __m512i codes[4];
    __m512 steps, offsets;
} held_weights;

CODES_INLINE __m512 groups_load(const float *in, size_t group) {
    __m512 first = _mm512_zextps256_ps512(v_load(in));
    return group == 16 ? _mm512_insertf32x8(first, v_load(in + 8), 1) : first;
}

CODES_INLINE void hold_weights(dot_kind kind, const superblock *s, held_weights *w) {
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++)
        w->codes[i] = _mm512_inserti64x4(_mm512_castsi256_si512(s->codes[i]), s->codes[4 + i], 1);
    if (!s->is_interleaved) INTERLEAVE_WORDS(__m512i, _mm512, w->codes);
    w->steps = _mm512_permutexvar_ps(
        kind.group == 16 ? _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15)
                         : _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7),
        groups_load(s->steps, kind.group));
    if (kind.has_min) w->offsets = groups_load(s->offsets, kind.group);
}

/* Where the inputs for a vector of codes lie. */
CODES_INLINE size_t input_place(size_t vector) { return 64 * (vector % 4) + 32 * (vector / 4); }

CODES_INLINE vtotal add_product(dot_kind kind, vtotal total, const held_weights *w, const quant_dotted *x) {
    __m512i sums = kind.has_min ? _mm512_setzero_si512() : _mm512_loadu_si512(x->starts);
#pragma GCC unroll 4
    for (size_t i = 0; i < 4; i++)
        sums = _mm512_dpbusd_epi32(sums, w->codes[i], _mm512_loadu_si512(x->levels + input_place(i)));
    if (kind.has_min) total = _mm512_fnmadd_ps(w->offsets, _mm512_loadu_ps(x->sums), total);
    return _mm512_fmadd_ps(_mm512_cvtepi32_ps(sums), w->steps * _mm512_loadu_ps(x->steps), total);
}

CODES_INLINE float total_sum(vtotal total) {
    return v_sum(_mm512_castps512_ps256(total) + _mm512_extractf32x8_ps(total, 1));
}
#else
enum { HELD = 1 };
typedef vfloat vtotal;

typedef superblock held_weights; /* With the steps in the order of the lanes. */

CODES_INLINE void hold_weights(dot_kind kind, const superblock *s, held_weights *w) {
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; i++) w->codes[i] = s->codes[i];
    if (!s->is_interleaved) interleave(w->codes);
    steps_by_lane(s->steps, kind.group, w->steps);
    size_t offsets = kind.has_min ? SUPERBLOCK / kind.group : 0;
#pragma GCC unroll 4
    for (size_t g = 0; g < offsets; g += LANES) v_store(w->offsets + g, v_load(s->offsets + g));
}

CODES_INLINE size_t input_place(size_t vector) { return 32 * vector; }

CODES_INLINE vtotal add_product(dot_kind kind, vtotal total, const held_weights *w, const quant_dotted *x) {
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

CODES_INLINE float total_sum(vtotal total) { return v_sum(total); }
#endif

#endif
