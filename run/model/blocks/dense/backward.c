#include "run/model/blocks/dense/dense.h"

static mlp_buffers carve(const batch *b, gradients *g) {
    return mlp_carve(b, &g->scratch, b->tokens, b->shape->ffn_width);
}

void dense_reserve_backward(const batch *b, gradients *g) { carve(b, g); }

void mlp_backward(const batch *b, const gradients *g, mlp_roles roles, const mlp_buffers *s,
                  const mlp_buffers *ds, quant_buffer d_x, quant_buffer d_out) {
    backward_multiply(b, g, roles.down, ds->hidden, d_out, false);
    b->device->activate_backward(b->device, ds->gate, ds->up, ds->hidden, s->gate, s->up,
                                 batch_activation(b));
    backward_multiply(b, g, roles.up, d_x, mlp_up_output(b, roles, ds), false);
    backward_multiply(b, g, roles.gate, d_x, ds->gate, true);
}

void dense_branch_backward(const batch *b, gradients *g, const dense_buffers *s) {
    mlp_buffers ds = carve(b, g);
    mlp_backward(b, g, mlp_dense_roles(b), &s->mlp, &ds, g->normed, g->update);
    backward_input(b, g, b->block->norm);
}

void dense_backward(batch *b, gradients *g) {
    dense_buffers s = dense_carve(b);
    backward_update(b, g, s.out);
    dense_branch_backward(b, g, &s);
}
