/* What the forward pass shows of itself: the input of every matrix in a layer. */
#ifndef RUN_MODEL_OBSERVER_H
#define RUN_MODEL_OBSERVER_H

#include "libgguf/arch/hparams.h"

/* The distinct inputs of a layer's matrices. */
typedef enum {
    RUN_INPUT_ATTENTION,   /* Of Q, K and V, and their like in DeltaNet. */
    RUN_INPUT_MIXED,       /* Of the output matrix of either. */
    RUN_INPUT_FFN,         /* Of gate and up, dense or shared. */
    RUN_INPUT_HIDDEN,      /* Of down. */
    RUN_INPUT_LAYER_GATE,  /* Of the gate on a layer's own input, */
    RUN_INPUT_LAYER_GATED, /* and of the matrix after it. */
    RUN_INPUT_ROUTER,
    RUN_INPUT_ROUTED, /* What all experts choose from, with each token's choices. No matrix reads it all. */
    RUN_INPUT_EXPERT, /* Of one expert's gate and up, with only its tokens, */
    RUN_INPUT_EXPERT_HIDDEN, /* and of its down. */
    RUN_INPUT_COUNT
} run_input;

/* RUN_INPUT_COUNT for a role that is not a matrix in a layer. */
run_input run_input_of(gguf_role role);
/* Routers and experts mostly read the very values of RUN_INPUT_FFN. Any other input is its own origin. */
run_input run_input_origin(const gguf_hparams *hp, run_input input);
/* 0 if the layer has no such input. */
size_t run_input_columns(const gguf_hparams *hp, int layer, run_input input);
/* The most in any layer. */
size_t run_most_columns(const gguf_hparams *hp, run_input input);
/* No input and no table's row is longer, and no vector of the model more than three times as long. */
size_t run_widest_input(const gguf_hparams *hp);

typedef struct {
    uint32_t expert;
    float weight; /* Of its output. */
} run_choice;

typedef struct {
    int layer;
    run_input input;
    const float *values; /* A row of `columns` for each token. */
    size_t tokens, columns;
    /* If the input leads to an update of the residual stream: the states after it, */
    const float *states;
    const float *unnormed;     /* and the update as it was before its own norm, if it has one. */
    const run_choice *choices; /* With RUN_INPUT_ROUTED: hp.experts_used for each token. */
    size_t expert;             /* Whose input it is, or 0. */
} run_sighting;

/* Called on the caller's thread, so it may use the pool. */
typedef struct {
    void (*see)(void *context, const run_sighting *sighting);
    void *context;
} run_observer;

#endif
