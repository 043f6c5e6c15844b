/* Which experts a token chooses is held fixed; their weights are not. */
#include "run/model/blocks/experts/experts.h"

typedef struct {
    quant_buffer inputs, sum, scores, shared_gate;
    quant_buffer rows, log_weight; /* For the tokens of one expert. */
    quant_carver mlp;              /* Where the gradients of its MLP start. */
} experts_gradients;

static experts_gradients carve(const batch *b, gradients *g) {
    experts_gradients ds;
    ds.inputs = b->hp->expert_latent ? backward_buffer(b, g, b->hp->expert_latent) : g->normed;
    ds.sum = backward_buffer(b, g, gguf_expert_columns(b->hp));
    ds.scores = backward_buffer(b, g, b->hp->experts);
    ds.shared_gate = backward_buffer(b, g, 1);
    ds.rows = backward_buffer(b, g, ds.sum.columns);
    ds.log_weight = backward_buffer(b, g, 1);
    ds.mlp = g->scratch;
    mlp_carve(b, &g->scratch, b->tokens, b->hp->expert_width);
    return ds;
}

void experts_reserve_backward(const batch *b, gradients *g) {
    carve(b, g);
    dense_reserve_backward(b, g);
}

/* Adds to ds->inputs, and leaves in ds->scores the gradient of the logarithm of the expert's weight. */
static void backward_expert(const expert_pass *p, const gradients *g, const experts_gradients *ds,
                            quant_buffer picks) {
    const batch *b = &p->batch;
    quant_device *d = b->device;
    quant_carver scratch = ds->mlp;
    mlp_buffers d_mlp = mlp_carve(b, &scratch, ds->rows.rows, b->hp->expert_width);
    quant_buffer d_out = quant_buffer_rows(ds->rows, 0, b->tokens), d_in = p->rows,
                 d_log_weight = quant_buffer_rows(ds->log_weight, 0, b->tokens),
                 bias = batch_bias(b, p->roles.down, d_out.columns);
    d->gather(d, d_out, ds->sum, picks, true);
    mlp_backward(b, g, p->roles, &p->mlp, &d_mlp, d_in, d_out);
    d->scatter(d, ds->inputs, d_in, picks, false);

    /* That is d_out . out, with no need to compute the output again. */
    d->clear(d, d_log_weight);
    d->add_dot(d, d_log_weight, p->mlp.hidden, d_mlp.hidden);
    if (bias.memory) d->add_dot(d, d_log_weight, bias, d_out);
    d->scatter(d, quant_buffer_columns(ds->scores, b->expert, 1), d_log_weight, picks, false);
}

static void backward_experts(const batch *b, const gradients *g, const experts_buffers *s,
                             const experts_gradients *ds) {
    quant_device *d = b->device;
    quant_routing routing = experts_routing(b, s);
    uint32_t counts[GGUF_MAX_EXPERTS];
    run_weights weights = { 0 };
    d->clear(d, ds->inputs);
    d->clear(d, ds->scores);
    d->route(d, &routing, counts);
    for (size_t expert = 0, first = 0; expert < b->hp->experts; first += counts[expert++]) {
        if (!counts[expert]) continue;
        quant_buffer picks = quant_buffer_rows(routing.picks, first, counts[expert]);
        expert_pass p = experts_begin(b, s, expert, picks, &weights);
        backward_expert(&p, g, ds, picks);
    }
    backward_multiply(b, g, GGUF_ROLE_FFN_LATENT_DOWN, g->normed, ds->inputs, false);
    backward_input(b, g, experts_have_own_norms(b) ? GGUF_ROLE_EXPERTS_NORM : b->block->norm);
}

static void backward_router(const batch *b, const gradients *g, const experts_buffers *s,
                            const experts_gradients *ds) {
    quant_device *d = b->device;
    quant_routing routing = experts_routing(b, s);
    d->route_backward(d, ds->scores, &routing);
    backward_multiply(b, g, GGUF_ROLE_FFN_ROUTER, g->normed, ds->scores, false);
    backward_multiply(b, g, GGUF_ROLE_FFN_ROUTER_SHARED, g->normed, ds->shared_gate, true);
    if (experts_have_own_norms(b)) d->scale(d, g->normed, 1 / sqrtf((float)b->hp->width));
    backward_input(b, g, experts_have_own_norms(b) ? GGUF_ROLE_FFN_ROUTER_SCALE : b->block->norm);
}

void experts_backward(batch *b, gradients *g) {
    quant_device *d = b->device;
    experts_buffers s = experts_carve(b);
    experts_gradients ds = carve(b, g);
    backward_update(b, g, s.update);
    if (b->hp->expert_latent)
        backward_multiply(b, g, GGUF_ROLE_FFN_LATENT_UP, ds.sum, g->update, false);
    else
        d->copy(d, ds.sum, g->update);
    backward_norm(b, GGUF_ROLE_EXPERTS_POST_NORM, ds.sum, s.sum);

    if (batch_has(b, GGUF_ROLE_FFN_ROUTER_SHARED))
        d->activate_backward(d, ds.shared_gate, g->update, g->update, s.shared_gate, s.dense.out,
                             QUANT_SIGMOID_GATE);
    else
        backward_norm(b, GGUF_ROLE_DENSE_POST_NORM, g->update, s.dense.out);
    if (b->shape->ffn_width) dense_branch_backward(b, g, &s.dense);

    backward_experts(b, g, &s, &ds);
    backward_router(b, g, &s, &ds);
}
