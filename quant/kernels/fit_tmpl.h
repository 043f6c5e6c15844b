/* The search for the scales with the least sum of w * (x - decoded x)^2. Needs levels_tmpl.h. */

ALWAYS_INLINE vfloat grid_error(const quant_format *f, quant_spacing spacing, grid g, const vfloat *x,
                                const vfloat *w) {
    vfloat inverse = v_divide(v_set(1), g.step), sum = v_set(0);
    for (size_t i = 0; i < f->group; i++) {
        vfloat shifted = x[i] + g.min,
               error = shifted - g.step * nearest_level(f, spacing, shifted * inverse);
        sum += w[i] * error * error;
    }
    return sum;
}

static inline vfloat signed_peak(const vfloat *x, size_t count) {
    vfloat low = x[0], high = x[0];
    for (size_t i = 1; i < count; i++) low = v_min(low, x[i]), high = v_max(high, x[i]);
    return v_larger_in_size(low, high);
}

static inline float position(const quant_format *f, int k) {
    return f->search.from + f->search.step * (float)k;
}

/* With the levels q fixed, the error is a parabola in the step, lowest at sum(wxq) / sum(wqq), and the
 * larger sum(wxq)^2 / sum(wqq) is, the lower it goes. So each candidate only proposes levels. */
ALWAYS_INLINE grid fit_step(const quant_format *f, quant_spacing spacing, const vfloat *x, const vfloat *w) {
    vfloat peak = signed_peak(x, f->group), per_peak = v_divide(v_set(1), peak);
    vfloat best = peak / v_set((float)f->level_low);
    /* A peak beyond the format keeps this step, and so is reported. A search could clip it unnoticed. */
    vfloat largest_step = v_set(
        QUANT_F16_MAX * (f->codebook ? f->unit * (float)f->scale_high : (float)GGUF_MAX(-f->scale_low, 1)));
    vfloat best_gain = v_select(v_less(largest_step, v_abs(best)), v_set(INFINITY), v_set(0));
    /* Where the levels differ much on the two sides, the peak tries both. */
    for (int k = 0; k < f->search.count * (spacing == QUANT_IQ4 || f->dtype == GGUF_Q2_0 ? 2 : 1); k++) {
        float beyond = position(f, k < f->search.count ? k : k - f->search.count);
        vfloat inverse = per_peak * v_set(k < f->search.count ? (float)f->level_low - beyond
                                                              : (float)f->level_high + beyond);
        vfloat sum_wxq = v_set(0), sum_wqq = v_set(0);
        for (size_t i = 0; i < f->group; i++) {
            vfloat q = nearest_level(f, spacing, x[i] * inverse), wq = w[i] * q;
            sum_wxq += wq * x[i];
            sum_wqq += wq * q;
        }
        vfloat step = v_divide(sum_wxq, sum_wqq), gain = step * sum_wxq;
        vmask better = v_less(best_gain, gain);
        best = v_select(better, step, best);
        best_gain = v_select(better, gain, best_gain);
    }
    return make_grid(spacing == QUANT_EVEN || spacing == QUANT_IQ4 ? best : v_abs(best), v_set(0));
}

/* MXFP4's step is a power of two. The usual one puts the peak between 8 and 16, and so may clip it. */
static grid fit_power_of_two(const quant_format *f, const vfloat *x, const vfloat *w) {
    const float factors[] = { 1, 2, 0.5f };
    vfloat usual = storable_d(f, signed_peak(x, f->group) * v_set(0.125f)), best = usual,
           least = v_set(INFINITY);
    for (int k = 0; k < f->search.count; k++) {
        grid tried = { usual * v_set(factors[k]), v_set(0) };
        vfloat error = grid_error(f, QUANT_FP4, tried, x, w);
        best = v_select(v_less(error, least), tried.step, best);
        least = v_min(error, least);
    }
    return make_grid(best, v_set(0));
}

/* A weighted straight-line fit of x on the levels. Both are taken about their means, since a column that
 * outweighs the rest would otherwise cancel all the digits of the variance. */
typedef struct {
    vfloat centered[QUANT_MAX_GROUP], mean, per_weight;
    grid best;
    vfloat best_gain;
} line_fit;

