/* Folding multiplies the columns of a matrix by scales, and divides whatever makes its input by the same. The
 * model computes what it did, but the columns where errors matter most now stand out from their blocks'
 * noise. This is where each architecture allows it. */
#ifndef QUANT_PIPELINE_CALIBRATE_FOLDING_H
#define QUANT_PIPELINE_CALIBRATE_FOLDING_H

#include "run/model/model.h"
#include "run/model/observer.h"

typedef struct {
    const gguf_hparams *hp;
    int layer;
    run_input input;
    /* The tensor whose last rows make the input, each in proportion: a norm, or a matrix with its bias.
     * GGUF_ROLE_OTHER if there is none. */
    gguf_role producer;
    size_t rows; /* All of the producer's. */
} fold;

/* `weights` are the layer's, or one expert's. */
fold fold_of(const gguf_hparams *hp, int layer, const run_weights *weights, run_input input);
/* Gives the columns that one row makes the mean of their values, which are logarithms of scales. */
void fold_share(const fold *f, float *logs);
/* A divisor for each row of the producer. */
void fold_divisors(const fold *f, const float *scales, float *divisors);

#endif
