/* The backward pass: how much the model's predictions depend on each output of each matrix.
 *
 * It starts from random logit gradients whose covariance is the Hessian of the KLD. A small error y in some
 * outputs then costs a KLD of (gradient . y)^2 / 2, on average. Weights get no gradients. For an
 * encoder, which predicts nothing, 1 - cosine of each token's last state takes the place of the KLD. For a
 * reranker, half the squared error of a pair's score does. */
#ifndef RUN_MODEL_BACKWARD_H
#define RUN_MODEL_BACKWARD_H

#include "run/model/forward.h"

typedef struct run_backward run_backward;

/* For whole sequences of work->positions <= RUN_BATCH tokens. The work must stream its weights. */
uint64_t run_backward_bytes(const run_model *model, size_t positions);
run_backward *run_backward_create(run_work *work, gguf_error *err);
void run_backward_destroy(run_backward *pass); /* Accepts NULL. */

/* The last tokens of a sequence, whose outputs count. */
static inline size_t run_backward_counted(const gguf_hparams *hp, size_t tokens) {
    if (gguf_is_reranker(hp)) return 1;
    return hp->arch->is_encoder ? tokens : gguf_div_up(tokens, 2);
}

/* Replaces a sequence's last states by their gradients. Adds to `*logit_variance` the sum of p (1 - p) over
 * the counted positions and the vocabulary: the weight of noise in the head's outputs. */
bool run_backward_head(run_backward *pass, run_array states, uint64_t seed, double *logit_variance,
                       gguf_error *err);

/* Runs a layer on a sequence's `inputs`, with the work's observer, and takes `d_states` from its outputs to
 * its inputs. */
void run_backward_layer(run_backward *pass, int layer, const run_weights *weights, run_array inputs,
                        run_array d_states, run_gradient_observer observer);

/* Uses up the gradients of the first layer's inputs. Each squares[role] that is not NULL gets, for each of
 * the tokens, the sum of the squared gradients of its row of that table. */
bool run_backward_tables(run_backward *pass, const int32_t *tokens, run_array d_states,
                         float *const squares[GGUF_ROLE_COUNT], gguf_error *err);

#endif
