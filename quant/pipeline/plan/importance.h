/* Giving an importance matrix to a plan. */
#ifndef QUANT_PIPELINE_PLAN_IMPORTANCE_H
#define QUANT_PIPELINE_PLAN_IMPORTANCE_H

#include "libgguf/support/str.h"
#include "quant/pipeline/plan/recipe.h"

typedef struct {
    const char *path;
    gguf_strings included, excluded; /* Substrings of names, as in llama-quantize. */
} importance_request;

/* Reads the file, gives each quantized tensor its entry, and records that in the plan's keys. Notes missing
 * and unused entries, and refuses a file made for another model. */
bool importance_attach(quant_plan *plan, const importance_request *request, gguf_env *env, gguf_error *err);

#endif