/* Tries the levels nearest to (x + min) * inverse. Unless it `clips`, all of them are in range. */
ALWAYS_INLINE void try_levels(const quant_format *f, line_fit *fit, const vfloat *w, vfloat inverse,
                              vfloat min, bool clips) {
    vfloat top = v_set((float)f->level_high), at_mean = (fit->mean + min) * inverse;
    vfloat origin = v_round(v_clamp(at_mean, v_set(0), top)), shift = at_mean - origin;
    vfloat low = v_set(0) - origin, high = top - origin;
    vfloat sum_wq = v_set(0), sum_wxq = v_set(0), sum_wqq = v_set(0);
    for (size_t i = 0; i < f->group; i++) {
        vfloat exact = fit->centered[i] * inverse + shift;
        vfloat q = v_round(clips ? v_clamp(exact, low, high) : exact), wq = w[i] * q;
        sum_wq += wq;
        sum_wxq += wq * fit->centered[i];
        sum_wqq += wq * q;
    }
    vfloat mean_q = sum_wq * fit->per_weight;
    /* If all levels are the same, the variance is only rounding noise, and so would the step be. */
    vfloat variance = sum_wqq - sum_wq * mean_q;
    variance = v_select(v_less(sum_wqq * v_set(1e-4f), variance), variance, v_set(0));
    vfloat step = v_divide(sum_wxq, variance), gain = step * sum_wxq;
    vmask better = v_less(fit->best_gain, gain);
    fit->best.step = v_select(better, step, fit->best.step);
    fit->best.min = v_select(better, step * (mean_q + origin) - fit->mean, fit->best.min);
    fit->best_gain = v_select(better, gain, fit->best_gain);
}

/* The ends of the range that a group's levels must span. A group's integer min has no sign, so with those
 * the range includes zero. */
static inline void value_range(const quant_format *f, const vfloat *x, vfloat *low, vfloat *high) {
    *low = f->scale_high ? v_set(0) : x[0];
    *high = x[0];
    for (size_t i = 0; i < f->group; i++) *low = v_min(*low, x[i]), *high = v_max(*high, x[i]);
}

static grid fit_step_and_min(const quant_format *f, const vfloat *x, const vfloat *w) {
    vfloat low, high, sum_w = v_set(0), sum_wx = v_set(0);
    value_range(f, x, &low, &high);
    for (size_t i = 0; i < f->group; i++) sum_w += w[i], sum_wx += w[i] * x[i];
    line_fit fit;
    fit.per_weight = v_divide(v_set(1), sum_w);
    fit.mean = sum_wx * fit.per_weight;
    for (size_t i = 0; i < f->group; i++) fit.centered[i] = x[i] - fit.mean;
    grid spanning = fit.best = make_grid((high - low) / v_set((float)f->level_high), v_set(0) - low);
    fit.best_gain = v_set(0);

    vfloat range = high - low, per_range = v_divide(v_set(1), range);
    for (int i = 0; i < f->search.count; i++) {
        for (int k = 0; k < f->search.count; k++) {
            float below = position(f, i), above = position(f, k),
                  levels = (float)f->level_high + below + above;
            vfloat inverse = per_range * v_set(levels), min = spanning.min - range * v_set(below / levels);
            if (below < 0.5f && above < 0.5f)
                try_levels(f, &fit, w, inverse, min, false);
            else
                try_levels(f, &fit, w, inverse, min, true);
        }
    }
    try_levels(f, &fit, w, v_divide(v_set(1), fit.best.step), fit.best.min, true);

    vmask unusable = v_less(fit.best.min, v_set(f->scale_high ? 0 : -FLT_MAX));
    return make_grid(v_select(unusable, spanning.step, fit.best.step),
                     v_select(unusable, spanning.min, fit.best.min));
}

/* The best grid for a group, before its scales are rounded. */
static grid fit_group(const quant_format *f, const vfloat *x, const vfloat *w) {
    if (f->has_min) return fit_step_and_min(f, x, w);
    if (f->spacing == QUANT_FP4) return fit_power_of_two(f, x, w);
    return BY_SPACING(fit_step, f, x, w);
}

/* The integer min that keeps the middle of the grid `wanted` in place when the step is `step`, not yet
 * rounded. */
static inline vfloat centered_min(const quant_format *f, grid wanted, vfloat step, vfloat dmin) {
    return v_divide(wanted.min + (step - wanted.step) * v_set(0.5f * (float)f->level_high), dmin);
}

