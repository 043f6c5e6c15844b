#include "quant/pipeline/plan/search.h"

#include <math.h>

/* A file will do if it has this much of the target's KLD, and if the line from it to a smaller file that
 * fails, at most WIDEST_GAP away, promises to save no more than SMALL_SAVING. Those are fractions of its
 * size. */
static const double NEAR_TARGET = 0.7, WIDEST_GAP = 0.1, SMALL_SAVING = 0.02;
static const double NO_GAP = 0.001; /* KLD jumps where a large tensor changes its type. */

const search_candidate *search_best(const kld_search *s) {
    const search_candidate *best = NULL;
    for (const search_candidate *c = s->candidates; c < s->candidates + s->count; c++)
        if (c->measured <= s->target && (!best || c->bytes < best->bytes)) best = c;
    return best;
}

static const search_candidate *largest_below(const kld_search *s, uint64_t bytes) {
    const search_candidate *largest = NULL;
    for (const search_candidate *c = s->candidates; c < s->candidates + s->count; c++)
        if (c->bytes < bytes && (!largest || c->bytes > largest->bytes)) largest = c;
    return largest;
}

/* Many ceilings may give one plan, which is tried once. */
static bool add(kld_search *s, uint64_t ceiling, gguf_error *err) {
    search_candidate added = { .ceiling = ceiling, .measured = INFINITY };
    if (!s->plan(s->planner, &added, err)) return false;
    for (const search_candidate *c = s->candidates; c < s->candidates + s->count; c++)
        if (c->bytes == added.bytes && c->predicted == added.predicted) return true;
    s->candidates[s->count++] = added;
    return true;
}

/* Adds about the smallest plan that is predicted to have at most `kld`, or else the largest. */
static bool add_predicted(kld_search *s, double kld, gguf_error *err) {
    enum { BISECTIONS = 10 };
    uint64_t low = s->least, high = s->most;
    for (int i = 0; i < BISECTIONS; i++) {
        search_candidate middle = { .ceiling = i ? (uint64_t)sqrt((double)low * (double)high) : low };
        if (!s->plan(s->planner, &middle, err)) return false;
        *(middle.predicted <= kld ? &high : &low) = middle.ceiling;
        if (low == high) break;
    }
    return add(s, high, err);
}

/* Predictions are mostly within half as much again, either way. */
static bool propose_first(kld_search *s, gguf_error *err) {
    static const double underrated_by[SEARCH_WIDTH] = { 0.7, 1, 1.5 };
    for (size_t i = 0; i < SEARCH_WIDTH; i++)
        if (!add_predicted(s, s->target / underrated_by[i], err)) return false;
    return true;
}

/* Finite and positive, also for an exact file and for one whose logits overflow. */
static double excess(const kld_search *s, const search_candidate *c) {
    return fmax(fmin(c->measured / s->target, 1e6), 1e-6);
}

/* All candidates are on one side of the target, and `end` is the last ceiling on the other. Two new ones
 * flank the prediction as `nearest` corrects it. The third goes twice as far, for a KLD that is levelling
 * off, or to the end if that has failed before. */
static bool propose_beyond(kld_search *s, const search_candidate *nearest, uint64_t end, gguf_error *err) {
    size_t before = s->count;
    double step = 1 / excess(s, nearest), margin = step > 1 ? 1.08 : 1 / 1.08,
           kld = nearest->predicted * step;
    if (nearest->ceiling == end) return true;
    if (!add_predicted(s, kld / margin, err) || !add_predicted(s, kld * margin, err)) return false;
    if (s->passes < 2 && !add_predicted(s, kld * step * pow(margin, 4), err)) return false;
    return (s->passes < 2 && s->count > before) || add(s, end, err);
}

/* The logarithm of KLD is nearly linear in size. The candidates keep away from the ends, so that the gap
 * shrinks where it is not. */
static bool propose_between(kld_search *s, const search_candidate *failed, const search_candidate *best,
                            gguf_error *err) {
    size_t before = s->count;
    double size = (double)best->bytes, gap = size - (double)failed->bytes;
    double spare = -log(excess(s, best)), saving = spare / fmax(spare + log(excess(s, failed)), 1e-9);
    if (gap <= NO_GAP * size ||
        (excess(s, best) >= NEAR_TARGET && gap <= WIDEST_GAP * size && saving * gap <= SMALL_SAVING * size))
        return true;
    for (int i = 1; i >= -1; i--)
        if (!add(s, (uint64_t)(size - gap * (fmin(fmax(saving, 0.25), 0.75) + i / 6.0)), err)) return false;
    return s->count > before || add(s, best->bytes - 1, err);
}

bool search_propose(kld_search *s, gguf_error *err) {
    if (s->passes == SEARCH_MAX_PASSES) return true;
    size_t before = s->count;
    const search_candidate *best = search_best(s),
                           *failed = largest_below(s, best ? best->bytes : UINT64_MAX);
    bool ok = best && failed ? propose_between(s, failed, best, err)
              : best         ? propose_beyond(s, best, s->least, err)
              : failed       ? propose_beyond(s, failed, s->most, err)
                             : propose_first(s, err);
    s->passes += s->count > before;
    return ok;
}
