/* The whole job of gguf-quantize: survey, plan, encode, verify. */
#ifndef QUANT_PIPELINE_QUANTIZE_H
#define QUANT_PIPELINE_QUANTIZE_H

#include "imatrix/texts.h"
#include "quant/pipeline/plan/budget.h"
#include "quant/pipeline/plan/importance.h"
#include "quant/pipeline/verify.h"

typedef enum {
    FOLD_UNSAID, /* No, unless version 0.1.0, which folded by default, began the job. */
    FOLD_NO,
    FOLD_YES,
} fold_choice;

typedef struct {
    const char *output;
    recipe recipe;
    importance_request importance; /* If it has a path. */
    const char *pruned_layers;
    gguf_strings assignments; /* KEY=[TYPE:]VALUE */
    uint64_t split_max_size;
    bool keep_parts, dry_run;

    gguf_shard shard;        /* If it has a count, only that part of the output is made, */
    bool saves_shard_inputs; /* or instead the states that the parts start from. */

    bool calibrate, resume;
    fold_choice folding;
    text_request calibration_text;

    budget budget;         /* If it is set, it takes the place of the recipe's mix. */
    bool predict;          /* Survey the model even without one. */
    const char *plan_file; /* Optional: gets the plan. */
    /* May refuse the plan, before any work is done. The types that a budget is to choose are still F32. */
    bool (*review)(void *reviewer, const gguf_plan *plan, const gguf_source *source, gguf_error *err);
    void *reviewer;
    uint64_t (*review_bytes)(const gguf_keys *keys); /* The memory that it takes. */

    bool verify;
    text_request verification_text;
} quantize_request;

typedef struct {
    quant_plan plan;
    gguf_plan_size size;
    forecast *forecasts;  /* For each tensor, if the model was surveyed. */
    char *path;           /* Of the first file; NULL after a dry run. */
    bool is_shard_inputs; /* Then only `path` and `size.bytes` describe that file. */
    verification verification;
} quantize_result;

/* Whether the job reads more than a few rows of the source. */
bool quantize_needs_weights(const quantize_request *request);
/* Makes the refusals that need no more than those. The request may then be used again. */
bool quantize_check(gguf_source *source, quantize_request *request, gguf_env *env, gguf_error *err);

/* Release the result, also after a failure, before the source. */
bool quantize(gguf_source *source, quantize_request *request, quantize_result *result, gguf_env *env,
              gguf_error *err);
void quantize_result_free(quantize_result *result);

/* With `each_tensor`, the text lists the plan too. */
void quantize_print(const quantize_result *result, bool each_tensor, FILE *stream);
/* In the format of --tensor-type-file. */
void quantize_format_plan(const quant_plan *plan, gguf_buffer *out);
void quantize_print_json(const quantize_result *result, FILE *stream);

#endif
