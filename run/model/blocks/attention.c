#include "quant/compute/attention.h"
#include "run/model/blocks/batch.h"
#include "run/model/rope.h"

static float *new_keys(const batch *b, size_t t) {
    return b->work->keys + (b->earlier + t) * batch_key_row(b);
}

static float *new_values(const batch *b, size_t t) {
    return b->work->values + (b->earlier + t) * batch_key_row(b);
}

static void copy(float *to, const float *from, size_t count) { memcpy(to, from, count * sizeof *to); }

static void normalize_heads(const batch *b, const float *weight, float *row, size_t heads) {
    size_t size = b->shape->head_size;
    for (size_t head = 0; head < heads; head++, row += size) batch_rms_norm(b, weight, row, row, size);
}

static void turn_heads(const batch *b, size_t t, gguf_role norm, float *row, size_t heads) {
    if (batch_has(b, norm)) normalize_heads(b, batch_vector(b, norm), row, heads);
    run_rotate(b->work, b->shape, t, 1, row, heads);
}

/* Brings a token's query, key and value to their places, as the matrices and biases give them. */
static void collect_heads(const batch *b, size_t t, float *query) {
    size_t size = b->shape->head_size;
    if (batch_has(b, GGUF_ROLE_ATTN_QKV)) {
        const float *fused = batch_finished_row(b, GGUF_ROLE_ATTN_QKV, b->work->fused, t);
        copy(query, fused, batch_query_row(b));
        copy(new_keys(b, t), fused + batch_query_row(b), batch_key_row(b));
        copy(new_values(b, t), fused + batch_query_row(b) + batch_key_row(b), batch_key_row(b));
        return;
    }
    if (b->hp->arch->gates_attention)
        for (size_t i = 0; i < batch_query_row(b); i += size)
            copy(query + i, b->work->fused + 2 * (t * batch_query_row(b) + i), size);
    else
        batch_finished_row(b, GGUF_ROLE_ATTN_Q, b->work->queries, t);
    if (batch_borrows(b)) return;
    batch_finished_row(b, GGUF_ROLE_ATTN_K, new_keys(b, 0), t);
    if (batch_has(b, GGUF_ROLE_ATTN_V))
        batch_finished_row(b, GGUF_ROLE_ATTN_V, new_values(b, 0), t);
    else
        copy(new_values(b, t), new_keys(b, t), batch_key_row(b));
}

/* A whole sequence has no cache, so the keys and values that later layers borrow travel with its states. */
static float *lent(const batch *b, size_t t) {
    return batch_carried(b, t) + run_carried_before(b->hp, b->shape->cache_layer);
}

static void place_heads(const batch *b, size_t t) {
    float *query = b->work->queries + t * batch_query_row(b), *key = new_keys(b, t),
          *value = new_values(b, t);
    collect_heads(b, t, query);
    turn_heads(b, t, GGUF_ROLE_ATTN_Q_NORM, query, b->hp->heads);
    if (batch_borrows(b)) {
        copy(key, lent(b, t), batch_key_row(b));
        copy(value, lent(b, t) + batch_key_row(b), batch_key_row(b));
        return;
    }
    turn_heads(b, t, GGUF_ROLE_ATTN_K_NORM, key, b->shape->kv_heads);
    if (b->hp->arch->norms_values) normalize_heads(b, NULL, value, b->shape->kv_heads);
    if (!b->shape->borrowers) return;
    copy(lent(b, t), key, batch_key_row(b));
    copy(lent(b, t) + batch_key_row(b), value, batch_key_row(b));
}

static void gate_heads(const batch *b, size_t t) {
    size_t size = b->shape->head_size;
    for (size_t first = t * batch_query_row(b); first < (t + 1) * batch_query_row(b); first += size)
        for (size_t i = 0; i < size; i++)
            b->work->mixed[first + i] *= batch_logistic(b->work->fused[2 * first + size + i]);
}

quant_attention batch_attention_shape(const batch *b) {
    return (quant_attention){ b->hp->heads,
                              b->shape->kv_heads,
                              b->shape->head_size,
                              b->hp->attention_scale,
                              b->hp->attention_cap,
                              b->shape->window,
                              !b->hp->is_causal && !b->alone,
                              batch_vector(b, GGUF_ROLE_ATTN_SINKS) };
}

/* Each key that is seen counts as read once, whatever the number of queries. */
static void account_for_span(const batch *b, const run_span *span, gguf_dtype key_type,
                             gguf_dtype value_type) {
    uint64_t window = b->shape->window ? b->shape->window : UINT32_MAX,
             end = span->first_position + span->tokens;
    uint64_t pairs = 0, seen = GGUF_MIN(end, window + span->tokens - 1);
    for (uint64_t position = span->first_position; position < end; position++)
        pairs += GGUF_MIN(position + 1, window);
    run_account(b->work, RUN_OP_ATTENTION, b->layer, 4 * pairs * batch_query_row(b),
                seen * (gguf_dtype_bytes(key_type, batch_key_row(b)) +
                        gguf_dtype_bytes(value_type, batch_key_row(b))));
}

/* The span starts at token `t` of the batch. */
static void attend_span(const batch *b, const run_span *span, size_t t) {
    const run_work *work = b->work;
    quant_attention shape = batch_attention_shape(b);
    quant_history keys = { GGUF_F32, .rows = work->keys + t * batch_key_row(b) },
                  values = { GGUF_F32, .rows = work->values + t * batch_key_row(b) };
    if (span->cache) {
        keys = run_cache_keys(span->cache, b->shape->cache_layer);
        values = run_cache_values(span->cache, b->shape->cache_layer);
    }
    if (span->cache && !batch_borrows(b)) {
        quant_history_store(&keys, &shape, span->first_position, span->tokens, new_keys(b, t));
        quant_history_store(&values, &shape, span->first_position, span->tokens, new_values(b, t));
    }
    quant_queries queries = { work->queries + t * batch_query_row(b), span->first_position, span->tokens,
                              b->alone };
    quant_attend(work->multiplier.pool, &shape, &queries, &keys, &values,
                 work->mixed + t * batch_query_row(b));
    if (work->profile) account_for_span(b, span, keys.dtype, values.dtype);
}

void batch_project_heads(batch *b) {
    const run_work *work = b->work;
    bool is_gated = b->hp->arch->gates_attention;
    batch_multiply(b, batch_normalize_for_mixer, work->normed,
                   batch_borrows(b)
                       ? INTO({ GGUF_ROLE_ATTN_Q, work->queries })
                       : INTO({ GGUF_ROLE_ATTN_Q, is_gated ? work->fused : work->queries },
                              { GGUF_ROLE_ATTN_K, new_keys(b, 0) }, { GGUF_ROLE_ATTN_V, new_values(b, 0) },
                              { GGUF_ROLE_ATTN_QKV, work->fused }));
}

void batch_attend(batch *b) {
    const run_work *work = b->work;
    batch_project_heads(b);
    batch_show(b, (run_sighting){ .input = GGUF_INPUT_MIXER, work->normed });
    batch_for_each_token(b, place_heads);
    for (size_t i = 0, t = 0; i < b->span_count; t += b->spans[i++].tokens) attend_span(b, &b->spans[i], t);
    batch_multiply(b, b->hp->arch->gates_attention ? gate_heads : NULL, work->mixed,
                   INTO({ GGUF_ROLE_ATTN_OUTPUT, work->update }));
}
