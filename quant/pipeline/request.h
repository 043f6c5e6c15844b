/* What a job is asked to do: settings that all its outputs share, and the list of those. */
#ifndef QUANT_PIPELINE_REQUEST_H
#define QUANT_PIPELINE_REQUEST_H

#include "imatrix/texts.h"
#include "quant/pipeline/calibrate/effort.h"
#include "quant/pipeline/plan/budget.h"
#include "quant/pipeline/plan/importance.h"

typedef enum {
    FOLD_DEFAULT, /* No, unless version 0.1.0, which folded by default, began the job. */
    FOLD_NO,
    FOLD_YES,
} fold_choice;

typedef struct {
    const char *path; /* Its folder must exist. */
    recipe_mode mode;
    mix mix;       /* With RECIPE_MIX. */
    budget budget; /* With RECIPE_BUDGET. */
    uint64_t split_max_size;
    const char *plan_file; /* --save-plan, or NULL. */
} output_request;

typedef struct {
    output_request *outputs;
    size_t output_count;
    output_request projector; /* A mix or a copy. Without a path none is written. */

    recipe recipe;                 /* Its mode and mix are not used: each output has its own. */
    importance_request importance; /* Used if it has a path. */
    const char *pruned_layers;
    gguf_strings assignments; /* KEY=[TYPE:]VALUE */
    bool keep_parts, dry_run;

    gguf_shard shard;        /* If it has a count, only that shard's parts are written. */
    bool saves_shard_inputs; /* --states: write the shard's inputs instead of its parts. */

    bool calibrate, resume;
    const effort *effort;
    fold_choice folding;
    text_request calibration_text;
    gguf_strings images; /* --image */
    bool predict;        /* Measure sensitivity even without a budget. */

    /* May refuse a plan, before any work is done. The types that a budget is to choose are still F32. */
    bool (*review)(void *reviewer, const gguf_plan *plan, const gguf_source *source, gguf_error *err);
    void *reviewer;
    uint64_t (*review_bytes)(const gguf_keys *keys); /* The memory that review() needs. */

    bool verify, verifies_long_context;
    text_request verification_text;
} quantize_request;

static inline bool quantize_has_budget(const quantize_request *r) {
    bool found = false;
    for (size_t i = 0; i < r->output_count; i++) found |= r->outputs[i].mode == RECIPE_BUDGET;
    return found;
}

/* --target-kld is for a job of one output. */
static inline bool quantize_has_target(const quantize_request *r) {
    return r->output_count && r->outputs->budget.kld > 0;
}

static inline bool quantize_measures_sensitivity(const quantize_request *r) {
    return r->predict || quantize_has_budget(r);
}

/* Whether the job reads more than a few rows of the source. */
static inline bool quantize_needs_weights(const quantize_request *r) {
    return !r->dry_run || quantize_measures_sensitivity(r);
}

#endif
