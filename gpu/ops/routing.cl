/* A thread takes a token. Needs quant/compute/routing_tmpl.h. */

/* A kernel's parameters cannot have flags or enums. */
#define ROUTER                                                                                               \
    uint64_t gating, uint64_t groups, uint64_t groups_used, uint64_t ranks_by_best, uint64_t normalizes,     \
        float scale
#define ROUTER_FIELDS                                                                                        \
    {                                                                                                        \
        (quant_gating) gating, (uint32_t)groups, (uint32_t)groups_used, ranks_by_best != 0, normalizes != 0, \
            scale                                                                                            \
    }

KERNEL choose(ROWS(choices), ROWS(scores), ROWS(bias), ROWS(scales), ROWS(scratch), ROUTER) {
    const quant_router router = ROUTER_FIELDS;
    if (INDEX < choices.rows)
        choose_experts(&router, ROW(scores, INDEX), HAS(bias) ? ROW(bias, 0) : 0,
                       HAS(scales) ? ROW(scales, 0) : 0, scores.columns,
                       (GLOBAL quant_choice *)ROW(choices, INDEX), choices.columns / 2, ROW(scratch, INDEX));
}

KERNEL choose_backward(ROWS(choices), ROWS(scores), ROWS(d_scores), ROWS(scratch), ROUTER) {
    const quant_router router = ROUTER_FIELDS;
    if (INDEX < d_scores.rows)
        choose_experts_backward(&router, ROW(d_scores, INDEX), ROW(scores, INDEX), d_scores.columns,
                                (GLOBAL const quant_choice *)ROW(choices, INDEX), choices.columns / 2,
                                ROW(scratch, INDEX));
}

/* A work-group takes an expert, and each thread a run of the tokens. */
KERNEL sort_picks(ROWS(picks), ROWS(counts), ROWS(choices)) {
    SHARED uint32_t lower[GROUP_THREADS], own[GROUP_THREADS];
    const uint64_t run = (choices.rows + THREADS - 1) / THREADS, first = THREAD * run,
                   end = first + run < choices.rows ? first + run : choices.rows;
    uint32_t below = 0, count = 0, place = 0;
    for (uint64_t t = first; t < end; t++)
        for (uint64_t i = 0; i < choices.columns; i += 2) {
            uint32_t expert = bits_of(ROW(choices, t)[i]);
            below += expert < GROUP, count += expert == GROUP;
        }
    lower[THREAD] = below, own[THREAD] = count;
    BARRIER();
    count = 0;
    for (uint32_t other = 0; other < THREADS; other++)
        place += lower[other] + (other < THREAD ? own[other] : 0), count += own[other];
    if (THREAD == 0) ROW(counts, 0)[GROUP] = float_of(count);
    for (uint64_t t = first; t < end; t++)
        for (uint64_t i = 0; i < choices.columns; i += 2) {
            if (bits_of(ROW(choices, t)[i]) != GROUP) continue;
            GLOBAL quant_pick *pick = (GLOBAL quant_pick *)ROW(picks, place++);
            pick->row = (uint32_t)t, pick->weight = ROW(choices, t)[i + 1];
        }
}
