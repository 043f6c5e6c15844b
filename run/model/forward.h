/* The one forward pass, a layer at a time. Generation, perplexity, the imatrix and calibration all call it.
 *
 * A state is a row of the residual stream: hp.width floats for one token. In some models a token also carries
 * values from layer to layer. Those follow the last state, so `count` tokens take run_state_floats(). States
 * and logits are on the host between calls. */
#ifndef RUN_MODEL_FORWARD_H
#define RUN_MODEL_FORWARD_H

#include "run/model/head.h"

static inline size_t run_state_floats(const run_model *model, size_t count) {
    return count * (model->hp.width + model->carried);
}

/* On the CPU. */
uint64_t run_work_bytes(const run_model *model, size_t positions);
run_work *run_work_create(const run_model *model, size_t positions, quant_precision precision,
                          gguf_error *err);
/* On any device, which it takes over even if it fails. */
run_work *run_work_create_on(quant_device *device, const run_model *model, size_t positions, gguf_error *err);
void run_work_destroy(run_work *work); /* Accepts NULL. */

/* Sums the rows of the embedding tables for the tokens of the spans, one span after another. */
bool run_look_up(const run_work *work, const int32_t *tokens, const run_span *spans, size_t span_count,
                 float *states, gguf_error *err);
/* That, and all else that makes the states that enter the first layer. */
bool run_embed(run_work *work, const int32_t *tokens, const run_span *spans, size_t span_count, float *states,
               gguf_error *err);
/* Takes the states of the spans through a layer. One span may have any length; several must fit a batch. */
void run_layer(run_work *work, int layer, const run_weights *weights, const run_span *spans,
               size_t span_count, float *states);
/* Runs one expert again, for at most a batch of picks from the layer's GGUF_INPUT_ROUTED. `weights` come from
 * run_expert_weights(). The result lasts until the work's next use. */
run_expert_values run_expert(run_work *work, int layer, const run_weights *weights, quant_buffer routed,
                             quant_buffer picks);
/* By a norm outside the layers, if the model has it. */
void run_norm_states(run_work *work, gguf_role norm, float *states, size_t count);
/* Turns the last layer's states into the head's inputs. */
static inline void run_final_norm(run_work *work, float *states, size_t count) {
    run_norm_states(work, gguf_output_norm(work->model->hp.arch), states, count);
}
/* run_embed(), every layer, and run_final_norm(). */
bool run_forward(run_work *work, const int32_t *tokens, const run_span *spans, size_t span_count,
                 float *states, gguf_error *err);

#endif
