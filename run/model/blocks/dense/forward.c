#include "run/model/blocks/dense/dense.h"

mlp_buffers mlp_carve(const batch *b, quant_carver *scratch, size_t rows, size_t size) {
    size_t gate = quant_has_gate(batch_activation(b)) ? size : 0;
    mlp_buffers s = { .both = quant_buffer_rows(quant_carve(scratch, rows, gate + size), 0, b->tokens) };
    s.gate = quant_buffer_columns(s.both, 0, gate);
    s.up = quant_buffer_columns(s.both, gate, size);
    s.hidden = quant_buffer_rows(quant_carve(scratch, rows, size), 0, b->tokens);
    return s;
}

mlp_roles mlp_dense_roles(const batch *b) {
    return batch_has(b, GGUF_ROLE_FFN_UP_SHARED)
               ? (mlp_roles){ GGUF_ROLE_FFN_GATE_SHARED, GGUF_ROLE_FFN_UP_SHARED, GGUF_ROLE_FFN_DOWN_SHARED }
               : (mlp_roles){ GGUF_ROLE_FFN_GATE, GGUF_ROLE_FFN_UP, GGUF_ROLE_FFN_DOWN };
}

mlp_roles mlp_expert_roles(const batch *b) {
    bool is_fused = batch_has(b, GGUF_ROLE_FFN_GATE_UP_EXPERTS);
    return (mlp_roles){ GGUF_ROLE_FFN_GATE_EXPERTS,
                        is_fused ? GGUF_ROLE_FFN_GATE_UP_EXPERTS : GGUF_ROLE_FFN_UP_EXPERTS,
                        GGUF_ROLE_FFN_DOWN_EXPERTS };
}

void mlp_activate(const batch *b, run_operation operation, mlp_roles roles, const mlp_buffers *s,
                  quant_buffer x) {
    batch_multiply(b, operation, x, INTO({ roles.gate, s->gate }, { roles.up, mlp_up_output(b, roles, s) }));
    b->device->activate(b->device, s->hidden, s->gate, s->up, batch_activation(b));
}

dense_buffers dense_carve(batch *b) {
    dense_buffers s = { .mlp = mlp_carve(b, &b->scratch, b->work->batch, b->shape->ffn_width) };
    s.out = batch_buffer(b, b->hp->width);
    return s;
}

void dense_branch(const batch *b, const dense_buffers *s, quant_buffer x) {
    mlp_roles roles = mlp_dense_roles(b);
    mlp_activate(b, RUN_OP_FFN_UP, roles, &s->mlp, x);
    batch_multiply(b, RUN_OP_FFN_DOWN, s->mlp.hidden, INTO({ roles.down, s->out }));
}

static void forward(batch *b) {
    dense_buffers s = dense_carve(b);
    batch_norm(b, b->block->norm, b->normed, b->states);
    dense_branch(b, &s, b->normed);
    batch_add_update(b, s.out);
    batch_show(b, (run_observation){ .input = GGUF_INPUT_FFN, .values = b->normed });
    batch_show_update(b, GGUF_INPUT_HIDDEN, s.mlp.hidden, s.out);
}

static void reserve(batch *b) { dense_carve(b); }

const run_block dense_block = { .reserve = reserve,
                                .reserve_backward = dense_reserve_backward,
                                .forward = forward,
                                .backward = dense_backward };
