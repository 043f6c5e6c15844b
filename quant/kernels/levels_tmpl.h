/* What the encoders share: rounding to a format's levels and scales, and moving between rows and lanes.
 *
 * Each lane works on a row of its own, so a search is the scalar algorithm run on several rows at once, and
 * gives the same bytes at any vector width. */
#include <float.h>
#include <math.h>

#include "libgguf/support/memory.h"
#include "quant/formats/half.h"
#include "quant/kernels/kernels.h"

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* value = step * level - min */
typedef struct {
    vfloat step, min;
} grid;

/* The scales of a block in each lane. */
typedef struct {
    vfloat d, dmin, scale[QUANT_MAX_GROUPS], min[QUANT_MAX_GROUPS];
} block_scales;

/* The best way so far to round a group. */
typedef struct {
    vfloat step, min; /* As stored: a block's d and dmin, or a group's integers. */
    vfloat loss, level[QUANT_MAX_GROUP];
} candidate;

static inline float lane_of(const vfloat *vector, size_t lane) { return ((const float *)vector)[lane]; }

/* `size` must not be negative. */
static inline vfloat v_with_sign(vfloat size, vfloat of) { return v_or(size, v_and(of, v_set(-0.0f))); }

/* The largest that is not above the size of x, or 0 for a subnormal x. */
static inline vfloat v_power_of_two_below(vfloat x) { return v_and(x, v_set(INFINITY)); }

/* A NaN becomes `low`. */
static inline vfloat v_clamp(vfloat x, vfloat low, vfloat high) { return v_min(v_max(x, low), high); }

/* a / b, or 0 where b is too small to divide by. */
static inline vfloat v_divide(vfloat a, vfloat b) {
    vmask usable = v_less(v_set(1e-30f), v_abs(b));
    return v_select(usable, a / v_select(usable, b, v_set(1)), v_set(0));
}

static inline vfloat v_larger_in_size(vfloat a, vfloat b) {
    return v_select(v_less(v_abs(a), v_abs(b)), b, a);
}

/* As F16, but a scale that is not zero stays so. */
static inline vfloat storable(vfloat scale) {
    vfloat tiniest = v_select(v_less(scale, v_set(0)), v_set(-QUANT_F16_TINIEST), v_set(QUANT_F16_TINIEST));
    return v_select(v_less(v_set(0), v_abs(scale)), v_larger_in_size(v_round_to_f16(scale), tiniest),
                    v_set(0));
}

/* The nearest d that a block can hold; for MXFP4, the next one down, or 0 if it is too small to invert. */
static inline vfloat storable_d(const quant_format *f, vfloat d) {
    if (f->spacing == QUANT_FP4)
        return v_select(v_less(v_abs(d), v_set(0x1p-98f)), v_set(0), v_power_of_two_below(d));
    return f->codebook ? storable(d / v_set(f->unit)) * v_set(f->unit) : storable(d);
}

/* The code of the IQ4 level at or below x, give or take one where x is nearer to that one. This line passes
 * through k at a point between the midpoints on either side of level k, for every k. */
static inline vfloat table_code_below(vfloat x) {
    return v_clamp(x * v_set(0.07f) + v_set(7.9f), v_set(0), v_set(14));
}

/* Adding a number whose last bit is the distance between the levels rounds to them. */
static inline vfloat nearest_fp4_level(vfloat x) {
    vfloat size = v_min(v_abs(x), v_set(12)),
           large = v_max(v_power_of_two_below(size), v_set(2)) * v_set(0x1p22f);
    return v_with_sign(size + large - large, x);
}

static inline bool has_shifts(const quant_codebook *book) { return book->levels[0] < 0; }

/* As if entries held every combination of levels, evenly spaced. */
static inline vfloat nearest_free_level(const quant_format *f, vfloat x) {
    const quant_codebook *book = f->codebook;
    float lowest = has_shifts(book) ? f->searched_shift : book->levels[0],
          gap = (float)(book->levels[1] - book->levels[0]);
    float last = has_shifts(book) ? 1 : (float)(book->digits - 1);
    vfloat digit = v_clamp((v_abs(x) - v_set(lowest)) * v_set(1 / gap), v_set(0), v_set(last));
    return v_with_sign(v_round(digit) * v_set(gap) + v_set(lowest), x);
}

