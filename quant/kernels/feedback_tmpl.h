/* The rounder of feedback.h, with the search for scales inside the feedback. Needs encode_tmpl.h.
 *
 * Arrays are indexed [position][VECTORS], with a row in each lane. */
#include "quant/gemm.h"

enum {
    VECTORS = QUANT_FEEDBACK_ROWS / LANES,
    AT_ONCE = 8, /* Candidates that run side by side, to hide the latency of each one's chain. */
};

static const int CANDIDATES = 32; /* For each group. Four times as many gain nothing on unseen text. */
static const float HEADROOM = 1.15f;

/* One group of one vector of rows. */
typedef struct {
    vfloat original[QUANT_MAX_GROUP],
        target[QUANT_MAX_GROUP]; /* The target includes the feedback from outside. */
    const float *feed, *weight;  /* From the group's first position. */
    size_t stride;
} group_problem;

typedef struct {
    vfloat step, min; /* As stored: a block's d and dmin, or a group's integers. */
    vfloat loss, level[QUANT_MAX_GROUP];
} candidate;

/* Rounds the group on AT_ONCE grids, with feedback, and keeps the best that is better than `best`. A grid is
 * unit * the candidate's numbers. */
ALWAYS_INLINE void try_candidates(const quant_format *f, bool uneven, const group_problem *g, grid unit,
                                  const grid *tried, candidate *best) {
    vfloat errors[QUANT_MAX_GROUP][AT_ONCE], levels[QUANT_MAX_GROUP][AT_ONCE], losses[AT_ONCE],
        inverses[AT_ONCE];
    grid grids[AT_ONCE];
    for (int c = 0; c < AT_ONCE; c++) {
        grids[c] = (grid){ unit.step * tried[c].step, unit.min * tried[c].min };
        inverses[c] = v_divide(v_set(1), grids[c].step);
        losses[c] = v_set(0);
    }
    for (size_t p = f->group; p-- > 0;) {
        const float *feed = g->feed + p * g->stride;
        vfloat targets[AT_ONCE];
#pragma GCC unroll 8
        for (int c = 0; c < AT_ONCE; c++) targets[c] = g->target[p] + grids[c].min;
        for (size_t i = f->group - 1; i > p; i--) {
#pragma GCC unroll 8
            for (int c = 0; c < AT_ONCE; c++) targets[c] = v_muladd(v_set(feed[i]), errors[i][c], targets[c]);
        }
#pragma GCC unroll 8
        for (int c = 0; c < AT_ONCE; c++) {
            levels[p][c] = nearest_level(f, uneven, targets[c] * inverses[c]);
            vfloat value = grids[c].step * levels[p][c], miss = targets[c] - value;
            errors[p][c] = g->original[p] + grids[c].min - value;
            losses[c] = v_muladd(miss * v_set(g->weight[p]), miss, losses[c]);
        }
    }
    for (int c = 0; c < AT_ONCE; c++) {
        vmask better = v_less(losses[c], best->loss);
        best->loss = v_select(better, losses[c], best->loss);
        best->step = v_select(better, tried[c].step, best->step);
        best->min = v_select(better, tried[c].min, best->min);
        for (size_t p = 0; p < f->group; p++) best->level[p] = v_select(better, levels[p][c], best->level[p]);
    }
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
        return (grid){ step, v_set(0) - low - step * v_set(first) };
    }
    /* The peak belongs on the side that has more levels, unless the other side's happens to fit better. */
    float end = k % 3 == 2 ? (float)f->level_high + first : (float)f->level_low - first;
    return (grid){ v_larger_in_size(low, high) / v_set(end), v_set(0) };
}

static grid snap(const quant_format *f, grid wanted, grid unit) {
    if (!f->scale_high) return (grid){ storable(wanted.step), storable(wanted.min) };
    vfloat scale = nearest_scale(f, v_divide(wanted.step, unit.step));
    return (grid){ scale, f->has_min ? nearest_scale(f, centered_min(f, wanted, unit.step * scale, unit.min))
                                     : v_set(0) };
}

static void search_group(const quant_format *f, const group_problem *g, grid unit, candidate *best) {
    vfloat low, high;
    value_range(f, g->target, &low, &high);
    /* If every loss overflows, this stays, and its step tells store_blocks() so. */
    *best = (candidate){ v_set(f->scale_high ? 0 : INFINITY), v_set(0), v_set(INFINITY) };
    for (int first = 0; first < CANDIDATES; first += AT_ONCE) {
        grid tried[AT_ONCE];
        for (int c = 0; c < AT_ONCE; c++) tried[c] = snap(f, stretch(f, first + c, low, high), unit);
        if (f->table)
            try_candidates(f, true, g, unit, tried, best);
        else
            try_candidates(f, false, g, unit, tried, best);
    }
}

typedef struct {
    const quant_feedback *fb;
    const quant_format *f;
    size_t vectors;  /* Those that hold rows. */
    vfloat *errors;  /* The weights, until their position is rounded. */
    vfloat *targets; /* Of the span of positions at hand, from `span` on. */
    size_t span;
    vfloat *levels; /* Of the block at hand: for each vector, by column. */
    block_scales scales[VECTORS];
    vfloat losses[VECTORS];
} tile;

