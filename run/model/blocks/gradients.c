#include "run/model/blocks/gradients.h"

quant_buffer backward_buffer(const batch *b, gradients *g, size_t columns) {
    return quant_carve(&g->scratch, b->tokens, columns);
}

quant_buffer backward_thread_buffer(const batch *b, gradients *g, size_t columns) {
    return quant_carve(&g->scratch, gguf_pool_threads(b->work->model->env->pool), columns);
}

void backward_multiply(const batch *b, const gradients *g, gguf_role role, quant_buffer d_x,
                       quant_buffer d_out, bool add) {
    if (!batch_has(b, role)) return;
    if (g->observer.observe) g->observer.observe(g->observer.context, role, b->expert, d_out);
    if (!d_x.memory) return;
    quant_weights w = run_attach_matrix(b->work, &b->weights->weight[role]);
    b->device->multiply_backward(b->device, d_x, d_out, &w, add);
}

void backward_norm(const batch *b, gguf_role role, quant_buffer d_x, quant_buffer x) {
    quant_device *d = b->device;
    if (!batch_has(b, role)) return;
    quant_norm norm = batch_norm_of(b, role);
    bool centers = b->hp->arch->norm == GGUF_NORM_LAYER;
    if (centers) d->center(d, b->spare, x);
    d->norm_backward(d, d_x, centers ? b->spare : x, &norm);
    if (centers) d->center(d, d_x, d_x);
}

void backward_look_up(const batch *b, const gradients *g, gguf_role table, quant_buffer d_out, float scale) {
    quant_device *d = b->device;
    quant_buffer column = quant_buffer_columns(b->spare, 0, 1);
    if (!g->table_squares[table]) return;
    d->clear(d, column);
    d->add_dot(d, column, d_out, d_out);
    d->scale(d, column, scale * scale);
    d->read(d, g->table_squares[table], column);
}

void backward_update(const batch *b, const gradients *g, quant_buffer update) {
    quant_device *d = b->device;
    if (batch_has(b, b->block->stream_norm)) {
        quant_buffer sum = g->update; /* Not in use yet. */
        d->copy(d, sum, b->states);
        batch_add_normed(b, sum, update);
        backward_norm(b, b->block->stream_norm, g->states, sum);
    }
    d->copy(d, g->update, g->states);
    d->scale(d, g->update, b->hp->update_scale);
    backward_norm(b, b->block->update_norm, g->update, update);
}

void backward_input(const batch *b, const gradients *g, gguf_role norm) {
    if (!g->normed.memory) return;
    backward_norm(b, norm, g->normed, b->states);
    b->device->add(b->device, g->states, g->normed, 1);
}