/* Calls function(f, spacing, ...) with a constant for the common spacings, to get a loop for each. */
#define BY_SPACING(function, f, ...)                                                                         \
    ((f)->spacing == QUANT_EVEN       ? function(f, QUANT_EVEN, __VA_ARGS__)                                 \
     : (f)->spacing == QUANT_IQ4      ? function(f, QUANT_IQ4, __VA_ARGS__)                                  \
     : (f)->spacing == QUANT_CODEBOOK ? function(f, QUANT_CODEBOOK, __VA_ARGS__)                             \
                                      : function(f, (f)->spacing, __VA_ARGS__))

ALWAYS_INLINE vfloat nearest_level(const quant_format *f, quant_spacing spacing, vfloat x) {
    switch (spacing) {
    case QUANT_EVEN: return v_round(v_clamp(x, v_set((float)f->level_low), v_set((float)f->level_high)));
    case QUANT_TERNARY: return v_round(v_clamp(x, v_set(-1), v_set(1)));
    case QUANT_SIGNS: return v_with_sign(v_set(1), x);
    case QUANT_FP4: return nearest_fp4_level(x);
    case QUANT_CODEBOOK: return nearest_free_level(f, x);
    case QUANT_IQ4: break;
    }
    vfloat code = table_code_below(x), zero = v_set((float)f->zero);
    vfloat below = v_look_up(f->table, code) - zero, above = v_look_up(f->table, code + v_set(1)) - zero;
    return v_select(v_less(below + above, x + x), above, below);
}

static inline vfloat code_of_level(const quant_format *f, vfloat level) {
    vfloat shifted = level + v_set((float)f->zero);
    if (!f->table) return shifted;
    vfloat code = v_round(table_code_below(level) - v_set(0.499f));
    return v_select(v_less(v_look_up(f->table, code), shifted), code + v_set(1), code);
}

static inline vfloat nearest_scale(const quant_format *f, vfloat x) {
    return v_round(v_clamp(x, v_set((float)f->scale_low), v_set((float)f->scale_high)));
}

static inline grid grid_of(const block_scales *scales, size_t group) {
    return (grid){ scales->d * scales->scale[group], scales->dmin * scales->min[group] };
}

/* With `is_first` it is kept even if its loss is no number. Its levels lie `stride` apart. */
static inline void keep_better(const quant_format *f, candidate *best, bool is_first, grid stored,
                               vfloat loss, const vfloat *levels, size_t stride) {
    vmask better = is_first ? v_less(v_set(0), v_set(1)) : v_less(loss, best->loss);
    best->loss = v_select(better, loss, best->loss);
    best->step = v_select(better, stored.step, best->step);
    best->min = v_select(better, stored.min, best->min);
    for (size_t i = 0; i < f->group; i++)
        best->level[i] = v_select(better, levels[i * stride], best->level[i]);
}

/* Packs `count` columns of levels, whole blocks, for each of `rows` lanes. False if a scale overflowed. */
static bool store_blocks(const quant_format *f, const vfloat *levels, const block_scales *scales,
                         size_t count, size_t rows, uint8_t *out, size_t row_bytes) {
    uint32_t by_column[QUANT_MAX_BLOCK / 4][LANES], by_row[LANES][QUANT_MAX_BLOCK / 4];
    for (size_t i = 0; i < count; i += 4) {
        vfloat codes[4];
        for (size_t k = 0; k < 4; k++) codes[k] = code_of_level(f, levels[i + k]);
        v_store_quads(by_column[i / 4], codes);
    }
    quant_active()->transpose(by_column, LANES, count / 4, LANES, by_row, QUANT_MAX_BLOCK / 4);

    bool fits = true;
    size_t groups = f->scale_high ? f->block / f->group : 0;
    for (size_t at = 0; at < count; at += f->block, scales++, out += f->bytes) {
        for (size_t row = 0; row < rows; row++) {
            quant_scales lane;
            lane.d = lane_of(&scales->d, row);
            lane.dmin = lane_of(&scales->dmin, row);
            for (size_t g = 0; g < groups; g++) {
                lane.scale[g] = (int16_t)lane_of(&scales->scale[g], row);
                lane.min[g] = (int16_t)lane_of(&scales->min[g], row);
            }
            fits &= fabsf(lane.d) <= (f->spacing == QUANT_FP4 ? FLT_MAX / 12 : QUANT_F16_MAX) &&
                    fabsf(lane.dmin) <= QUANT_F16_MAX;
            f->pack(&lane, (const uint8_t *)by_row[row] + at, out + row * row_bytes);
        }
    }
    return fits;
}