/* Adds the feedback from the rounded positions `from` to `end` to the targets of `count` positions. */
static void feed_back(const tile *t, size_t first, size_t count, size_t from, size_t end) {
    size_t n = t->fb->columns;
    if (from < end)
        quant_gemm(count, t->vectors * LANES, end - from, quant_rows(t->fb->feed + first * n + from, n),
                   quant_rows((const float *)(t->errors + from * VECTORS), QUANT_FEEDBACK_ROWS),
                   (float *)(t->targets + (first - t->span) * VECTORS), QUANT_FEEDBACK_ROWS, true);
}

/* A block's d and dmin must be fixed before its groups are rounded, so they come from the plain search, on
 * the targets as they stand. The headroom lets even the widest group try wider grids, or grow by the
 * feedback. */
static void start_block(tile *t, size_t first, size_t v) {
    const quant_format *f = t->f;
    vfloat x[QUANT_MAX_BLOCK], w[QUANT_MAX_BLOCK];
    grid fits[QUANT_MAX_GROUPS];
    float sum = 0;
    for (size_t p = 0; p < f->block; p++) sum += t->fb->weight[first + p];
    for (size_t p = 0; p < f->block; p++) {
        x[p] = t->targets[(first - t->span + p) * VECTORS + v] * v_set(HEADROOM);
        w[p] = v_set(t->fb->weight[first + p] / sum);
    }
    fit_block(f, x, w, fits, &t->scales[v]);
}

static void round_group(tile *t, size_t first, size_t v) {
    const quant_format *f = t->f;
    const quant_feedback *fb = t->fb;
    block_scales *scales = &t->scales[v];
    group_problem g = { .feed = fb->feed + first * fb->columns + first,
                        .weight = fb->weight + first,
                        .stride = fb->columns };
    for (size_t p = 0; p < f->group; p++) {
        g.original[p] = t->errors[(first + p) * VECTORS + v];
        g.target[p] = t->targets[(first - t->span + p) * VECTORS + v];
    }
    candidate best;
    size_t index = fb->order[first] % f->block / f->group;
    if (f->scale_high) {
        search_group(f, &g, (grid){ scales->d, scales->dmin }, &best);
        scales->scale[index] = best.step, scales->min[index] = best.min;
    } else {
        search_group(f, &g, (grid){ v_set(1), v_set(1) }, &best);
        scales->d = best.step, scales->dmin = best.min;
        scales->scale[0] = scales->min[0] = v_set(1);
    }
    grid chosen = grid_of(scales, index);
    for (size_t p = 0; p < f->group; p++) {
        t->errors[(first + p) * VECTORS + v] = g.original[p] + chosen.min - chosen.step * best.level[p];
        t->levels[v * f->block + fb->order[first + p] % f->block] = best.level[p];
    }
    t->losses[v] += best.loss;
}

/* Rounds the positions from t->span to `end`: at most QUANT_MAX_BLOCK of them, whole blocks. */
static bool round_span(tile *t, size_t end, size_t rows, uint8_t *out) {
    const quant_format *f = t->f;
    size_t row_bytes = t->fb->columns / f->block * f->bytes;
    bool fits = true;
    memcpy(t->targets, t->errors + t->span * VECTORS, (end - t->span) * VECTORS * sizeof(vfloat));
    feed_back(t, t->span, end - t->span, end, t->fb->columns);
    for (size_t first = end; first > t->span;) {
        if (f->scale_high && first % f->block == 0)
            for (size_t v = 0; v < t->vectors; v++) start_block(t, first - f->block, v);
        first -= f->group;
        feed_back(t, first, f->group, first + f->group, end);
        for (size_t v = 0; v < t->vectors; v++) {
            round_group(t, first, v);
            if (first % f->block) continue;
            uint8_t *block = out + v * LANES * row_bytes + t->fb->order[first] / f->block * f->bytes;
            fits &= store_blocks(f, t->levels + v * f->block, &t->scales[v], f->block,
                                 GGUF_MIN(LANES, rows - v * LANES), block, row_bytes);
        }
    }
    return fits;
}

static bool round_with_feedback(const quant_feedback *fb, const quant_format *format, const float *in,
                                size_t rows, float *scratch, void *out, float *losses) {
    const quant_format local = *format; /* No store can alias this copy. */
    size_t n = fb->columns;
    tile t = { fb, &local, gguf_div_up(rows, LANES), .errors = (void *)scratch };
    t.targets = t.errors + n * VECTORS;
    t.levels = t.targets + QUANT_MAX_BLOCK * VECTORS;
    if (rows < QUANT_FEEDBACK_ROWS) memset(scratch, 0, n * QUANT_FEEDBACK_ROWS * sizeof *scratch);
    for (size_t first = 0; first < n; first += QUANT_MAX_GROUP)
        for (size_t row = 0; row < rows; row++)
            for (size_t p = first; p < first + QUANT_MAX_GROUP; p++)
                scratch[p * QUANT_FEEDBACK_ROWS + row] = in[row * n + fb->order[p]];

    bool fits = true;
    for (size_t end = n; end; end = t.span) {
        t.span = (end - 1) / QUANT_MAX_BLOCK * QUANT_MAX_BLOCK;
        fits &= round_span(&t, end, rows, out);
    }
    memcpy(losses, t.losses, rows * sizeof *losses);
    return fits;
}
