/* A backward pass through one attention block alone, from random gradients of the states after it. It shows
 * which errors in the queries and keys move those states, and needs no other layer. */
#ifndef RUN_MODEL_ATTENTION_PROBE_H
#define RUN_MODEL_ATTENTION_PROBE_H

#include "run/model/layer.h"

typedef struct run_probe run_probe;

/* It takes so many of a sequence's first tokens. */
static inline size_t run_probed_tokens(size_t positions) { return GGUF_MIN(positions, RUN_BATCH); }

/* The host's, for sequences of that length. */
uint64_t run_probe_bytes(const run_model *model, size_t positions);
run_probe *run_probe_create(run_work *work, gguf_error *err);
void run_probe_destroy(run_probe *probe); /* Accepts NULL. */

/* `inputs` are the states of a sequence before the layer, and stay as they are. The work must have no
 * observer. In a layer without attention, nothing happens. */
void run_probe_attention(run_probe *probe, int layer, const run_weights *weights, run_array inputs,
                         run_gradient_observer observer);

#endif
