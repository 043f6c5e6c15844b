/* What the passes show of themselves. That of the forward pass is the input of every matrix in a layer. */
#ifndef RUN_MODEL_OBSERVER_H
#define RUN_MODEL_OBSERVER_H

#include "libgguf/arch/inputs.h"
#include "quant/compute/buffer.h"
#include "run/model/cache.h"

/* The buffers are on the work's device, have a row for each token, and last for the call. */
typedef struct {
    int layer;
    gguf_input input;
    size_t expert; /* The expert or head whose input it is, or 0. */
    /* The batch's tokens, of which an expert has only some. */
    const run_span *spans;
    size_t span_count;
    quant_buffer stream; /* The states of all of them, as they stand. */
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

/* What a backward pass shows: the gradients of every matrix's outputs, with a row for each token that the
 * matrix has. `expert` is as above. */
typedef struct {
    void (*observe)(void *context, gguf_role role, size_t expert, quant_buffer d_out);
    void *context;
} run_gradient_observer;

#endif
