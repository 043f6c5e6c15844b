/* The gradient of attention over a whole sequence, a block of queries at a time. */
#include "quant/compute/attention_range.h"
#include "quant/compute/cpu/arrays.h"
#include "quant/compute/cpu/queue.h"
#include "quant/kernels/gemm.h"

enum { QUERY_BLOCK = 16 * QUANT_STRIP };

size_t quant_attend_backward_scratch(size_t tokens) { return (2 * QUERY_BLOCK + 1) * tokens; }

typedef struct {
    const quant_attention *shape;
    const quant_heads *x, *d_x;
    quant_buffer d_out, scratch;
} job;

/* One query's row of `seen` keys. */
typedef struct {
    float *weights;  /* Its products with the keys, which become its weights. */
    float *d_scores; /* The gradients of those weights, which become those of the products. */
    float *slopes;
    size_t seen;
} query;

static void backward_softmax(const quant_attention *s, size_t head, size_t position, query q) {
    const quant_kernels *kernels = quant_active();
    size_t first = quant_first_seen(s, position), end = quant_end_seen(s, position, q.seen);
    size_t count = end - first;
    float *p = q.weights + first, *d = q.d_scores + first, cap = s->cap / s->scale;
    if (cap > 0) kernels->soft_cap(p, count, cap);
    for (size_t k = 0; k < count; k++)
        q.slopes[k] = cap > 0 ? s->scale * (1 - p[k] * p[k] / (cap * cap)) : s->scale;
    float sink = s->sinks.memory ? cpu_row(&s->sinks, 0)[head] / s->scale : -INFINITY,
          largest = fmaxf(kernels->max(p, count), sink);
    float per_total = 1 / (kernels->exp_sum(p, count, largest, s->scale) + expf((sink - largest) * s->scale));
    float mean = cpu_dot(p, d, count) * per_total;
    for (size_t k = 0; k < count; k++) {
        p[k] = p[k] > 1e-9f ? p[k] * per_total : 0; /* Keeps slow subnormals out of the products. */
        d[k] = p[k] * (d[k] - mean) * q.slopes[k];
    }
    for (size_t k = 0; k < first; k++) q.weights[k] = q.d_scores[k] = 0;
    for (size_t k = end; k < q.seen; k++) q.weights[k] = q.d_scores[k] = 0;
}

static void backward_block(const job *j, size_t head, size_t first, float *scratch) {
    const quant_attention *s = j->shape;
    const quant_heads *x = j->x, *d = j->d_x;
    size_t tokens = j->d_out.rows, size = s->head_size, own = head * size,
           shared = head / (s->heads / s->kv_heads) * size;
    size_t count = GGUF_MIN(QUERY_BLOCK, tokens - first), seen = quant_end_seen(s, first + count - 1, tokens);
    quant_view queries = quant_rows(cpu_row(&x->q, first) + own, x->q.stride),
               d_out = quant_rows(cpu_row(&j->d_out, first) + own, j->d_out.stride);
    const float *keys = cpu_row(&x->k, 0) + shared, *values = cpu_row(&x->v, 0) + shared;
    float *weights = scratch, *d_scores = weights + QUERY_BLOCK * tokens,
          *slopes = d_scores + QUERY_BLOCK * tokens;

    quant_gemm(count, seen, size, queries, quant_transposed(keys, x->k.stride), weights, seen, false);
    quant_gemm(count, seen, size, d_out, quant_transposed(values, x->v.stride), d_scores, seen, false);
    for (size_t q = 0; q < count; q++)
        backward_softmax(s, head, first + q,
                         (query){ weights + q * seen, d_scores + q * seen, slopes, seen });
    quant_gemm(seen, size, count, quant_transposed(weights, seen), d_out, cpu_row(&d->v, 0) + shared,
               d->v.stride, true);
    quant_gemm(seen, size, count, quant_transposed(d_scores, seen), queries, cpu_row(&d->k, 0) + shared,
               d->k.stride, true);
    quant_gemm(count, size, seen, quant_rows(d_scores, seen), quant_rows(keys, x->k.stride),
               cpu_row(&d->q, first) + own, d->q.stride, false);
}

/* With all the query heads that share it. */
static void backward_kv_head(void *context, size_t kv_head, unsigned worker) {
    const job *j = context;
    size_t group = j->shape->heads / j->shape->kv_heads;
    for (size_t head = kv_head * group; head < (kv_head + 1) * group; head++)
        for (size_t first = 0; first < j->d_out.rows; first += QUERY_BLOCK)
            backward_block(j, head, first, cpu_row(&j->scratch, worker));
}

static void attend_backward(quant_device *d, const quant_heads *d_x, quant_buffer d_out, const quant_heads *x,
                            const quant_attention *shape, quant_buffer scratch) {
    d->clear(d, d_x->k);
    d->clear(d, d_x->v);
    gguf_pool_run(cpu_flush(d)->pool, shape->kv_heads, backward_kv_head,
                  &(job){ .shape = shape, .x = x, .d_x = d_x, .d_out = d_out, .scratch = scratch });
}

void cpu_add_attention_backward(quant_device *table) { table->attend_backward = attend_backward; }
