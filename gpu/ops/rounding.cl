/* The loops of quant/kernels/feedback_tmpl.h, around the same search. A work-group takes GROUP_ROWS rows
 * through a segment of positions, and SHARES threads for each row try different candidates. */

#define FORMAT (&formats.rounded)
#define OWN_ROW (THREAD % GROUP_ROWS)
#define FOR_OWN_SHARE(i, count) for (uint32_t i = SHARE; i < (count); i += SHARES)

/* Positions count from the segment's first. Whatever takes this is inlined, or PoCL may give all work-groups
 * the same one. */
typedef struct {
    float errors[QUANT_MAX_BLOCK][GROUP_ROWS]; /* The weights, until their position is rounded. */
    float targets[QUANT_MAX_BLOCK][GROUP_ROWS];
    grid fits[QUANT_MAX_GROUPS][GROUP_ROWS];
    float losses[SHARES][GROUP_ROWS];
    grid stored[GROUP_ROWS];                   /* The best candidate, */
    float levels[QUANT_MAX_GROUP][GROUP_ROWS]; /* and its levels. */
} tile;

/* From the segment's first position. */
typedef struct {
    GLOBAL const float *feed, *weight;
    GLOBAL const uint32_t *order;
    size_t stride;
} factor;

ALWAYS_INLINE void fit_groups(LOCAL tile *t, const factor *fb, uint32_t first) {
    const quant_format *f = &formats.searched;
    FOR_OWN_SHARE(g, f->block / f->group) {
        float x[SEARCHED_GROUP], w[SEARCHED_GROUP], sum = 0;
        for (uint32_t p = 0; p < f->block; p++) sum += fb->weight[first + p];
        for (uint32_t p = 0; p < f->group; p++) {
            x[p] = t->targets[first + g * f->group + p][OWN_ROW] * HEADROOM;
            w[p] = fb->weight[first + g * f->group + p] / sum;
        }
        t->fits[g][OWN_ROW] = fit_group(f, x, w);
    }
}

ALWAYS_INLINE grid unit_of_fits(LOCAL const tile *t) {
    const quant_format *f = &formats.searched;
    grid fits[QUANT_MAX_GROUPS];
    for (uint32_t g = 0; g < f->block / f->group; g++) fits[g] = t->fits[g][OWN_ROW];
    return unit_of_block(f, fits);
}

/* To the group's targets, from the rest of the segment. */
ALWAYS_INLINE void feed_back(LOCAL tile *t, const factor *fb, uint32_t first, uint32_t count) {
    FOR_OWN_SHARE(p, FORMAT->group) {
        GLOBAL const float *feed = fb->feed + (first + p) * fb->stride;
        float sum = 0;
        for (uint32_t from = first + FORMAT->group; from < count; from += 16)
            FOR_EACH_OF(i, 16) sum = fmaf(feed[from + i], t->errors[from + i][OWN_ROW], sum);
        t->targets[first + p][OWN_ROW] += sum;
    }
}

ALWAYS_INLINE void search_share(LOCAL tile *t, const factor *fb, uint32_t first, grid unit, candidate *best) {
    group_problem g;
    g.feed = fb->feed + first * fb->stride + first;
    g.weight = fb->weight + first;
    g.stride = fb->stride;
    g.order = fb->order + first;
    for (uint32_t p = 0; p < FORMAT->group; p++) {
        g.original[p] = t->errors[first + p][OWN_ROW];
        g.target[p] = t->targets[first + p][OWN_ROW];
    }
    search_group(&formats, &g, unit, best);
    t->losses[SHARE][OWN_ROW] = best->loss;
}

/* Of equal candidates the first wins, as on the CPU. Returns the least loss. */
ALWAYS_INLINE float publish_best(LOCAL tile *t, const candidate *own) {
    int winner = 0;
    float least = t->losses[0][OWN_ROW];
    for (int share = 1; share < SHARES; share++)
        if (t->losses[share][OWN_ROW] < least) least = t->losses[share][OWN_ROW], winner = share;
    if (winner == SHARE) {
        t->stored[OWN_ROW] = make_grid(own->step, own->min);
        for (uint32_t p = 0; p < FORMAT->group; p++) t->levels[p][OWN_ROW] = own->level[p];
    }
    return least;
}

/* rounding.c has the layout of `out`. */
ALWAYS_INLINE void store_group(LOCAL tile *t, const factor *fb, uint32_t first, grid unit,
                               GLOBAL float *out) {
    const quant_format *f = FORMAT;
    grid stored = t->stored[OWN_ROW], chosen = { unit.step * stored.step, unit.min * stored.min };
    GLOBAL float *block = out + fb->order[first] / f->block * BLOCK_WORDS;
    GLOBAL uint8_t *codes = (GLOBAL uint8_t *)(block + BLOCK_WORDS) - f->block;
    FOR_OWN_SHARE(p, f->group) {
        float level = t->levels[p][OWN_ROW];
        t->errors[first + p][OWN_ROW] = t->errors[first + p][OWN_ROW] + chosen.min - chosen.step * level;
        codes[fb->order[first + p] % f->block] = (uint8_t)code_of_level(f, level);
    }
    if (SHARE) return;
    block[0] = f->scale_high ? unit.step : stored.step;
    block[1] = f->scale_high ? unit.min : stored.min;
    if (!formats.searched.scale_high) return;
    GLOBAL int16_t *numbers = (GLOBAL int16_t *)(block + 2) + fb->order[first] % f->block / f->group;
    numbers[0] = (int16_t)stored.step;
    numbers[f->block / f->group] = (int16_t)stored.min;
}

/* Rounds the positions from `start` that `errors` has columns for. `fed` is the feedback from later segments,
 * if there are any. All but `x` have rows for whole work-groups. */
KERNEL round_segment(ROWS(out), ROWS(errors), ROWS(x), ROWS(fed), ROWS(feed), BYTES(weight), BYTES(order),
                     uint64_t start) {
    SHARED tile t;
    const quant_format *f = FORMAT;
    const uint64_t row = GROUP * GROUP_ROWS + OWN_ROW;
    const uint32_t count = (uint32_t)errors.columns;
    const factor fb = { ROW(feed, start) + start, (GLOBAL const float *)START(weight) + start,
                        (GLOBAL const uint32_t *)START(order) + start, (size_t)feed.stride };
    FOR_OWN_SHARE(p, count) {
        float value = row < x.rows ? ROW(x, row)[fb.order[p]] : 0;
        t.errors[p][OWN_ROW] = value;
        t.targets[p][OWN_ROW] = HAS(fed) ? value + ROW(fed, row)[p] : value;
    }
    BARRIER();

    grid unit = { 1, 1 };
    float loss = 0;
    for (uint32_t end = count; end; end -= f->group) {
        const uint32_t first = end - f->group;
        const bool starts_block = f->scale_high && end % f->block == 0;
        candidate best;
        if (starts_block) fit_groups(&t, &fb, end - f->block);
        BARRIER();
        if (starts_block) unit = unit_of_fits(&t);
        feed_back(&t, &fb, first, count);
        BARRIER();
        search_share(&t, &fb, first, unit, &best);
        BARRIER();
        loss += publish_best(&t, &best);
        BARRIER();
        store_group(&t, &fb, first, unit, ROW(out, row));
    }

    BARRIER();
    FOR_OWN_SHARE(p, count) ROW(errors, row)[p] = t.errors[p][OWN_ROW];
    GLOBAL float *total = ROW(out, row) + out.columns - 1;
    if (!SHARE) *total = HAS(fed) ? *total + loss : loss;
}
