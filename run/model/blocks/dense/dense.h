/* The feed-forward that all tokens pass. Its MLP is also each expert, and the branch beside them. */
#ifndef RUN_MODEL_BLOCKS_DENSE_DENSE_H
#define RUN_MODEL_BLOCKS_DENSE_DENSE_H

#include "run/model/blocks/block.h"

extern const run_block dense_block;

/* A matrix that makes both gate and up stands as `up`. */
typedef struct {
    gguf_role gate, up, down;
} mlp_roles;

/* out = down(activation(gate x, up x)). The gradients of these have the same layout. */
typedef struct {
    quant_buffer both, gate, up; /* Side by side, and each by itself. */
    quant_buffer hidden;
} mlp_buffers;

/* `size` is that of the hidden layer, and `rows` those to reserve. */
mlp_buffers mlp_carve(const batch *b, quant_carver *scratch, size_t rows, size_t size);
/* Those of the layer's own MLP, or of its shared expert. */
mlp_roles mlp_dense_roles(const batch *b);
mlp_roles mlp_expert_roles(const batch *b);
/* What the matrix that stands as `up` fills. */
static inline quant_buffer mlp_up_output(const batch *b, mlp_roles roles, const mlp_buffers *s) {
    return batch_has(b, roles.gate) ? s->up : s->both;
}

/* From `x` to s->hidden. */
void mlp_activate(const batch *b, run_operation operation, mlp_roles roles, const mlp_buffers *s,
                  quant_buffer x);
/* From `d_out` to `d_x`, by way of `ds`. */
void mlp_backward(const batch *b, const gradients *g, mlp_roles roles, const mlp_buffers *s,
                  const mlp_buffers *ds, quant_buffer d_x, quant_buffer d_out);

typedef struct {
    mlp_buffers mlp;
    quant_buffer out;
} dense_buffers;

dense_buffers dense_carve(batch *b);
/* From the normed states `x` to s->out, and from its gradient in g->update to g->states. */
void dense_branch(const batch *b, const dense_buffers *s, quant_buffer x);
void dense_branch_backward(const batch *b, gradients *g, const dense_buffers *s);

void dense_reserve_backward(const batch *b, gradients *g);
void dense_backward(batch *b, gradients *g);

#endif
