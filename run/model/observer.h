/* What the forward pass shows of itself: the input of every matrix in a layer. */
#ifndef RUN_MODEL_OBSERVER_H
#define RUN_MODEL_OBSERVER_H

#include "libgguf/arch/inputs.h"

typedef struct {
    uint32_t expert;
    float weight; /* Of its output. */
} run_choice;

typedef struct {
    int layer;
    gguf_input input;
    const float *values; /* A row of `columns` for each token. */
    size_t tokens, columns;
    /* If the input leads to an update of the residual stream: the states after it, */
    const float *states;
    const float *unnormed;     /* and the update as it was before its own norm, if it has one. */
    const run_choice *choices; /* With GGUF_INPUT_ROUTED: hp.experts_used for each token. */
    size_t expert;             /* Whose input it is, or 0. */
} run_sighting;

/* Called on the caller's thread, so it may use the pool. */
typedef struct {
    void (*see)(void *context, const run_sighting *sighting);
    void *context;
} run_observer;

#endif
