#include "run/model/backward/pass.h"
#include "run/model/rope.h"

enum { QUERY_BLOCK = 16 * QUANT_STRIP };

size_t pull_attention_scratch(size_t tokens) { return (2 * QUERY_BLOCK + 1) * tokens; }

static size_t query_row(const run_backward *b) { return batch_query_row(&b->batch); }

static size_t key_row(const run_backward *b) { return batch_key_row(&b->batch); }

static size_t heads_row(const run_backward *b) { return query_row(b) + 2 * key_row(b); }

/* One query's row of `seen` keys. */
typedef struct {
    float *weights;  /* Its products with the keys, which become its weights. */
    float *d_scores; /* The gradients of those weights, which become those of the products. */
    float *slopes;
    size_t seen;
} query;

static void pull_softmax(const quant_attention *s, size_t head, size_t position, query q) {
    const quant_kernels *kernels = quant_active();
    size_t end = s->sees_ahead ? q.seen : position + 1,
           first = s->window && end > s->window ? end - s->window : 0;
    size_t count = end - first;
    float *p = q.weights + first, *d = q.d_scores + first, cap = s->cap / s->scale;
    if (cap > 0) kernels->soft_cap(p, count, cap);
    for (size_t k = 0; k < count; k++)
        q.slopes[k] = cap > 0 ? s->scale * (1 - p[k] * p[k] / (cap * cap)) : s->scale;
    float sink = s->sinks ? s->sinks[head] / s->scale : -INFINITY,
          largest = fmaxf(kernels->max(p, count), sink);
    float per_total = 1 / (kernels->exp_sum(p, count, largest, s->scale) + expf((sink - largest) * s->scale));
    float mean = pass_dot(p, d, count) * per_total;
    for (size_t k = 0; k < count; k++) {
        p[k] = p[k] > 1e-9f ? p[k] * per_total : 0; /* Keeps slow subnormals out of the products. */
        d[k] = p[k] * (d[k] - mean) * q.slopes[k];
    }
    for (size_t k = 0; k < first; k++) q.weights[k] = q.d_scores[k] = 0;
    for (size_t k = end; k < q.seen; k++) q.weights[k] = q.d_scores[k] = 0;
}

static void pull_query_block(const run_backward *b, size_t head, size_t first, float *scratch) {
    const run_work *work = b->work;
    quant_attention s = batch_attention_shape(&b->batch);
    size_t tokens = b->batch.tokens, size = s.head_size, d_row = heads_row(b);
    size_t count = GGUF_MIN(QUERY_BLOCK, tokens - first), seen = s.sees_ahead ? tokens : first + count;
    size_t at = first * query_row(b) + head * size, shared = head / (s.heads / s.kv_heads) * size;
    quant_view queries = quant_rows(work->queries + at, query_row(b)),
               d_out = quant_rows(b->d_mixed + at, query_row(b));
    float *weights = scratch, *d_scores = weights + QUERY_BLOCK * tokens,
          *d_keys = b->d_heads + query_row(b) + shared;

    quant_gemm(count, seen, size, queries, quant_transposed(work->keys + shared, key_row(b)), weights, seen,
               false);
    quant_gemm(count, seen, size, d_out, quant_transposed(work->values + shared, key_row(b)), d_scores, seen,
               false);
    for (size_t q = 0; q < count; q++)
        pull_softmax(
            &s, head, first + q,
            (query){ weights + q * seen, d_scores + q * seen, d_scores + QUERY_BLOCK * tokens, seen });
    quant_gemm(seen, size, count, quant_transposed(weights, seen), d_out, d_keys + key_row(b), d_row, true);
    quant_gemm(seen, size, count, quant_transposed(d_scores, seen), queries, d_keys, d_row, true);
    quant_gemm(count, size, seen, quant_rows(d_scores, seen), quant_rows(work->keys + shared, key_row(b)),
               b->d_heads + first * d_row + head * size, d_row, false);
}

/* With all the query heads that share it. */
static void pull_kv_head(void *context, size_t kv_head, unsigned worker) {
    const run_backward *b = context;
    size_t sharers = b->batch.hp->heads / b->batch.shape->kv_heads;
    for (size_t head = kv_head * sharers; head < (kv_head + 1) * sharers; head++)
        for (size_t first = 0; first < b->batch.tokens; first += QUERY_BLOCK)
            pull_query_block(b, head, first, b->scratch + worker * b->scratch_floats);
}

