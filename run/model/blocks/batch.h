/* A batch of tokens on its way through a layer, and the steps that blocks have in common: the device's
 * operations, with the layer's tensors found by role. */
#ifndef RUN_MODEL_BLOCKS_BATCH_H
#define RUN_MODEL_BLOCKS_BATCH_H

#include "run/model/work.h"

typedef struct {
    run_work *work;
    quant_device *device;
    const gguf_hparams *hp;
    int layer;
    const gguf_layer *shape; /* hp->layer[layer], or outside the layers the first. */
    const gguf_block *block;
    const run_weights *weights;
    size_t expert; /* The expert or head whose weights they are, or 0. */

    const run_span *spans;
    size_t span_count, tokens;
    bool is_decode;

    /* A batch may meet its experts a group at a time, in their order. Their outputs then gather in
     * `expert_sums`, and the block updates the states only with the last group. */
    gguf_range experts;
    quant_buffer expert_sums;

    quant_buffer states, carried;
    quant_buffer normed,
        spare; /* As wide as the states. Any block may overwrite them, and `spare` any step. */
    quant_carver scratch;
} batch;

/* Both leave the states to the caller. */
batch batch_outside_layers(run_work *work, size_t tokens);
batch batch_in_layer(run_work *work, int layer, const run_weights *weights, size_t tokens);
void batch_set_spans(batch *b, const run_span *spans, size_t count);

static inline bool batch_ends_experts(const batch *b) {
    return b->experts.first + b->experts.count == b->hp->experts;
}

/* A buffer with a row for each token. */
quant_buffer batch_buffer(batch *b, size_t columns);

static inline bool batch_has(const batch *b, gguf_role role) { return b->weights->weight[role].data != NULL; }
/* An F32 tensor, which may be absent. One of a single row serves every token. */
quant_buffer batch_tensor(const batch *b, gguf_role role);
quant_buffer batch_bias(const batch *b, gguf_role role, size_t size);
/* The rows of a table, for the batch's tokens. An image's take that of token 0, the padding. */
bool batch_look_up(const batch *b, gguf_role table, const int32_t *tokens, quant_buffer out, gguf_error *err);

typedef struct {
    gguf_role role;
    quant_buffer out;
} batch_product;

/* Multiplies `x` by those of the matrices that the layer has, and adds their biases. Where they have bounds,
 * it clamps, and may change `x`. */
void batch_multiply(const batch *b, run_operation operation, quant_buffer x,
                    const batch_product products[QUANT_MOST_PRODUCTS]);
#define INTO(...) ((const batch_product[QUANT_MOST_PRODUCTS]){ __VA_ARGS__ })
void batch_project(const batch *b, run_operation operation, quant_buffer x,
                   const quant_projection *projections, size_t count);

/* The model's kind of norm, on runs as long as the weight: a head, or a whole row. Without the tensor it is a
 * copy. `out` may be `x`. */
void batch_norm(const batch *b, gguf_role role, quant_buffer out, quant_buffer x);
quant_norm batch_norm_of(const batch *b, gguf_role role);
/* Rotates each head of `x`, if the layer has rotary positions. */
void batch_rope(const batch *b, quant_buffer x, bool is_inverse);
/* The same with their temperature, if they have one. */
void batch_rope_queries(const batch *b, quant_buffer x, bool is_inverse);
quant_activation batch_activation(const batch *b);

/* out += the update, through the block's norm of it and the model's scale. */
void batch_add_normed(const batch *b, quant_buffer out, quant_buffer update);
/* The end of every block: that on the states, and then their own norm if the block has one. */
void batch_add_update(const batch *b, quant_buffer update);

/* Fills in the layer, the expert, the spans and the stream. */
void batch_show(const batch *b, run_observation observation);
/* For the input of the matrix that made `update`, once that has been added. */
void batch_show_update(const batch *b, gguf_input input, quant_buffer values, quant_buffer update);

static inline void batch_account(const batch *b, run_operation operation, uint64_t flops, uint64_t bytes) {
    run_account(b->work, operation, b->layer, flops, bytes);
}

#endif
