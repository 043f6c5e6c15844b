/* What scoring needs to know about its models before it starts. */
#ifndef RUN_SCORE_MODELS_H
#define RUN_SCORE_MODELS_H

#include "run/score/request.h"

/* Fails unless they all predict the same tokens. */
bool run_score_check_models(const run_score_request *request, gguf_error *err);

/* The head's weights, divided by the weights that one token uses in all the layers. */
double run_head_cost(const run_model *model);

#endif