/* d_gates is laid out as attn_q's outputs are. This fills the gates' half of each head. */
static void pull_gates(const run_backward *b) {
    size_t size = b->batch.shape->head_size;
    for (size_t first = 0; first < b->batch.tokens * query_row(b); first += size) {
        for (size_t i = first; i < first + size; i++) {
            float open = batch_logistic(b->work->fused[first + size + i]);
            b->d_gates[first + size + i] = b->d_mixed[i] * b->work->mixed[i] * (1 - open);
            b->d_mixed[i] *= open;
        }
    }
}

/* `raw` has a head every `stride` values. */
static void pull_head_norms(const run_backward *b, gguf_role role, const float *raw, size_t stride, float *d,
                            size_t heads) {
    size_t size = b->batch.shape->head_size;
    for (size_t head = 0; head < heads; head++)
        pull_rms_norm(batch_vector(&b->batch, role), b->batch.hp->norm_epsilon, raw + head * stride,
                      d + head * size, size);
}

static void pull_query(const run_backward *b, size_t t) {
    const batch *f = &b->batch;
    size_t size = f->shape->head_size, heads = f->hp->heads;
    bool is_gated = f->hp->arch->gates_attention;
    float *d = b->d_heads + t * heads_row(b);
    run_rotate(f->work, f->shape, t, -1, d, heads);
    if (batch_has(f, GGUF_ROLE_ATTN_Q_NORM))
        pull_head_norms(b, GGUF_ROLE_ATTN_Q_NORM,
                        is_gated ? f->work->fused + 2 * t * query_row(b)
                                 : f->work->queries + t * query_row(b),
                        is_gated ? 2 * size : size, d, heads);
    for (size_t i = 0; is_gated && i < query_row(b); i += size)
        memcpy(b->d_gates + 2 * (t * query_row(b) + i), d + i, size * sizeof *d);
}

static void pull_key_and_value(const run_backward *b, size_t t) {
    const batch *f = &b->batch;
    size_t size = f->shape->head_size, heads = f->shape->kv_heads, row = key_row(b);
    float *d = b->d_heads + t * heads_row(b) + query_row(b);
    float *d_lent = pass_d_carried(b, t) + run_carried_before(f->hp, f->shape->cache_layer);
    if (batch_borrows(f)) {
        batch_add(d_lent, d, 2 * row);
        return;
    }
    if (f->shape->borrowers) batch_add(d, d_lent, 2 * row);
    bool has_values = batch_has(f, GGUF_ROLE_ATTN_V) || batch_has(f, GGUF_ROLE_ATTN_QKV);
    run_rotate(f->work, f->shape, t, -1, d, heads);
    if (batch_has(f, GGUF_ROLE_ATTN_K_NORM))
        pull_head_norms(b, GGUF_ROLE_ATTN_K_NORM, f->work->keys + t * row, size, d, heads);
    if (f->hp->arch->norms_values)
        pull_head_norms(b, GGUF_ROLE_OTHER, (has_values ? f->work->values : f->work->keys) + t * row, size,
                        d + row, heads);
    if (!has_values) batch_add(d, d + row, row);
}

void pull_attention(run_backward *b) {
    batch *f = &b->batch;
    bool is_gated = f->hp->arch->gates_attention;
    size_t d_row = heads_row(b);
    if (is_gated) pull_gates(b);
    memset(b->d_heads, 0, f->tokens * d_row * sizeof *b->d_heads);
    gguf_pool_run(pass_pool(b), f->shape->kv_heads, pull_kv_head, b);
    /* The norms of the heads overwrote their inputs. */
    if (batch_has(f, GGUF_ROLE_ATTN_Q_NORM)) batch_project_heads(f);
    for (size_t t = 0; t < f->tokens; t++) {
        pull_query(b, t);
        pull_key_and_value(b, t);
    }
    quant_view d_queries =
        is_gated ? quant_rows(b->d_gates, 2 * query_row(b)) : quant_rows(b->d_heads, d_row);
    pull_role(b, f, GGUF_ROLE_ATTN_Q, 0, d_queries, b->d_normed, false);
    pull_role(b, f, GGUF_ROLE_ATTN_QKV, 0, d_queries, b->d_normed, false);
    if (batch_borrows(f)) return;
    pull_role(b, f, GGUF_ROLE_ATTN_K, 0, quant_rows(b->d_heads + query_row(b), d_row), b->d_normed, true);
    pull_role(b, f, GGUF_ROLE_ATTN_V, 0, quant_rows(b->d_heads + query_row(b) + key_row(b), d_row),
              b->d_normed, true);
}
