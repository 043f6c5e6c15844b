/* Taking states through one layer.
 *
 * A state is a row of the residual stream: hp.width floats for one token. In some models a token also carries
 * values from layer to layer. Those follow the last state, so `count` tokens take run_state_floats(). */
#ifndef RUN_MODEL_LAYER_H
#define RUN_MODEL_LAYER_H

#include "run/model/work.h"

static inline size_t run_state_floats(const run_model *model, size_t count) {
    return count * (model->hp.width + model->carried);
}

static inline size_t run_tokens_in(const run_span *spans, size_t count) {
    size_t tokens = 0;
    for (size_t i = 0; i < count; i++) tokens += spans[i].tokens;
    return tokens;
}

/* One span may have any length; several must fit a batch. */
void run_layer(run_work *work, int layer, const run_weights *weights, const run_span *spans,
               size_t span_count, run_array states);

/* Whole sequences of one length, whose states lie one after another. */
typedef struct {
    const int32_t *ids;
    size_t length, count;
    size_t unread; /* As in run_span. */
} run_sequences;

/* As many share a batch as fit. If a GPU does not keep the layer, all batches pass one block, or one group of
 * experts, before the next. That changes no result. */
bool run_layer_sequences(run_work *work, int layer, const run_weights *weights,
                         const run_sequences *sequences, run_array states, gguf_error *err);
/* Whether a call for each batch would cost no more than one for all. */
bool run_layer_is_at_hand(const run_work *work);

/* Waits for a layer, and fails if the states that it gave those tokens are not finite. */
bool run_check_layer(run_work *work, int layer, const run_weights *weights, run_array states, size_t tokens,
                     gguf_error *err);

#endif
