/* From what the user asked for to a plan: which tensors, in which order, of which types. */
#ifndef QUANT_PIPELINE_PLAN_RECIPE_H
#define QUANT_PIPELINE_PLAN_RECIPE_H

#include "convert/transcode.h"
#include "quant/pipeline/plan/mix.h"
#include "quant/pipeline/plan/overrides.h"

/* What becomes of a tensor whose type the user did not choose. */
typedef enum {
    RECIPE_MIX,
    RECIPE_COPY,
    RECIPE_BUDGET, /* It stays open, for the allocator. */
    RECIPE_LISTED, /* It is an error: the plan must list every tensor. */
} recipe_mode;

/* A type of GGUF_DTYPE_COUNT is no choice. */
typedef struct {
    recipe_mode mode;
    mix mix;
    bool calibrates; /* Then even a tensor that keeps its type is rounded anew. */
    bool pure, has_imatrix, leave_output, allow_requantize;
    gguf_dtype embedding_type, output_type;
    overrides overrides;
} recipe;

typedef struct {
    gguf_plan file;
    transcode_item *items; /* These three have an entry for each tensor of the file. */
    int *layers;           /* Or GGUF_NO_LAYER. */
    bool *is_open;         /* It is quantizable, and the user did not choose its type. */
} quant_plan;

/* The source's tensors in llama-quantize's order, less the layers in `pruned` ("1,2,3", or NULL). */
bool quant_plan_init(quant_plan *plan, const gguf_source *source, const char *pruned, bool keep_parts,
                     gguf_error *err);
void quant_plan_free(quant_plan *plan);
uint64_t quant_plan_values(const quant_plan *plan); /* The weights of all shards. */

/* Sets every type: the user's choices first, then the mix's. Notes the types that had to be substituted. */
bool recipe_apply(recipe *r, quant_plan *plan, const gguf_env *env, gguf_error *err);
/* Refuses a type of very few bits for a tensor that has no importance. */
bool recipe_check_importance(const recipe *r, const quant_plan *plan, gguf_error *err);

#endif
