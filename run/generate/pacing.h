/* How many tokens a draft should guess, from what its guesses have cost and how many were accepted. It reads
 * no clock: the caller reports the times. Costs are counted in plain passes of the target model. */
#ifndef RUN_GENERATE_PACING_H
#define RUN_GENERATE_PACING_H

#include <stdbool.h>
#include <stddef.h>

enum { RUN_CONFIDENCES = 4 };

/* Of recent values. Each weighs less than the next. */
typedef struct {
    double weight, sum;
} run_recent;

/* Starts as zeros. */
typedef struct {
    run_recent guess_seconds;
    /* For a line through the target's passes: their seconds against their extra tokens, those beyond one. */
    run_recent seconds, extra, extra_squared, extra_seconds;
    run_recent accepted[RUN_CONFIDENCES]; /* By the probability that the draft gave a guess. */
    run_recent token_cost;                /* What the tokens have cost, guessing included. */
    double debt;                          /* What guessing has lost, and the passes since have not made up. */
} run_pacing;

/* The chance that a guess is accepted if those before it are, where the draft gave it `probability`. */
double run_pacing_chance(const run_pacing *p, double probability);
/* Whether to make another guess, after `guesses` that are all accepted with `chance`. */
bool run_pacing_may_guess(const run_pacing *p, size_t guesses, double chance);
/* Whether a guess after the first, once it has been made, is worth its place in the target's pass. */
bool run_pacing_may_verify(const run_pacing *p, double chance);

/* Each reports a pass over `tokens` tokens: of the draft, or of the target. */
void run_pacing_guessed(run_pacing *p, size_t tokens, double seconds);
void run_pacing_verified(run_pacing *p, size_t tokens, double seconds);
/* Not for the guesses that follow a wrong one. */
void run_pacing_judged(run_pacing *p, double probability, bool is_accepted);

#endif