/* Picks the group's integer scale and min from those on either side of `wanted`. */
static void round_group_scales(const quant_format *f, grid wanted, const vfloat *x, const vfloat *w,
                               block_scales *out, size_t g) {
    const float sides[] = { -0.49f, 0.51f }; /* No tie may skip a whole number. */
    vfloat exact = v_divide(wanted.step, out->d), least = v_set(INFINITY);
    out->scale[g] = nearest_scale(f, exact);
    out->min[g] = v_set(0);
    for (int k = 0; k < (f->has_min ? 4 : 2); k++) {
        vfloat scale = nearest_scale(f, exact + v_set(sides[k % 2])), step = out->d * scale, min = v_set(0);
        if (f->has_min)
            min = nearest_scale(f, centered_min(f, wanted, step, out->dmin) + v_set(sides[k / 2]));
        grid tried = { step, out->dmin * min };
        vfloat error =
            f->table ? grid_error(f, QUANT_IQ4, tried, x, w) : grid_error(f, QUANT_EVEN, tried, x, w);
        vmask better = v_less(error, least);
        out->scale[g] = v_select(better, scale, out->scale[g]);
        out->min[g] = v_select(better, min, out->min[g]);
        least = v_select(better, error, least);
    }
}

/* The d and dmin with which the largest of the groups' grids gets the largest integers. */
static inline grid unit_of_block(const quant_format *f, const grid *fits) {
    grid largest = { v_set(0), v_set(0) };
    for (size_t g = 0; g < f->block / f->group; g++)
        largest = make_grid(v_larger_in_size(largest.step, fits[g].step),
                            v_larger_in_size(largest.min, fits[g].min));
    vfloat top = v_set((float)(f->scale_low ? f->scale_low : f->scale_high ? f->scale_high : 1));
    return make_grid(storable_d(f, largest.step / top), storable(largest.min / top));
}

static void fit_block(const quant_format *f, const vfloat *x, const vfloat *w, grid *fits,
                      block_scales *out) {
    for (size_t g = 0; g < f->block / f->group; g++)
        fits[g] = fit_group(f, x + g * f->group, w + g * f->group);
    grid unit = unit_of_block(f, fits);
    out->d = unit.step, out->dmin = unit.min;
    out->scale[0] = out->min[0] = v_set(1);
}

/* A refit that is far off comes from sums that overflowed or vanished. */
static inline vfloat if_near(vfloat refitted, vfloat old) {
    return v_select(v_less(v_abs(refitted - old), v_abs(old) * v_set(0.5f)), refitted, old);
}

/* Moves d and dmin to where the error is least while all integers stay. Where one column outweighs the rest,
 * this is what puts a level on its value. */
ALWAYS_INLINE void refit_block(const quant_format *f, quant_spacing spacing, const vfloat *x, const vfloat *w,
                               block_scales *out) {
    /* Weighted sums of products: a value is d * a - dmin * b + e. */
    vfloat aa = v_set(0), ab = aa, bb = aa, ae = aa, be = aa;
    for (size_t g = 0; g < f->block / f->group; g++, x += f->group, w += f->group) {
        grid chosen = grid_of(out, g);
        vfloat inverse = v_divide(v_set(1), chosen.step), scale = out->scale[g], min = out->min[g];
        vfloat sum_w = v_set(0), sum_wq = sum_w, sum_wqq = sum_w, sum_we = sum_w, sum_wqe = sum_w;
        for (size_t i = 0; i < f->group; i++) {
            vfloat shifted = x[i] + chosen.min, q = nearest_level(f, spacing, shifted * inverse);
            vfloat e = shifted - chosen.step * q, wq = w[i] * q;
            sum_w += w[i], sum_wq += wq, sum_wqq += wq * q, sum_we += w[i] * e, sum_wqe += wq * e;
        }
        aa += scale * scale * sum_wqq, ab += scale * min * sum_wq, bb += min * min * sum_w;
        ae += scale * sum_wqe, be += min * sum_we;
    }
    /* Where a follows b, either scale would do, and the excess over 1 leaves the move to dmin. */
    vfloat a_per_b = v_divide(ab, bb), spread = aa * v_set(1.0001f) - ab * a_per_b;
    vfloat d = if_near(storable(out->d + v_divide(ae - be * a_per_b, spread)), out->d);
    out->dmin = if_near(storable(out->dmin + (d - out->d) * a_per_b - v_divide(be, bb)), out->dmin);
    out->d = d;
}
