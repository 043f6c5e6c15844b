/* What the encoders share: rounding to a format's levels and scales, and moving between rows and lanes.
 *
 * Each lane works on a row of its own, so a search is the scalar algorithm run on several rows at once, and
 * gives the same bytes at any vector width. */
#include <float.h>
#include <math.h>

#include "libgguf/support/memory.h"
#include "quant/half.h"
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

/* The code of the IQ4 level at or below x, give or take one where x is nearer to that one. This line passes
 * through k at a point between the midpoints on either side of level k, for every k. */
static inline vfloat table_code_below(vfloat x) {
    return v_clamp(x * v_set(0.07f) + v_set(7.9f), v_set(0), v_set(14));
}

/* `uneven` is whether the format has a table: callers pass a constant, to get a loop for each kind. */
ALWAYS_INLINE vfloat nearest_level(const quant_format *f, bool uneven, vfloat x) {
    if (!uneven) return v_round(v_clamp(x, v_set((float)f->level_low), v_set((float)f->level_high)));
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
#define LANE(vector) (((const float *)&(vector))[row])
            quant_scales lane;
            lane.d = LANE(scales->d);
            lane.dmin = LANE(scales->dmin);
            for (size_t g = 0; g < groups; g++) {
                lane.scale[g] = (int16_t)LANE(scales->scale[g]);
                lane.min[g] = (int16_t)LANE(scales->min[g]);
            }
#undef LANE
            fits &= fabsf(lane.d) <= QUANT_F16_MAX && fabsf(lane.dmin) <= QUANT_F16_MAX;
            f->pack(&lane, (const uint8_t *)by_row[row] + at, out + row * row_bytes);
        }
    }
    return fits;
}
