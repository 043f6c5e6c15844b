/* What gguf-quantize is asked to do, and what it reports. */
#ifndef QUANT_PIPELINE_REQUEST_H
#define QUANT_PIPELINE_REQUEST_H

#include "imatrix/texts.h"
#include "quant/pipeline/plan/budget.h"
#include "quant/pipeline/plan/importance.h"
#include "quant/pipeline/verify.h"

typedef enum {
    FOLD_DEFAULT, /* No, unless version 0.1.0, which folded by default, began the job. */
    FOLD_NO,
    FOLD_YES,
} fold_choice;

typedef struct {
    const char *output;
    recipe recipe;
    importance_request importance; /* Used if it has a path. */
    const char *pruned_layers;
    gguf_strings assignments; /* KEY=[TYPE:]VALUE */
    uint64_t split_max_size;
    bool keep_parts, dry_run;

    gguf_shard shard;        /* If it has a count, only that shard's part is written. */
    bool saves_shard_inputs; /* --states: write the shard's inputs instead of its part. */

    bool calibrate, resume;
    fold_choice folding;
    text_request calibration_text;

    budget budget;         /* If it is set, it takes the place of the recipe's mix. */
    bool predict;          /* Measure sensitivity even without a budget. */
    const char *plan_file; /* --save-plan, or NULL. */
    /* May refuse the plan, before any work is done. The types that a budget is to choose are still F32. */
    bool (*review)(void *reviewer, const gguf_plan *plan, const gguf_source *source, gguf_error *err);
    void *reviewer;
    uint64_t (*review_bytes)(const gguf_keys *keys); /* The memory that review() needs. */

    bool verify;
    text_request verification_text;
} quantize_request;

static inline bool quantize_measures_sensitivity(const quantize_request *r) {
    return r->predict || budget_is_set(&r->budget);
}

typedef struct {
    quant_plan plan;
    gguf_plan_size size;
    forecast *forecasts;  /* For each tensor, if sensitivity was measured. */
    char *path;           /* The first output file; NULL after a dry run. */
    bool is_shard_inputs; /* The output is a --states file: only `path` and `size.bytes` apply. */
    verification verification;
} quantize_result;

#endif
