/* How one layer, one expert or the head is to be rounded: from its statistics to feedback and folded scales.
 */
#ifndef QUANT_PIPELINE_CALIBRATE_ROUNDING_H
#define QUANT_PIPELINE_CALIBRATE_ROUNDING_H

#include "imatrix/hessian.h"
#include "quant/pipeline/calibrate/rounder.h"

typedef struct {
    size_t tokens; /* What the text is worth: fewer than it has, if it repeats itself. */
    bool folds;
    bool for_any_type; /* The order of columns must suit every type that the rows fit. */
    int screened;      /* As in quant_feedback. */
} rounding_settings;

/* Gives rounding_settings.tokens. Notes a text that is too short or too uniform to trust. */
bool rounding_text_worth(const run_model *model, const run_chunks *chunks, size_t *tokens, gguf_error *err);

/* Start from { 0 }, and release after each use. */
typedef struct {
    int layer;
    run_weights weights;
    quant_factor factors[GGUF_INPUT_COUNT];
    float *scales[GGUF_INPUT_COUNT];
    float *divisors[GGUF_ROLE_COUNT]; /* For each row of a matrix, or each element of a norm. */
    rounding_settings settings;
    /* These two are counted when the statistics are used up, and so once. */
    size_t dead_columns;    /* Inputs that were always zero. */
    size_t singular_inputs; /* Those whose columns nearly all follow from a few. */
    gguf_arena memory;
} rounding;

/* For each input, quant_statistics.unit_sizes, which decide the order of its columns. 0 needs no feedback. */
typedef struct {
    size_t of[GGUF_INPUT_COUNT];
} rounding_units;

/* `types` gives the planned type of each role's weight. */
rounding_units rounding_units_for(const gguf_hparams *hp, const gguf_dtype types[GGUF_ROLE_COUNT]);
size_t rounding_units_of_type(gguf_dtype type);
static inline bool rounding_units_need_experts(const rounding_units *units) {
    return units->of[GGUF_INPUT_EXPERT] || units->of[GGUF_INPUT_EXPERT_HIDDEN];
}

/* Begin a layer, factor its inputs in any order, and end it. */
void rounding_begin_layer(rounding *r, int layer, const run_weights *weights, rounding_settings settings);
/* The statistics are used up, unless `spare` has room for the factor. It leaves the input's readers attached.
 */
bool rounding_factor(rounding *r, gguf_input input, size_t unit_sizes, quant_memory *spare, hessians *h,
                     gguf_error *err);
/* In place of that: borrows the scales from one that has factored the input in the same way. */
void rounding_share(rounding *r, const rounding *from, const gguf_hparams *hp, gguf_input input);
void rounding_end_layer(rounding *r, const gguf_hparams *hp);
/* The stacked tensors of a layer are rounded an expert at a time, each by statistics of its own. Before its
 * inputs are factored, lower r->settings.tokens to what hessians_take_expert() gives. */
void rounding_begin_expert(rounding *r, const rounding *layer, const gguf_hparams *hp, size_t expert);

/* All those steps, for one plan. */
bool rounding_init_layer(rounding *r, int layer, const run_weights *weights, const rounding_units *units,
                         hessians *h, rounding_settings settings, gguf_error *err);
bool rounding_init_expert(rounding *r, const rounding *layer, size_t expert, const rounding_units *units,
                          hessians *h, gguf_error *err);
/* The head's input is GGUF_INPUT_MIXER. Nothing is folded, as it may be the embedding too.
 */
bool rounding_init_head(rounding *r, size_t unit_sizes, quant_memory *spare, hessians *h,
                        rounding_settings settings, gguf_error *err);
void rounding_free(rounding *r);

/* NULL if the input has not been factored. */
static inline const quant_factor *rounding_factor_of(const rounding *r, gguf_input input) {
    return r->factors[input].host.order ? &r->factors[input] : NULL;
}

/* The fraction of the damping that stands for what the text has missed, and so is a loss to expect on other
 * text. */
float rounding_chance_fraction(const rounding *r, size_t columns);

/* One of the layer's tensors, or the expert's part of a stacked one. A vector is a matrix of one column. */
folded rounding_tensor(const rounding *r, gguf_slot slot);

#endif
