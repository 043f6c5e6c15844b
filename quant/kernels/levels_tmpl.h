/* What the encoders share: rounding to a format's levels and scales.
 *
 * Each lane works on a row of its own, so a search is the scalar algorithm run on several rows at once, and
 * gives the same bytes at any vector width.
 *
 * This file, codebook_tmpl.h, fit_tmpl.h and feedback_group_tmpl.h are also a GPU's source, with one lane
 * (gpu/ops/rounding.c). So they include nothing, and keep to what C, OpenCL C and CUDA share. */

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* value = step * level - min */
typedef struct {
    vfloat step, min;
} grid;

static inline grid make_grid(vfloat step, vfloat min) {
    grid g = { step, min };
    return g;
}

/* The scales of a block in each lane. */
typedef struct {
    vfloat d, dmin, scale[QUANT_MAX_GROUPS], min[QUANT_MAX_GROUPS];
} block_scales;

/* The best way so far to round a group. */
typedef struct {
    vfloat step, min; /* As stored: a block's d and dmin, or a group's integers. */
    vfloat loss, level[QUANT_MAX_GROUP];
} candidate;

/* Any with a finite loss is better. */
static inline candidate no_candidate(float step) {
    candidate none = { v_set(step), v_set(0), v_set(INFINITY) };
    return none;
}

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
    return make_grid(scales->d * scales->scale[group], scales->dmin * scales->min[group]);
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
