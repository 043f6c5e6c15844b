/* A draft's pacing, on machines and texts that are simulated, so that nothing is timed. */
#include "run/generate/pacing.h"
#include "tests/unit/check.h"

enum { TOKENS = 4000, MOST_GUESSES = 7 };

/* Costs are in plain passes of the target. */
typedef struct {
    const char *name;
    double guess, extra;  /* What a pass of the draft costs, and an extra token in a pass of either. */
    double acceptance[2]; /* In each half of the text. */
    double least_speed;   /* Beside decoding with no draft. */
    bool stalls;
} simulation;

/* Stalls would hold up plain decoding too, so only the pacing is told of them. */
static double as_reported(check *t, const simulation *s, double cost) {
    return 0.03 * cost * (s->stalls && !check_below(t, 20) ? 30 : 0.9 + 0.002 * (double)check_below(t, 100));
}

static double speed_of(check *t, const simulation *s) {
    const double probability = 0.7; /* The draft's own opinion is of no use here. */
    run_pacing pacing = { 0 };
    double spent = 0;
    size_t tokens = 0;
    for (size_t lag = 1; tokens < TOKENS; tokens++, lag++) {
        size_t guesses = 0;
        for (double chance = 1; guesses < MOST_GUESSES && run_pacing_may_guess(&pacing, guesses, chance);
             guesses++) {
            double cost = s->guess * (1 + s->extra * (double)(GGUF_MAX(lag, 1) - 1));
            run_pacing_guessed(&pacing, GGUF_MAX(lag, 1), as_reported(t, s, cost));
            spent += cost, lag = 0;
            chance *= run_pacing_chance(&pacing, probability);
            if (guesses && !run_pacing_may_verify(&pacing, chance)) break;
        }
        double cost = 1 + s->extra * (double)guesses;
        run_pacing_verified(&pacing, 1 + guesses, as_reported(t, s, cost));
        spent += cost;
        for (bool is_accepted = true; is_accepted && guesses--; tokens += is_accepted) {
            is_accepted = (double)check_below(t, 100) < 100 * s->acceptance[tokens > TOKENS / 2];
            run_pacing_judged(&pacing, probability, is_accepted);
        }
    }
    return (double)tokens / spent;
}

static void check_speeds(check *t) {
    /* Where a draft gains, the bound is nine tenths of what the best fixed number of guesses gives. */
    static const simulation simulations[] = {
        { "a draft that is never right", 0.15, 0.15, { 0, 0 }, 0.95 },
        { "a draft as slow as its target", 1, 0.15, { 0.7, 0.7 }, 0.85 },
        { "extra tokens that cost as much as the first", 0.1, 1, { 0.7, 0.7 }, 0.85 },
        { "a middling draft", 0.15, 0.1, { 0.6, 0.6 }, 1.17 },
        { "a good draft", 0.05, 0.05, { 0.9, 0.9 }, 3.0 },
        { "a good draft on a busy machine", 0.05, 0.05, { 0.9, 0.9 }, 3.0, true },
        { "a text that turns easy", 0.05, 0.05, { 0, 0.9 }, 1.35 },
    };
    for (const simulation *s = simulations; s < simulations + GGUF_COUNT_OF(simulations); s++) {
        check_subject(t, "%s", s->name);
        double speed = speed_of(t, s);
        check_that(t, speed >= s->least_speed, "the speed is %.3f, not %.3f", speed, s->least_speed);
    }
}

int main(int argc, char **argv) {
    static check_suite *const suites[] = { check_speeds };
    return check_main(argc, argv, suites, GGUF_COUNT_OF(suites));
}
