/* The one forward pass, a layer at a time. Generation, perplexity, the imatrix and calibration all call it.
 */
#ifndef RUN_MODEL_FORWARD_H
#define RUN_MODEL_FORWARD_H

#include "run/model/head.h"
#include "run/model/layer.h"

/* The GPU of `env`, or else the CPU, with room for products of that many tokens and columns. */
quant_device *run_device_create(const gguf_env *env, quant_precision precision, size_t tokens, size_t columns,
                                gguf_error *err);

/* What a work takes of the host's memory, */
uint64_t run_work_bytes(const run_model *model, size_t positions);
/* and what one for a single sequence takes of a GPU's, without the layers and the head. */
uint64_t run_work_gpu_bytes(const run_model *model, size_t positions);
/* How many whole sequences share a batch. On a GPU their last bits depend on which do. */
size_t run_sequences_at_once(const run_model *model, size_t positions);
/* For that many sequences, on the device of model->env. If the model is held, a GPU with room takes all of
 * its layers. */
run_work *run_work_create_for(const run_model *model, size_t positions, size_t sequences,
                              quant_precision precision, gguf_error *err);
/* Its batch is no longer than `positions`. */
static inline run_work *run_work_create(const run_model *model, size_t positions, quant_precision precision,
                                        gguf_error *err) {
    return run_work_create_for(model, positions, 1, precision, err);
}
/* On any device, which it takes over even if it fails. */
run_work *run_work_create_on(quant_device *device, const run_model *model, size_t positions, size_t sequences,
                             gguf_error *err);
void run_work_destroy(run_work *work); /* Accepts NULL. */

/* Sums the rows of the embedding tables for the tokens of the spans, one span after another. */
bool run_look_up(const run_work *work, const int32_t *tokens, const run_span *spans, size_t span_count,
                 float *states, gguf_error *err);
/* That, and all else that makes the states that enter the first layer. */
bool run_embed(run_work *work, const int32_t *tokens, const run_span *spans, size_t span_count,
               run_array states, gguf_error *err);
/* Runs one expert again, for at most a batch of picks from the layer's GGUF_INPUT_ROUTED. `weights` come from
 * run_expert_weights(). The result lasts until the work's next use. */
run_expert_values run_expert(run_work *work, int layer, const run_weights *weights, quant_buffer routed,
                             quant_buffer picks);
/* The input of an MLP's last matrix, for at most a batch of its inputs `x`. The MLP is the layer's dense one,
 * or the expert that `weights` have from run_expert_weights(). The result lasts until the work's next use. */
quant_buffer run_mlp_hidden(run_work *work, int layer, const run_weights *weights, quant_buffer x);
/* By a norm outside the layers, if the model has it. `out` may be `x`. */
void run_norm_rows(run_work *work, gguf_role norm, quant_buffer out, quant_buffer x);
void run_norm_states(run_work *work, gguf_role norm, run_array states, size_t count);
/* Turns the last layer's states into the head's inputs. */
static inline void run_final_norm(run_work *work, run_array states, size_t count) {
    run_norm_states(work, gguf_output_norm(work->model->hp.arch), states, count);
}
/* run_embed(), every layer, and run_final_norm(). */
bool run_forward(run_work *work, const int32_t *tokens, const run_span *spans, size_t span_count,
                 float *states, gguf_error *err);

#endif
