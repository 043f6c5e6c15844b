#include "run/model/blocks/latent/latent.h"

latent_buffers latent_carve(batch *b) {
    const gguf_hparams *hp = b->hp;
    size_t heads = hp->heads, key = b->shape->head_size;
    size_t earlier = b->spans && !b->spans->cache ? b->spans->first_position : 0;
    latent_buffers s = { .history = quant_carve(&b->scratch, run_key_rows(b->work), key) };
    s.keys = quant_buffer_rows(s.history, earlier, b->tokens);
    s.raw_query_latent = batch_buffer(b, hp->latent.query_rank);
    s.query_latent = batch_buffer(b, hp->latent.query_rank);
    s.raw_queries = batch_buffer(b, heads * (hp->latent.plain_size + hp->rope[GGUF_ROPE_GLOBAL].size));
    s.raw_keys = batch_buffer(b, key);
    s.queries = batch_buffer(b, heads * key);
    s.mixed = batch_buffer(b, heads * key);
    s.head_input = batch_buffer(b, GGUF_MAX(hp->latent.plain_size, hp->latent.rank));
    s.outputs = batch_buffer(b, heads * hp->latent.value_size);
    s.update = batch_buffer(b, hp->width);
    return s;
}

quant_attention latent_shape(const batch *b) {
    return (quant_attention){ .heads = b->hp->heads,
                              .kv_heads = 1,
                              .head_size = b->shape->head_size,
                              .scale = b->hp->attention_scale };
}

quant_norm latent_norm(const batch *b, gguf_role role) {
    quant_norm norm = batch_norm_of(b, role);
    norm.epsilon = GGUF_LATENT_EPSILON;
    return norm;
}

void latent_rope(const batch *b, quant_buffer x, bool is_inverse) {
    size_t rank = b->hp->latent.rank;
    batch_rope(b, quant_buffer_columns(x, rank, x.columns - rank), is_inverse);
}

batch latent_head(const batch *b, gguf_role role, size_t head, run_weights *weights) {
    quant_matrix w = b->weights->weight[role];
    w.rows /= b->hp->heads;
    w.data = (const char *)w.data + head * w.rows * gguf_dtype_bytes(w.dtype, w.columns);
    weights->weight[role] = w;
    batch one = *b;
    one.weights = weights;
    one.expert = head;
    return one;
}

/* The start of each head of `x`, times the head's matrix, is the start of that head of `out`. */
static void multiply_heads(const batch *b, const latent_buffers *s, run_operation operation, gguf_role role,
                           quant_buffer out, quant_buffer x) {
    run_weights weights = { 0 };
    for (size_t head = 0; head < b->hp->heads; head++) {
        batch one = latent_head(b, role, head, &weights);
        const quant_matrix *w = &weights.weight[role];
        quant_buffer input = quant_buffer_reshape(s->head_input, 0, b->tokens, w->columns);
        b->device->copy(b->device, input, latent_start(b, x, head, w->columns));
        batch_multiply(&one, operation, input, INTO({ role, latent_start(b, out, head, w->rows) }));
        batch_show(&one, (run_observation){ .input = gguf_input_of(role), .values = input });
        run_detach_weights(b->work);
    }
}

static void normalize(const batch *b, gguf_role role, quant_buffer out, quant_buffer x) {
    quant_norm norm = latent_norm(b, role);
    b->device->norm(b->device, quant_buffer_columns(out, 0, norm.size), quant_buffer_columns(x, 0, norm.size),
                    &norm);
}

static void make_queries(const batch *b, const latent_buffers *s) {
    if (b->hp->latent.query_rank) {
        normalize(b, GGUF_ROLE_ATTN_Q_A_NORM, s->query_latent, s->raw_query_latent);
        batch_multiply(b, RUN_OP_QKV, s->query_latent, INTO({ GGUF_ROLE_ATTN_Q_B, s->raw_queries }));
        batch_show(b, (run_observation){ .input = GGUF_INPUT_QUERY_LATENT, .values = s->query_latent });
    }
    multiply_heads(b, s, RUN_OP_QKV, GGUF_ROLE_ATTN_K_B, s->queries, s->raw_queries);
    for (size_t head = 0; head < b->hp->heads; head++)
        b->device->copy(b->device, latent_end(b, s->queries, head), latent_end(b, s->raw_queries, head));
    latent_rope(b, s->queries, false);
}

static void make_keys(const batch *b, const latent_buffers *s) {
    b->device->copy(b->device, s->keys, s->raw_keys);
    normalize(b, GGUF_ROLE_ATTN_KV_A_NORM, s->keys, s->keys);
    latent_rope(b, s->keys, false);
}

/* The span starts at token `t` of the batch. */
static void attend(const batch *b, const latent_buffers *s, const run_span *span, size_t t) {
    quant_device *d = b->device;
    quant_attention shape = latent_shape(b);
    size_t first = span->first_position, count = span->tokens;
    quant_history keys = { GGUF_F32, .rows = quant_buffer_rows(s->history, t, first + count) };
    if (span->cache) {
        keys = run_cache_keys(span->cache, b->layer);
        d->store(d, &keys, first, quant_buffer_rows(s->keys, t, count), shape.head_size);
    }
    quant_queries queries = { quant_buffer_rows(s->queries, t, count), first, b->is_decode };
    d->attend(d, quant_buffer_rows(s->mixed, t, count), &queries, &keys, &keys, &shape);
    uint64_t pairs = (uint64_t)count * (2 * first + count + 1) / 2;
    batch_account(b, RUN_OP_ATTENTION, 4 * pairs * s->queries.columns,
                  (first + count) * gguf_dtype_bytes(keys.dtype, shape.head_size));
}

static void forward(batch *b) {
    latent_buffers s = latent_carve(b);
    batch_norm(b, b->block->norm, b->normed, b->states);
    batch_multiply(b, RUN_OP_QKV, b->normed,
                   INTO({ GGUF_ROLE_ATTN_Q, s.raw_queries }, { GGUF_ROLE_ATTN_Q_A, s.raw_query_latent },
                        { GGUF_ROLE_ATTN_KV_A, s.raw_keys }));
    batch_show(b, (run_observation){ .input = GGUF_INPUT_MIXER, .values = b->normed });
    make_queries(b, &s);
    make_keys(b, &s);
    batch_account(b, RUN_OP_ELEMENTWISE, 0, 0);

    for (size_t i = 0, t = 0; i < b->span_count; t += b->spans[i++].tokens) attend(b, &s, &b->spans[i], t);

    multiply_heads(b, &s, RUN_OP_ATTN_OUTPUT, GGUF_ROLE_ATTN_V_B, s.outputs, s.mixed);
    batch_multiply(b, RUN_OP_ATTN_OUTPUT, s.outputs, INTO({ GGUF_ROLE_ATTN_OUTPUT, s.update }));
    batch_add_update(b, s.update);
    batch_show_update(b, GGUF_INPUT_MIXED, s.outputs, s.update);
}

static void reserve(batch *b) { latent_carve(b); }

const run_block latent_block = { .reserve = reserve,
                                 .reserve_backward = latent_reserve_backward,
                                 .forward = forward,
                                 .backward = latent_backward };
