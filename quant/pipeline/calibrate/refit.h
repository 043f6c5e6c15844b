/* Refits the last matrix of an MLP to the inputs that its rounded gate and up really give.
 *
 * With hidden values h from the source and q from the rounded matrices, W is to make q into W h. The change
 * that does so best is C H^-1, where C is the sum of W (h - q) q^T. The source's H stands in for that of q.
 * Nothing outside the MLP is involved, so layers stay independent of each other's rounding. */
#ifndef QUANT_PIPELINE_CALIBRATE_REFIT_H
#define QUANT_PIPELINE_CALIBRATE_REFIT_H

#include "quant/pipeline/calibrate/rounding.h"

/* The two inputs of a dense MLP, or of an expert. */
typedef struct {
    gguf_input first, hidden;
} mlp_inputs;

static inline mlp_inputs mlp_inputs_of(bool is_expert) {
    return is_expert ? (mlp_inputs){ GGUF_INPUT_EXPERT, GGUF_INPUT_EXPERT_HIDDEN }
                     : (mlp_inputs){ GGUF_INPUT_FFN, GGUF_INPUT_HIDDEN };
}

typedef struct {
    hessians *hessians;
    const rounding *source;      /* Of the layer, or of one expert. */
    size_t expert;               /* Or 0. */
    const quant_matrix *rounded; /* By role: gate and up as they were written. The others have no data. */
    gguf_role role;              /* Of the last matrix. */
} refit_request;

/* The most of any MLP's last matrix. */
static inline size_t refit_columns(const gguf_hparams *hp) {
    return GGUF_MAX(gguf_most_columns(hp, GGUF_INPUT_HIDDEN),
                    gguf_most_columns(hp, GGUF_INPUT_EXPERT_HIDDEN));
}
/* What one call takes of the device. */
uint64_t refit_bytes(const gguf_hparams *hp, size_t batch);
/* Sets tensor->correction, unless the matrix is better left alone. Release its memory on the device. It ends
 * the step of attached weights. */
bool refit(const refit_request *request, folded *tensor, gguf_dtype type, gguf_error *err);

#endif
