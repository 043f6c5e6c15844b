/* Full statistics: for each distinct input of one layer, the mean over tokens of x x^T. An imatrix is their
 * diagonal.
 *
 * Those of all experts would not fit in memory. So the routed inputs are kept instead, and each expert's
 * statistics are made from them when its turn comes. */
#ifndef IMATRIX_HESSIAN_H
#define IMATRIX_HESSIAN_H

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
    /* The inputs of the experts, or of a dense MLP, which is like one expert that every token chooses. */
    struct {
        int layer;
        size_t tokens;
        /* If the device has no room for the inputs, they are in `spilled`, and a batch passes through both.
         */
        quant_buffer inputs;
        float *spilled;
        quant_buffer weights, choices,
            picks; /* A weight tells how much an update of its token's state matters. */
        struct {
            size_t tokens; /* That have been fetched. */
            float *weights;
            quant_choice *choices;
            quant_pick *picks;                     /* A batch for one expert, */
            float *input_weights, *hidden_weights; /* and how much each counts in its two inputs. */
        } host;
    } routed;
} hessians;

typedef struct {
    size_t all;      /* The most between two calls of hessians_clear(). */
    size_t replayed; /* So many of the first are for hessians_replay(), which needs all of them. */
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

/* The tokens that chose the expert. */
size_t hessians_expert_tokens(hessians *h, size_t expert);
/* Replaces the sums of GGUF_INPUT_EXPERT and GGUF_INPUT_EXPERT_HIDDEN by those of one expert. If few tokens
 * chose it, others stand in at a lower weight, so even one that none chose gets the statistics of the layer's
 * usual inputs. Returns the tokens that they are worth. */
size_t hessians_take_expert(hessians *h, const run_weights *weights, size_t expert);

/* Takes a batch of tokens: their rows of `inputs`, and on the host, their weights in the statistics of an
 * MLP's last matrix. */
typedef struct {
    void (*visit)(void *context, quant_buffer inputs, quant_buffer picks, const float *weights);
    void *context;
} hessian_visitor;

/* Whether the layer has a dense MLP whose inputs are kept. */
static inline bool hessians_replay_dense(const gguf_hparams *hp, int layer) {
    return gguf_layer_has(&hp->layer[layer], GGUF_BLOCK_DENSE) && !hp->expert_latent;
}
/* Shows the inputs of that MLP again, or in a layer with experts, those of one. */
void hessians_replay(hessians *h, size_t expert, hessian_visitor visitor);

#endif
