/* The search for a group's scale inside the error feedback. Needs codebook_tmpl.h and fit_tmpl.h. */

enum {
    CANDIDATES = 32,    /* For each group. */
    FEW_CANDIDATES = 8, /* Where there are few scales to choose from. */
    CODEBOOK_CANDIDATES = 8,
};

/* A block's d and dmin must be fixed before its groups are rounded, so they come from the plain search, on
 * the targets as they stand, times this. It lets even the widest group try wider grids, or grow by the
 * feedback. */
#define HEADROOM 1.15f

/* One group of one vector of rows. */
typedef struct {
    vfloat original[QUANT_MAX_GROUP],
        target[QUANT_MAX_GROUP];       /* The target includes the feedback from outside. */
    GLOBAL const float *feed, *weight; /* From the group's first position. */
    size_t stride;
    GLOBAL const uint32_t *order; /* Likewise. */
} group_problem;

/* Rounds the group on AT_ONCE grids, with feedback, and keeps the best that is better than `best`. A grid is
 * unit * the candidate's numbers. */
ALWAYS_INLINE void try_candidates(const quant_format *f, quant_spacing spacing, const group_problem *g,
                                  grid unit, const grid *tried, candidate *best) {
    vfloat errors[QUANT_MAX_GROUP][AT_ONCE], levels[QUANT_MAX_GROUP][AT_ONCE], losses[AT_ONCE],
        inverses[AT_ONCE];
    grid grids[AT_ONCE];
    for (int c = 0; c < AT_ONCE; c++) {
        grids[c] = make_grid(unit.step * tried[c].step, unit.min * tried[c].min);
        inverses[c] = v_divide(v_set(1), grids[c].step);
        losses[c] = v_set(0);
    }
    for (size_t p = f->group; p-- > 0;) {
        GLOBAL const float *feed = g->feed + p * g->stride;
        vfloat targets[AT_ONCE];
        FOR_EACH_OF(c, AT_ONCE) targets[c] = g->target[p] + grids[c].min;
        for (size_t i = f->group - 1; i > p; i--) {
            FOR_EACH_OF(c, AT_ONCE) targets[c] = v_muladd(v_set(feed[i]), errors[i][c], targets[c]);
        }
        FOR_EACH_OF(c, AT_ONCE) {
            levels[p][c] = nearest_level(f, spacing, targets[c] * inverses[c]);
            vfloat value = grids[c].step * levels[p][c], miss = targets[c] - value;
            errors[p][c] = g->original[p] + grids[c].min - value;
            losses[c] = v_muladd(miss * v_set(g->weight[p]), miss, losses[c]);
        }
    }
    for (int c = 0; c < AT_ONCE; c++)
        keep_better(f, best, false, tried[c], losses[c], &levels[0][c], AT_ONCE);
}

/* Candidate k, before its scales are rounded. The numbers fill the format's range evenly, whatever their
 * count: by the golden ratio in one dimension, and by the plastic number in two. */
static grid stretch(const quant_format *f, int k, vfloat low, vfloat high) {
    float from = f->reach.from, width = f->reach.to - from;
    float first = 0.5f + (float)k * (f->has_min ? 0.75487767f : 0.61803399f),
          second = 0.5f + (float)k * 0.56984029f;
    first = from + width * (first - floorf(first));
    second = from + width * (second - floorf(second));
    if (f->has_min) {
        vfloat step = (high - low) / v_set((float)f->level_high + first + second);
        return make_grid(step, v_set(0) - low - step * v_set(first));
    }
    /* The peak belongs on the side that has more levels, unless the other side's happens to fit better. */
    float end = k % 3 == 2 ? (float)f->level_high + first : (float)f->level_low - first;
    return make_grid(v_larger_in_size(low, high) / v_set(end), v_set(0));
}

static grid snap(const quant_format *f, grid wanted, grid unit) {
    if (!f->scale_high) return make_grid(storable_d(f, wanted.step), storable(wanted.min));
    vfloat scale = nearest_scale(f, v_divide(wanted.step, unit.step));
    return make_grid(scale, f->has_min
                                ? nearest_scale(f, centered_min(f, wanted, unit.step * scale, unit.min))
                                : v_set(0));
}

static inline bool has_few_scales(const quant_format *f) {
    return f->spacing == QUANT_FP4 || f->scale_high == 1;
}

static void search_grids(const quant_format *f, const group_problem *g, grid unit, candidate *best) {
    vfloat low, high;
    value_range(f, g->target, &low, &high);
    /* If every loss overflows, this stays, and its step tells quant_scales_fit() so. */
    *best = no_candidate(f->scale_high ? 0 : INFINITY);
    for (int first = SHARE * AT_ONCE; first < (has_few_scales(f) ? FEW_CANDIDATES : CANDIDATES);
         first += SHARES * AT_ONCE) {
        grid tried[AT_ONCE];
        for (int c = 0; c < AT_ONCE; c++) tried[c] = snap(f, stretch(f, first + c, low, high), unit);
        BY_SPACING(try_candidates, f, g, unit, tried, best);
    }
}

