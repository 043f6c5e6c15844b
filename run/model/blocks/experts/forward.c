#include "run/model/blocks/experts/experts.h"

_Static_assert((int)GGUF_MAX_EXPERTS <= (int)QUANT_MOST_EXPERTS, "a device must be able to route any model");

static void carve_pass(expert_pass *p) {
    batch *b = &p->batch;
    p->rows = batch_buffer(b, gguf_expert_columns(b->hp));
    p->mlp = mlp_carve(b, &b->scratch, b->work->batch, b->hp->expert_width);
}

experts_buffers experts_carve(batch *b) {
    const gguf_hparams *hp = b->hp;
    experts_buffers s = { .normed = batch_buffer(b, hp->width) };
    s.inputs = hp->expert_latent ? batch_buffer(b, hp->expert_latent) : s.normed;
    s.routing.scores = batch_buffer(b, hp->experts);
    s.routing.choices = batch_buffer(b, 2 * (size_t)hp->experts_used);
    s.routing.picks =
        quant_buffer_reshape(batch_buffer(b, s.routing.choices.columns), 0, b->tokens * hp->experts_used, 2);
    s.sum = batch_buffer(b, gguf_expert_columns(hp));
    if (b->expert_sums.memory) s.sum = b->expert_sums;
    s.update = batch_buffer(b, hp->width);
    if (b->shape->ffn_width) s.dense = dense_carve(b);
    s.shared_gate = batch_buffer(b, 1);
    s.pass = b->scratch;
    expert_pass any = { .batch = *b };
    carve_pass(&any);
    b->scratch = any.batch.scratch;
    return s;
}

quant_routing experts_routing(const batch *b, const experts_buffers *s) {
    static const quant_gating gatings[] = { [GGUF_GATING_TOP_SOFTMAX] = QUANT_TOP_SOFTMAX,
                                            [GGUF_GATING_SOFTMAX] = QUANT_SOFTMAX,
                                            [GGUF_GATING_SIGMOID] = QUANT_SIGMOID };
    const gguf_hparams *hp = b->hp;
    quant_routing routing = s->routing;
    routing.router = (quant_router){ .gating = gatings[hp->routing.gating],
                                     .groups = hp->routing.groups,
                                     .groups_used = hp->routing.groups_used,
                                     .ranks_by_best = hp->routing.ranks_by_best,
                                     .normalizes = hp->routing.normalizes,
                                     .scale = hp->routing.scale };
    routing.bias = batch_tensor(b, GGUF_ROLE_FFN_SELECTION_BIAS);
    routing.scales = batch_tensor(b, GGUF_ROLE_FFN_EXPERT_SCALE);
    return routing;
}

/* `b` has the expert's weights, and a token for each pick. */
static expert_pass begin_pass(const batch *b, quant_buffer inputs, quant_buffer picks) {
    expert_pass p = { .batch = *b, .roles = mlp_expert_roles(b) };
    carve_pass(&p);
    run_detach_weights(b->work);
    b->device->gather(b->device, p.rows, inputs, picks, false);
    mlp_activate(b, RUN_OP_EXPERTS, p.roles, &p.mlp, p.rows);
    return p;
}

static run_expert_values run_one(const batch *b, quant_buffer routed, quant_buffer picks) {
    expert_pass p = begin_pass(b, routed, picks);
    return (run_expert_values){ p.rows, p.mlp.hidden };
}

expert_pass experts_begin(const batch *b, const experts_buffers *s, size_t expert, quant_buffer picks,
                          run_weights *weights) {
    run_expert_weights(b->hp, b->weights, expert, weights);
    batch own = *b;
    own.weights = weights;
    own.expert = expert;
    own.tokens = picks.rows;
    own.scratch = s->pass;
    return begin_pass(&own, s->inputs, picks);
}

