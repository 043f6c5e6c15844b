/* What a calibrated pass has to do for its outputs, and what that will cost. */
#ifndef QUANT_PIPELINE_CALIBRATE_WORKLOAD_H
#define QUANT_PIPELINE_CALIBRATE_WORKLOAD_H

#include "imatrix/pictures/tower_pass.h"
#include "quant/pipeline/calibrate/effort.h"
#include "quant/pipeline/calibrate/progress.h"
#include "quant/pipeline/calibrate/refit.h"
#include "quant/pipeline/jobs/resume.h"
#include "quant/pipeline/jobs/shard_inputs.h"
#include "quant/pipeline/plan/recipe.h"

typedef struct {
    const quant_plan *plan;
    gguf_writer *writer;
    resume_file *resume;
    bool folds;
    gguf_dtype guess; /* For an estimate: the type that its open tensors will get. Or GGUF_DTYPE_COUNT. */
} calibrated_output;

typedef struct {
    const run_model *model;
    const run_chunks *chunks;
    size_t output_count;
    calibrated_output *outputs; /* Their plans list the same tensors, for the same shard. */
    size_t text_worth;
    job_progress *progress;
    const shard_inputs *saved;   /* NULL unless --states has saved the shard's inputs. */
    const picture_set *pictures; /* If the model is a tower, these take the place of `chunks`. */
    const effort *effort;
    bool may_refit, may_fold; /* For an estimate of memory while `outputs` is NULL. */
} calibration;

static inline size_t calibration_tokens(const calibration *c) {
    return c->pictures ? pictures_patches(c->pictures) : c->chunks->count * c->chunks->length;
}
static inline size_t output_layers_done(const calibrated_output *o) {
    return (size_t)o->resume->header.layers_done;
}

/* Blocks that keep their type lose nothing, unless scales are folded into them. */
bool output_copies(const calibrated_output *o, size_t tensor);
bool output_rounds_head(const calibrated_output *o, const run_model *model, size_t tensor);
/* What has no statistics: an untied embedding, other tables, the final norm, and a draft head. */
bool output_lacks_statistics(const calibrated_output *o, const run_model *model, size_t tensor);

/* The plans' tensors of one layer. */
typedef struct {
    size_t count, indices[2 * GGUF_ROLE_COUNT];
    gguf_slot slots[2 * GGUF_ROLE_COUNT];
} layer_tensors;

layer_tensors tensors_of_layer(const calibration *c, int layer);
rounding_units output_units(const calibrated_output *o, const gguf_hparams *hp, const layer_tensors *layer);
/* Whether the layer's dense MLP, or its experts, get their last matrix refitted; and whether any does. */
bool output_refits(const calibration *c, const calibrated_output *o, const layer_tensors *layer,
                   bool are_experts);
bool calibration_refits(const calibration *c);
static inline hessian_tokens calibration_hessian_tokens(const calibration *c) {
    return (hessian_tokens){ calibration_tokens(c), calibration_refits(c) ? c->effort->refit_tokens : 0 };
}

typedef struct {
    size_t first_layer, end_layer;     /* Those that the job, or its shard, rounds. */
    bool has_head;                     /* Some output rounds it by statistics. */
    size_t head;                       /* Its index in the plans. */
    const calibrated_output *hindmost; /* The one with the fewest layers done. */
    size_t layers_skipped;             /* The pass takes the states after these from its work file. */
    gguf_range ahead;                  /* The layers that the text has to run through. */
} workload;

workload workload_of(const calibration *c);
/* Sets c->progress's costs for the work that calibrate() will do. It needs no writers. */
void workload_estimate(const calibration *c);

#endif
