/* Full statistics: for each distinct input of one layer, the mean over tokens of x x^T. An imatrix is their
 * diagonal.
 *
 * Those of all experts would not fit in memory. So the routed inputs are kept instead, and each expert's
 * statistics are made from them when its turn comes. */
#ifndef IMATRIX_HESSIAN_H
#define IMATRIX_HESSIAN_H

#include "imatrix/kept_inputs.h"
#include "run/model/chunks.h"

/* The tokens of one input. */
typedef struct {
    quant_buffer
        weights; /* Those that are not yet in `sum` wait on the device, in the first `waiting` rows. */
    size_t waiting;
    double sum;
} hessian_mass;

typedef struct {
    run_work *work;
    const run_model *model;
    /* Upper triangles, on the device. NULL for an input that is not its own origin, or has no use. */
    quant_memory *sums[GGUF_INPUT_COUNT];
    hessian_mass masses[GGUF_INPUT_COUNT];
    quant_buffer roots; /* Of the weights of a batch. */
    float *column;      /* On the host, and as long. */
    size_t replayed;    /* As in hessian_tokens. */
    kept_inputs kept;
} hessians;

typedef struct {
    size_t all;      /* The most between two calls of hessians_clear(). */
    size_t replayed; /* So many of the first are to pass through an MLP again, so a dense one keeps them. */
} hessian_tokens;

/* The host's. */
uint64_t hessians_bytes(const run_model *model, hessian_tokens tokens);
/* Release with hessians_free(), also after a failure. */
bool hessians_init(hessians *h, run_work *work, hessian_tokens tokens, gguf_error *err);
void hessians_free(hessians *h);
void hessians_clear(hessians *h);

/* Makes a forward pass add to `h`. */
run_observer hessians_observer(hessians *h);
/* Adds the head's inputs, in the place of GGUF_INPUT_MIXER, which is as wide. */
void hessians_add_head(hessians *h, run_array inputs, size_t tokens);
/* The caller may use them up. */
static inline quant_buffer hessians_sums(const hessians *h, gguf_input input, size_t columns) {
    return quant_buffer_of(h->sums[input], columns, columns);
}
/* The sum of the tokens' weights, which turns the sums into means. */
double hessians_mass(hessians *h, gguf_input input);

/* Replaces the sums of GGUF_INPUT_EXPERT and GGUF_INPUT_EXPERT_HIDDEN by those of one expert. If few tokens
 * chose it, others stand in at a lower weight, so even one that none chose gets the statistics of the layer's
 * usual inputs. Returns the tokens that they are worth. */
size_t hessians_take_expert(hessians *h, const run_weights *weights, size_t expert);

/* Whether the layer has a dense MLP whose inputs are kept. */
static inline bool hessians_keep_dense(const gguf_hparams *hp, int layer) {
    return gguf_layer_has(&hp->layer[layer], GGUF_BLOCK_DENSE) && !hp->expert_latent;
}

#endif
