/* The inputs of a layer's experts, kept so that they can pass through each expert again. A dense MLP is like
 * one expert that every token chooses. */
#ifndef IMATRIX_KEPT_INPUTS_H
#define IMATRIX_KEPT_INPUTS_H

#include "run/model/work.h"

/* Start from { 0 }. */
typedef struct {
    run_work *work;
    int layer;
    size_t tokens;
    /* If the device has no room for the inputs, they are in `spilled`, and a batch passes through both. */
    quant_buffer inputs;
    float *spilled;
    quant_buffer weights; /* How much an update of each token's state matters. */
    quant_buffer choices, picks;
    struct {
        size_t tokens; /* That have been fetched. */
        float *weights;
        quant_choice *choices;
        quant_pick *picks; /* Of a batch, as are the next two. */
        float *input_weights, *hidden_weights;
    } host;
} kept_inputs;

/* The host's. */
uint64_t kept_inputs_bytes(const run_model *model, size_t tokens);
/* Release with kept_inputs_free(), also after a failure. */
bool kept_inputs_init(kept_inputs *k, run_work *work, size_t tokens, gguf_error *err);
void kept_inputs_free(kept_inputs *k);
static inline void kept_inputs_clear(kept_inputs *k) { k->tokens = k->host.tokens = 0; }

/* Takes the values of the next tokens, and their choices if they have any. */
void kept_inputs_put(kept_inputs *k, quant_buffer values, quant_buffer choices);
/* Moves past those, and returns their weights for the caller to fill. */
quant_buffer kept_inputs_advance(kept_inputs *k, int layer, size_t count);

/* The tokens that chose the expert. */
size_t kept_inputs_count(kept_inputs *k, size_t expert);

/* Some rows of `inputs`, and on the host, how much each counts in the MLP's two inputs. */
typedef struct {
    quant_buffer inputs, picks;
    const float *input_weights, *hidden_weights;
} kept_batch;

/* Gathers tokens, and hands them on in batches. End it with kept_queue_flush(). */
typedef struct {
    kept_inputs *kept;
    void (*take)(void *context, const kept_batch *batch);
    void *context;
    size_t waiting;
    size_t tokens; /* All that were added, */
    double mass;   /* and the sum of their input weights. */
} kept_queue;

void kept_queue_add(kept_queue *q, size_t token, float weight);
/* Those of the first `tokens` that chose the expert, or in a dense layer, all. */
void kept_queue_add_own(kept_queue *q, size_t expert, size_t tokens);
void kept_queue_flush(kept_queue *q);

#endif
