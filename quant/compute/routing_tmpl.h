/* One token's choice of experts, and its gradient. It is also a GPU's source. Needs router.h. */

static void find_affinities(quant_gating gating, GLOBAL const float *scores, size_t count,
                            GLOBAL float *out) {
    if (gating != QUANT_SOFTMAX) {
        for (size_t i = 0; i < count; i++) out[i] = gating == QUANT_SIGMOID ? sigmoid(scores[i]) : scores[i];
        return;
    }
    float highest = scores[0], total = 0;
    for (size_t i = 1; i < count; i++) highest = at_least(highest, scores[i]);
    for (size_t i = 0; i < count; i++) total += out[i] = expf(scores[i] - highest);
    for (size_t i = 0; i < count; i++) out[i] *= 1 / total;
}

/* The `used` highest values, with their indices. Of equal ones the first wins. So does a NaN, or a damaged
 * router would only lose an expert. */
static void find_best(GLOBAL const float *values, size_t count, GLOBAL quant_choice *best, size_t used) {
    for (uint32_t i = 0; i < count; i++) {
        size_t place = i < used ? i : used;
        for (; place && (values[i] > best[place - 1].weight || isnan(values[i])); place--)
            if (place < used) best[place] = best[place - 1];
        if (place < used) best[place].expert = i, best[place].weight = values[i];
    }
}

/* There are at least two groups, of at least two. `sums` has room for three floats for each. */
static void exclude_groups(const quant_router *router, GLOBAL float *ranks, size_t experts,
                           GLOBAL float *sums) {
    size_t size = experts / router->groups;
    GLOBAL quant_choice *order = (GLOBAL quant_choice *)(sums + router->groups);
    for (size_t group = 0; group < router->groups; group++) {
        find_best(ranks + group * size, size, order, 2);
        sums[group] = order[0].weight + (router->ranks_by_best ? 0 : order[1].weight);
    }
    find_best(sums, router->groups, order, router->groups);
    for (size_t place = router->groups_used; place < router->groups; place++)
        for (size_t i = 0; i < size; i++) ranks[order[place].expert * size + i] = -INFINITY;
}

/* An expert's weight, before it is normalized and scaled. */
static float raw_weight(const quant_router *router, GLOBAL const float *affinities,
                        GLOBAL const quant_choice *choices, size_t i) {
    float affinity = affinities[choices[i].expert];
    return router->gating == QUANT_TOP_SOFTMAX ? expf(affinity - affinities[choices->expert]) : affinity;
}

static float total_weight(const quant_router *router, GLOBAL const float *affinities,
                          GLOBAL const quant_choice *choices, size_t used) {
    float total = 0;
    for (size_t i = 0; i < used; i++) total += raw_weight(router, affinities, choices, i);
    return total + 1e-20f;
}

/* `bias` and `scales` may be NULL. */
static void choose_experts(const quant_router *router, GLOBAL const float *scores, GLOBAL const float *bias,
                           GLOBAL const float *scales, size_t experts, GLOBAL quant_choice *best, size_t used,
                           GLOBAL float *scratch) {
    GLOBAL float *affinities = scratch, *ranks = scratch + experts;
    find_affinities(router->gating, scores, experts, affinities);
    for (size_t i = 0; i < experts; i++) ranks[i] = affinities[i] + (bias ? bias[i] : 0);
    if (router->groups) exclude_groups(router, ranks, experts, ranks + experts);
    find_best(ranks, experts, best, used);
    float total = router->normalizes ? total_weight(router, affinities, best, used) : 1;
    for (size_t i = 0; i < used; i++)
        best[i].weight = raw_weight(router, affinities, best, i) *
                         (router->scale * (scales ? scales[best[i].expert] : 1) / total);
}

/* Back through the normalizing, to the logarithms of the raw weights, and then through the gating. */
static void choose_experts_backward(const quant_router *router, GLOBAL float *d, GLOBAL const float *scores,
                                    size_t experts, GLOBAL const quant_choice *choices, size_t used,
                                    GLOBAL float *affinities) {
    float d_total = 0;
    find_affinities(router->gating, scores, experts, affinities);
    for (size_t i = 0; i < used; i++) d_total += d[choices[i].expert];
    if (router->normalizes) {
        float total = total_weight(router, affinities, choices, used);
        for (size_t i = 0; i < used; i++)
            d[choices[i].expert] -= raw_weight(router, affinities, choices, i) / total * d_total;
    } else if (router->gating == QUANT_SOFTMAX) {
        for (size_t i = 0; i < experts; i++) d[i] -= affinities[i] * d_total;
    }
    for (size_t i = 0; router->gating == QUANT_SIGMOID && i < used; i++)
        d[choices[i].expert] *= 1 - affinities[choices[i].expert];
}
