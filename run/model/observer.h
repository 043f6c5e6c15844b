/* What the forward pass shows of itself: the input of every matrix in a layer. */
#ifndef RUN_MODEL_OBSERVER_H
#define RUN_MODEL_OBSERVER_H

#include "libgguf/arch/inputs.h"
#include "quant/compute/buffer.h"

/* The buffers are on the work's device, have a row for each token, and last for the call. */
typedef struct {
    int layer;
    gguf_input input;
    size_t expert; /* The expert or head whose input it is, or 0. */
    quant_buffer values;
    quant_buffer states;   /* If the input leads to an update of the residual stream: the states after it, */
    quant_buffer unnormed; /* and the update as it was before its own norm, if it has one. */
    quant_buffer choices;  /* With GGUF_INPUT_ROUTED: see quant_routing. */
} run_observation;

/* One expert's GGUF_INPUT_EXPERT and GGUF_INPUT_EXPERT_HIDDEN. */
typedef struct {
    quant_buffer inputs, hidden;
} run_expert_values;

/* Called on the caller's thread, so it may use the pool and the device. */
typedef struct {
    void (*observe)(void *context, const run_observation *observation);
    void *context;
    /* Optional: called before the pass waits for a layer, to take results off the device. */
    void (*settle)(void *context);
} run_observer;

#endif
