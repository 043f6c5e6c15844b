#include "run/model/blocks/attention/attention.h"

static size_t query_size(const batch *b) { return (size_t)b->hp->heads * b->shape->head_size; }

static size_t key_size(const batch *b) { return (size_t)b->shape->kv_heads * b->shape->head_size; }

quant_heads attention_split(const batch *b, quant_buffer qkv) {
    return (quant_heads){ .q = quant_buffer_columns(qkv, 0, query_size(b)),
                          .k = quant_buffer_columns(qkv, query_size(b), key_size(b)),
                          .v = quant_buffer_columns(qkv, query_size(b) + key_size(b), key_size(b)) };
}

quant_heads attention_lent(const batch *b, quant_buffer carried) {
    size_t first = run_carried_before(b->hp, b->shape->cache_layer);
    return (quant_heads){ .k = quant_buffer_columns(carried, first, key_size(b)),
                          .v = quant_buffer_columns(carried, first + key_size(b), key_size(b)) };
}

/* Otherwise the products go straight to where attention reads them. */
static bool keeps_raw_heads(const gguf_arch *arch) {
    return gguf_arch_has(arch, GGUF_ROLE_ATTN_QKV) || gguf_arch_has(arch, GGUF_ROLE_ATTN_Q_NORM) ||
           gguf_arch_has(arch, GGUF_ROLE_ATTN_K_NORM) || arch->norms_values;
}

attention_buffers attention_carve(batch *b) {
    attention_buffers s = { 0 };
    s.keys = quant_carve(&b->scratch, run_key_rows(b->work), key_size(b));
    s.values = quant_carve(&b->scratch, run_key_rows(b->work), key_size(b));
    size_t earlier = b->spans && !b->spans->cache ? b->spans->first_position : 0;
    s.heads.q = batch_buffer(b, query_size(b));
    s.heads.k = quant_buffer_rows(s.keys, earlier, b->tokens);
    s.heads.v = quant_buffer_rows(s.values, earlier, b->tokens);
    s.raw = s.heads;
    if (keeps_raw_heads(b->hp->arch)) {
        s.qkv = batch_buffer(b, query_size(b) + 2 * key_size(b));
        s.raw = attention_split(b, s.qkv);
    }
    s.gated = s.mixed = batch_buffer(b, query_size(b));
    if (b->hp->arch->gates_attention) {
        s.q_and_gate = batch_buffer(b, 2 * query_size(b));
        s.gate = batch_buffer(b, query_size(b));
        s.gated = batch_buffer(b, query_size(b));
    }
    s.update = batch_buffer(b, b->hp->width);
    return s;
}

quant_attention attention_shape(const batch *b) {
    return (quant_attention){ .heads = b->hp->heads,
                              .kv_heads = b->shape->kv_heads,
                              .head_size = b->shape->head_size,
                              .scale = b->hp->attention_scale,
                              .cap = b->hp->attention_cap,
                              .window = b->shape->window,
                              .sees_ahead = !b->hp->is_causal && !b->is_decode,
                              .sinks = batch_tensor(b, GGUF_ROLE_ATTN_SINKS) };
}

static void project(const batch *b, const attention_buffers *s) {
    batch_product q = { GGUF_ROLE_ATTN_Q, s->gate.memory ? s->q_and_gate : s->raw.q };
    batch_multiply(b, RUN_OP_QKV, b->normed,
                   attention_borrows(b)
                       ? INTO(q)
                       : INTO(q, { GGUF_ROLE_ATTN_K, s->raw.k }, { GGUF_ROLE_ATTN_V, s->raw.v },
                              { GGUF_ROLE_ATTN_QKV, s->qkv }));
    if (s->gate.memory) b->device->unzip(b->device, s->raw.q, s->gate, s->q_and_gate, b->shape->head_size);
}

static void copy_keys_and_values(quant_device *d, quant_heads to, quant_heads from) {
    d->copy(d, to.k, from.k);
    d->copy(d, to.v, from.v);
}

static void make_keys_and_values(const batch *b, const attention_buffers *s) {
    quant_device *d = b->device;
    quant_norm value_norm = attention_value_norm(b);
    d->copy(d, s->heads.v, attention_has_values(b) ? s->raw.v : s->raw.k);
    if (b->hp->arch->norms_values) d->norm(d, s->heads.v, s->heads.v, &value_norm);
    batch_norm(b, GGUF_ROLE_ATTN_K_NORM, s->heads.k, s->raw.k);
    batch_rope(b, s->heads.k, false);
    if (b->shape->borrowers) copy_keys_and_values(d, attention_lent(b, b->carried), s->heads);
}