/* Fills the router's scores, and the gate of a shared expert. */
static void score(const batch *b, const experts_buffers *s) {
    quant_buffer x = s->normed;
    if (experts_have_own_norms(b)) {
        batch_norm(b, GGUF_ROLE_FFN_ROUTER_SCALE, x = b->normed, b->states);
        b->device->scale(b->device, x, 1 / sqrtf((float)b->hp->width));
        batch_norm(b, GGUF_ROLE_EXPERTS_NORM, s->inputs, b->states);
    }
    batch_multiply(
        b, RUN_OP_ROUTER, x,
        INTO({ GGUF_ROLE_FFN_ROUTER, s->routing.scores }, { GGUF_ROLE_FFN_ROUTER_SHARED, s->shared_gate }));
    if (batch_ends_experts(b)) batch_show(b, (run_observation){ .input = GGUF_INPUT_ROUTER, .values = x });
}

static void sum_experts(const batch *b, const experts_buffers *s) {
    quant_device *d = b->device;
    quant_routing routing = experts_routing(b, s);
    uint32_t counts[GGUF_MAX_EXPERTS];
    run_weights weights = { 0 };
    if (!b->experts.first) d->clear(d, s->sum);
    d->route(d, &routing, counts);
    batch_account(b, RUN_OP_ELEMENTWISE, 0, 0);
    for (size_t expert = 0, first = 0; expert < b->experts.first + b->experts.count;
         first += counts[expert++]) {
        if (expert < b->experts.first || !counts[expert]) continue;
        quant_buffer picks = quant_buffer_rows(routing.picks, first, counts[expert]);
        expert_pass p = experts_begin(b, s, expert, picks, &weights);
        batch_show(&p.batch, (run_observation){ .input = GGUF_INPUT_EXPERT, .values = p.rows });
        batch_multiply(&p.batch, RUN_OP_EXPERTS, p.mlp.hidden, INTO({ p.roles.down, p.rows }));
        batch_show(&p.batch, (run_observation){ .input = GGUF_INPUT_EXPERT_HIDDEN, .values = p.mlp.hidden });
        d->scatter(d, s->sum, p.rows, picks, true);
        batch_account(b, RUN_OP_ELEMENTWISE, 0, 0);
    }
}

/* The dense branch has a gate, a norm, or neither. */
static void add_dense(const batch *b, const experts_buffers *s) {
    quant_device *d = b->device;
    if (batch_has(b, GGUF_ROLE_FFN_ROUTER_SHARED))
        d->activate(d, b->spare, s->shared_gate, s->dense.out, QUANT_SIGMOID_GATE);
    else
        batch_norm(b, GGUF_ROLE_DENSE_POST_NORM, b->spare, s->dense.out);
    d->add(d, s->update, b->spare, 1);
}

static void forward(batch *b) {
    experts_buffers s = experts_carve(b);
    bool has_dense = b->shape->ffn_width > 0, is_latent = b->hp->expert_latent > 0,
         is_last = batch_ends_experts(b);
    batch_norm(b, b->block->norm, s.normed, b->states);
    if (is_last && has_dense) dense_branch(b, &s.dense, s.normed);
    if (is_last) batch_show(b, (run_observation){ .input = GGUF_INPUT_FFN, .values = s.normed });

    score(b, &s);
    if (is_latent) batch_multiply(b, RUN_OP_FFN_UP, s.normed, INTO({ GGUF_ROLE_FFN_LATENT_DOWN, s.inputs }));
    sum_experts(b, &s);
    if (!is_last) return;

    if (is_latent)
        batch_multiply(b, RUN_OP_FFN_DOWN, s.sum, INTO({ GGUF_ROLE_FFN_LATENT_UP, s.update }));
    else
        batch_norm(b, GGUF_ROLE_EXPERTS_POST_NORM, s.update, s.sum);
    if (has_dense) add_dense(b, &s);
    batch_add_update(b, s.update);
    if (has_dense) batch_show_update(b, GGUF_INPUT_HIDDEN, s.dense.mlp.hidden, s.dense.out);
    if (is_latent) batch_show_update(b, GGUF_INPUT_EXPERTS_SUM, s.sum, s.update);
    batch_show(b, (run_observation){ .input = GGUF_INPUT_ROUTED,
                                     .values = s.inputs,
                                     .states = b->states,
                                     .choices = s.routing.choices });
}

static void reserve(batch *b) { experts_carve(b); }

const run_block experts_block = { .reserve = reserve,
                                  .reserve_backward = experts_reserve_backward,
                                  .forward = forward,
                                  .backward = experts_backward,
                                  .run_expert = run_one };