/* An octet is rounded at once, so none of its errors is fed to the others. It aims at the values that would
 * leave no loss, and each of its errors weighs what it alone would add to the loss. */
static void weigh_octets(const quant_format *f, const group_problem *g, vfloat *w) {
    for (size_t i = 0; i < f->group; i++) {
        float sum = g->weight[i];
        for (size_t p = i - i % QUANT_OCTET; p < i; p++)
            sum += g->weight[p] * g->feed[p * g->stride + i] * g->feed[p * g->stride + i];
        w[i - i % QUANT_OCTET + g->order[i] % QUANT_OCTET] = v_set(sum);
    }
}

/* Adds the feedback to position p from the errors at `from` to `end`. */
static inline void feed_batch(const group_problem *g, size_t p, size_t from, size_t end, batch *errors,
                              batch sums) {
    GLOBAL const float *feed = g->feed + p * g->stride;
    batch own;
    FOR_BATCH(b) own[b] = sums[b];
    for (size_t i = from; i < end; i++) FOR_BATCH(b) own[b] = v_muladd(v_set(feed[i]), errors[i][b], own[b]);
    FOR_BATCH(b) sums[b] = own[b];
}

/* `w` is by column, as the codebook is; all else is by position. */
static void try_codebook_steps(const quant_format *f, const group_problem *g, const vfloat *w,
                               const batch steps, batch *levels, batch losses) {
    batch errors[QUANT_MAX_GROUP], inverses;
    FOR_BATCH(b) inverses[b] = v_divide(v_set(1), steps[b]), losses[b] = v_set(0);
    for (size_t end = f->group; end; end -= QUANT_OCTET) {
        size_t first = end - QUANT_OCTET;
        batch targets[QUANT_OCTET], aims[QUANT_OCTET], by_column[QUANT_OCTET];
        for (size_t k = QUANT_OCTET; k-- > 0;) {
            size_t p = first + k;
            vfloat *target = targets[k], *aim = aims[g->order[p] % QUANT_OCTET];
            FOR_BATCH(b) target[b] = g->target[p];
            feed_batch(g, p, end, f->group, errors, target);
            FOR_BATCH(b) aim[b] = target[b];
            feed_batch(g, p, p + 1, end, errors, aim);
            FOR_BATCH(b) errors[p][b] = g->original[p] - aim[b], aim[b] *= inverses[b];
        }
        round_octet(f->codebook, aims, w + first, by_column);
        for (size_t k = QUANT_OCTET; k-- > 0;) {
            size_t p = first + k;
            feed_batch(g, p, p + 1, end, errors, targets[k]);
            FOR_BATCH(b) {
                levels[p][b] = by_column[g->order[p] % QUANT_OCTET][b];
                vfloat value = steps[b] * levels[p][b], miss = targets[k][b] - value;
                errors[p][b] = g->original[p] - value;
                losses[b] = v_muladd(miss * v_set(g->weight[p]), miss, losses[b]);
            }
        }
    }
}

static void search_codebook_group(const quant_format *f, const group_problem *g, vfloat d, candidate *best) {
    vfloat w[QUANT_MAX_GROUP] = { 0 };
    for (size_t p = 0; p < f->group; p++) w[p] = v_set(g->weight[p]);
    vfloat wanted = v_divide(fit_group(f, g->target, w).step, d);
    weigh_octets(f, g, w);
    *best = no_candidate(0);
    for (int first = SHARE * BATCH; first < CODEBOOK_CANDIDATES; first += SHARES * BATCH) {
        batch scales, steps, losses, levels[QUANT_MAX_GROUP];
        scales_to_try(f, wanted, CODEBOOK_CANDIDATES, first, scales);
        FOR_BATCH(b) steps[b] = d * scales[b];
        try_codebook_steps(f, g, w, steps, levels, losses);
        for (size_t b = 0; b < BATCH; b++)
            keep_better(f, best, !first && !b, make_grid(scales[b], v_set(0)), losses[b], &levels[0][b],
                        BATCH);
    }
}

/* `unit` is the block's d and dmin, or ones if the group is the block. */
static inline void search_group(const quant_feedback_formats *f, const group_problem *g, grid unit,
                                candidate *best) {
    if (f->rounded.codebook)
        search_codebook_group(&f->searched, g, unit.step, best);
    else
        search_grids(&f->rounded, g, unit, best);
}
