/* Full statistics: for each distinct input of one layer, the mean over tokens of x x^T. An imatrix is their
 * diagonal. */
#ifndef IMATRIX_HESSIAN_H
#define IMATRIX_HESSIAN_H

#include "run/chunks.h"

typedef struct {
    const run_model *model;
    float *sums[RUN_INPUT_COUNT]; /* Upper triangles. */
    double mass[RUN_INPUT_COUNT]; /* The sum of the tokens' weights, which turns the sums into means. */
    float *scratch;               /* As quant_symmetric_scratch() asks, for the widest. */
} hessians;

uint64_t hessians_bytes(const gguf_hparams *hp);
/* Release with hessians_free(), also after a failure. */
bool hessians_init(hessians *h, const run_model *model, gguf_error *err);
void hessians_free(hessians *h);
void hessians_clear(hessians *h);

/* Makes a forward pass add to `h`. */
run_observer hessians_observer(hessians *h);
/* Adds the head's inputs, in the place of RUN_INPUT_ATTENTION, which is as wide. */
void hessians_add_head(hessians *h, const float *inputs, size_t tokens);

#endif
