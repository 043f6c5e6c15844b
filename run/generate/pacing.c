#include "run/generate/pacing.h"

#include <math.h>

#define MEMORY 0.97       /* What is left of a value's weight after a pass. */
#define ALLOWANCE 0.03    /* The share of the time that goes to trying a useless draft again. */
#define CREDIT 2.0        /* Guessing stops at this debt, and gains build up as much credit. */
#define USUAL_SHARE 0.1   /* What an extra token is taken to cost, until passes of several sizes show it. */
#define USUAL_SPREAD 0.25 /* The spread of sizes that this assumption counts for. */
#define ENOUGH_SPREAD 2.0
#define PRIOR_WEIGHT 2.0

static void add(run_recent *r, double value) { *r = (run_recent){ r->weight + 1, r->sum + value }; }

static void fade(run_recent *r) { *r = (run_recent){ r->weight * MEMORY, r->sum * MEMORY }; }

static void follow(run_recent *r, double value) {
    fade(r);
    add(r, value);
}

static double mean(run_recent r) { return r.weight > 0 ? r.sum / r.weight : 0; }

static double mean_with_prior(run_recent r, double prior) {
    return (r.sum + PRIOR_WEIGHT * prior) / (r.weight + PRIOR_WEIGHT);
}

/* Another process may hold up any pass, which says nothing of the next. */
static double without_stall(double seconds, double expected) {
    return expected > 0 ? fmin(seconds, 1.5 * expected) : seconds;
}

typedef struct {
    double plain_seconds, share; /* The share is the cost of an extra token. */
} pass_costs;

/* The sum of the squares of how far the passes' sizes are from their mean. */
static double spread_of(const run_pacing *p) { return p->extra_squared.sum - mean(p->extra) * p->extra.sum; }

/* By least squares. An extra token costs no more than a pass of its own. */
static pass_costs costs_of(const run_pacing *p) {
    double seconds = mean(p->seconds), extra = mean(p->extra);
    if (seconds <= 0) return (pass_costs){ 0, USUAL_SHARE };
    double usual = seconds * USUAL_SHARE / (1 + USUAL_SHARE * extra);
    double slope = (p->extra_seconds.sum - seconds * p->extra.sum + usual * USUAL_SPREAD) /
                   (spread_of(p) + USUAL_SPREAD);
    slope = fmin(fmax(slope, 0), seconds / (1 + extra));
    return (pass_costs){ seconds - slope * extra, slope / (seconds - slope * extra) };
}

static double in_passes(const run_pacing *p, double seconds) {
    double plain = costs_of(p).plain_seconds;
    return plain > 0 ? seconds / plain : 0;
}

static size_t confidence_of(double probability) {
    return (size_t)fmin(probability * RUN_CONFIDENCES, RUN_CONFIDENCES - 1);
}

double run_pacing_chance(const run_pacing *p, double probability) {
    return mean_with_prior(p->accepted[confidence_of(probability)], probability);
}

/* An accepted guess saves what a token takes as things are going. */
static double worth_of_token(const run_pacing *p) { return fmin(mean_with_prior(p->token_cost, 1), 1); }

bool run_pacing_may_guess(const run_pacing *p, size_t guesses, double chance) {
    if (p->debt >= CREDIT) return false;
    /* Passes that are all of one size do not show what a plain one would take. */
    if (!guesses) return mean(p->extra) <= 0.5 || spread_of(p) >= ENOUGH_SPREAD;
    run_recent all = { 0 };
    for (size_t i = 0; i < RUN_CONFIDENCES; i++)
        all = (run_recent){ all.weight + p->accepted[i].weight, all.sum + p->accepted[i].sum };
    return chance * mean_with_prior(all, 0.5) * worth_of_token(p) >
           in_passes(p, mean(p->guess_seconds)) + costs_of(p).share;
}

bool run_pacing_may_verify(const run_pacing *p, double chance) {
    return chance * worth_of_token(p) > costs_of(p).share;
}

static void spend(run_pacing *p, double passes) {
    p->debt += passes;
    p->token_cost.sum += passes;
}

static void repay(run_pacing *p, double passes) { p->debt = fmax(p->debt - passes, -CREDIT); }

void run_pacing_guessed(run_pacing *p, size_t tokens, double seconds) {
    seconds = without_stall(seconds, (double)tokens * mean(p->guess_seconds));
    if (tokens <= 2) follow(&p->guess_seconds, seconds); /* With more, it was catching up after a pause. */
    spend(p, in_passes(p, seconds));
}

void run_pacing_verified(run_pacing *p, size_t tokens, double seconds) {
    double extra = (double)tokens - 1;
    pass_costs before = costs_of(p);
    seconds = without_stall(seconds, before.plain_seconds * (1 + extra * before.share));
    follow(&p->seconds, seconds);
    follow(&p->extra, extra);
    follow(&p->extra_squared, extra * extra);
    follow(&p->extra_seconds, extra * seconds);
    follow(&p->token_cost, 1);
    for (size_t i = 0; i < RUN_CONFIDENCES; i++) fade(&p->accepted[i]);
    spend(p, extra * costs_of(p).share);
    repay(p, ALLOWANCE);
}

void run_pacing_judged(run_pacing *p, double probability, bool is_accepted) {
    add(&p->accepted[confidence_of(probability)], is_accepted);
    if (!is_accepted) return;
    add(&p->token_cost, 0);
    repay(p, 1);
}