/* Each key that is seen counts as read once, whatever the number of queries. */
static void account_for_span(const batch *b, const run_span *span, gguf_dtype key_type,
                             gguf_dtype value_type) {
    uint64_t window = b->shape->window ? b->shape->window : UINT32_MAX,
             end = span->first_position + span->tokens;
    uint64_t pairs = 0, seen = GGUF_MIN(end, window + span->tokens - 1);
    for (uint64_t position = span->first_position; position < end; position++)
        pairs += GGUF_MIN(position + 1, window);
    batch_account(b, RUN_OP_ATTENTION, 4 * pairs * query_size(b),
                  seen *
                      (gguf_dtype_bytes(key_type, key_size(b)) + gguf_dtype_bytes(value_type, key_size(b))));
}

/* The tile of the span's token `i`, if in this layer its tokens see each other. */
static const run_image_tile *mutual_tile(const batch *b, const run_span *span, size_t i) {
    const run_images *images = b->work->model->images;
    bool is_mutual = span->ids && images &&
                     images->mutual >= (b->shape->window ? RUN_MUTUAL_IN_WINDOWS : RUN_MUTUAL_EVERYWHERE);
    return is_mutual ? run_tile_of(images, span->ids[span->first_position + i]) : NULL;
}

/* The span starts at token `t` of the batch. */
static void attend(const batch *b, const attention_buffers *s, const run_span *span, size_t t) {
    quant_device *d = b->device;
    quant_attention shape = attention_shape(b);
    size_t first = span->first_position, count = span->tokens;
    quant_history keys = { GGUF_F32, .rows = quant_buffer_rows(s->keys, t, first + count) },
                  values = { GGUF_F32, .rows = quant_buffer_rows(s->values, t, first + count) };
    if (span->cache) {
        keys = run_cache_keys(span->cache, b->shape->cache_layer);
        values = run_cache_values(span->cache, b->shape->cache_layer);
    }
    if (span->cache && !attention_borrows(b)) {
        d->store(d, &keys, first, quant_buffer_rows(s->heads.k, t, count), shape.head_size);
        d->store(d, &values, first, quant_buffer_rows(s->heads.v, t, count), shape.head_size);
    }
    for (size_t start = 0, end = 0; start < count; start = end) {
        const run_image_tile *tile = mutual_tile(b, span, start);
        while (end < count && mutual_tile(b, span, end) == tile) end++;
        quant_queries queries = { quant_buffer_rows(s->heads.q, t + start, end - start), first + start,
                                  b->is_decode, tile != NULL };
        d->attend(d, quant_buffer_rows(s->mixed, t + start, end - start), &queries, &keys, &values, &shape);
    }
    if (b->work->profile) account_for_span(b, span, keys.dtype, values.dtype);
}

static void forward(batch *b) {
    quant_device *d = b->device;
    attention_buffers s = attention_carve(b);
    batch_norm(b, b->block->norm, b->normed, b->states);
    project(b, &s);
    batch_show(b, (run_observation){ .input = GGUF_INPUT_MIXER, .values = b->normed });

    batch_norm(b, GGUF_ROLE_ATTN_Q_NORM, s.heads.q, s.raw.q);
    batch_rope_queries(b, s.heads.q, false);
    if (attention_borrows(b))
        copy_keys_and_values(d, s.heads, attention_lent(b, b->carried));
    else
        make_keys_and_values(b, &s);
    batch_account(b, RUN_OP_ELEMENTWISE, 0, 0);

    for (size_t i = 0, t = 0; i < b->span_count; t += b->spans[i++].tokens) attend(b, &s, &b->spans[i], t);
    if (s.gate.memory) d->activate(d, s.gated, s.gate, s.mixed, QUANT_SIGMOID_GATE);

    batch_multiply(b, RUN_OP_ATTN_OUTPUT, s.gated, INTO({ GGUF_ROLE_ATTN_OUTPUT, s.update }));
    batch_add_update(b, s.update);
    batch_show_update(b, GGUF_INPUT_MIXED, s.gated, s.update);
}

static void reserve(batch *b) { attention_carve(b); }

const run_block attention_block = { .reserve = reserve,
                                    .reserve_backward = attention_reserve_backward,
                                    .forward = forward,
                                    .backward = attention_backward };
