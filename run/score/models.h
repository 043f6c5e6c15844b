/* What scoring needs to know about its models before it starts. */
#ifndef RUN_SCORE_MODELS_H
#define RUN_SCORE_MODELS_H

#include "run/score/score.h"

/* Fails unless they all predict the same tokens. */
bool run_score_check_models(const run_score_request *request, gguf_error *err);

/* The weights of the head, over those that a token meets in all the layers. */
double run_head_cost(const run_model *model);

#endif
