/* A cheaper search for a group's grid. Needs feedback_group_tmpl.h.
 *
 * Most of a candidate's cost is the feedback of its own errors within the group, which seldom changes its
 * rank by much. So candidates are screened without that, and only the best of every few is rounded in
 * earnest. */

enum { SCREENED = 4 }; /* For each that is kept. */

/* The values that would leave no loss. */
static void find_aims(const quant_format *f, const group_problem *g, vfloat *aims) {
    for (size_t p = 0; p < f->group; p++) aims[p] = g->target[p];
    for (size_t i = f->group; i-- > 0;) {
        vfloat error = g->original[i] - aims[i];
        for (size_t p = 0; p < i; p++) aims[p] = v_muladd(v_set(g->feed[p * g->stride + i]), error, aims[p]);
    }
}

/* Replaces each of the AT_ONCE candidates in `kept` by that in `tried`, where it rounds the aims better. */
ALWAYS_INLINE void screen(const quant_format *f, quant_spacing spacing, const vfloat *aims,
                          const float *weight, grid unit, const grid *tried, grid *kept, vfloat *least) {
    vfloat inverses[AT_ONCE], shifts[AT_ONCE], losses[AT_ONCE];
    FOR_EACH_OF(c, AT_ONCE) {
        inverses[c] = v_divide(v_set(1), unit.step * tried[c].step);
        shifts[c] = unit.min * tried[c].min * inverses[c];
        losses[c] = v_set(0);
    }
    for (size_t p = 0; p < f->group; p++) {
        FOR_EACH_OF(c, AT_ONCE) {
            vfloat exact = v_muladd(aims[p], inverses[c], shifts[c]),
                   miss = exact - nearest_level(f, spacing, exact);
            losses[c] = v_muladd(miss * v_set(weight[p]), miss, losses[c]);
        }
    }
    FOR_EACH_OF(c, AT_ONCE) {
        /* The misses were counted in steps, so a step of 0 has none. It stays only if it came first. */
        vfloat step = unit.step * tried[c].step, loss = v_select(v_less(v_set(0), v_abs(inverses[c])),
                                                                 losses[c] * step * step, v_set(INFINITY));
        vmask better = v_less(loss, least[c]);
        kept[c].step = v_select(better, tried[c].step, kept[c].step);
        kept[c].min = v_select(better, tried[c].min, kept[c].min);
        least[c] = v_min(loss, least[c]);
    }
}

/* As search_grids(), among `count` candidates. */
static void screen_grids(const quant_format *f, const group_problem *g, grid unit, int count,
                         candidate *best) {
    vfloat low, high, aims[QUANT_MAX_GROUP];
    find_aims(f, g, aims);
    value_range(f, g->target, &low, &high);
    *best = no_candidate(f->scale_high ? 0 : INFINITY);
    for (int first = 0; first < count; first += SCREENED * AT_ONCE) {
        grid tried[AT_ONCE], kept[AT_ONCE];
        vfloat least[AT_ONCE];
        for (int c = 0; c < AT_ONCE; c++) least[c] = v_set(INFINITY);
        for (int k = 0; k < SCREENED; k++) {
            for (int c = 0; c < AT_ONCE; c++)
                tried[c] = snap(f, stretch(f, first + c * SCREENED + k, low, high), unit);
            if (!k) memcpy(kept, tried, sizeof kept);
            BY_SPACING(screen, f, aims, g->weight, unit, tried, kept, least);
        }
        BY_SPACING(try_candidates, f, g, unit, kept, best);
    }
}
