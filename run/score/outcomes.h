/* What scoring finds at each position, and the figures that are made of it. */
#ifndef RUN_SCORE_OUTCOMES_H
#define RUN_SCORE_OUTCOMES_H

#include "run/score/request.h"

typedef struct {
    float loss, reference_loss;
    run_divergence divergence;
} run_outcome;

/* Fills in the figures from score->positions outcomes, which it reorders. */
bool run_summarize(run_outcome *outcomes, const run_score_request *request, run_score *score,
                   gguf_error *err);

#endif
