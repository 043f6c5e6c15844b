#include "quant/attention.h"

#include <math.h>
#include <stdalign.h>
#include <string.h>

#include "libgguf/support/memory.h"
#include "quant/gemm.h"

enum { QUERY_BLOCK = 16 * QUANT_STRIP, KEY_BLOCK = 256 };

typedef struct {
    const quant_attention *shape;
    const float *queries, *keys, *values;
    size_t first_position, tokens;
    float *out;
} attention;

/* The softmax of one query so far: `total` and its output are sums of exp(score - largest). */
typedef struct {
    float largest, total;
} running_softmax;

static size_t first_seen(const attention *a, size_t token) {
    size_t end = a->first_position + token + 1, window = a->shape->window;
    return window && end > window ? end - window : 0;
}

static size_t end_seen(const attention *a, size_t token) {
    return a->first_position + (a->shape->sees_ahead ? a->tokens : token + 1);
}

/* Turns a row of products with keys `start` to `end` into weights, and rescales `out` to match them. */
static void weigh(const attention *a, size_t token, size_t start, size_t end, float *row,
                  running_softmax *softmax, float *out) {
    const quant_kernels *kernels = quant_active();
    size_t first = GGUF_MIN(GGUF_MAX(first_seen(a, token), start), end) - start;
    size_t count = GGUF_MAX(GGUF_MIN(end_seen(a, token), end), start + first) - start - first;
    memset(row, 0, first * sizeof *row);
    memset(row + first + count, 0, (end - start - first - count) * sizeof *row);
    if (!count) return;

    row += first;
    float scale = a->shape->scale;
    if (a->shape->cap > 0) kernels->soft_cap(row, count, a->shape->cap / scale);
    float largest = kernels->max(row, count);
    if (largest > softmax->largest) {
        /* What fades beyond this would only bring slow subnormals. */
        float power = (softmax->largest - largest) * scale, fade = power > -60 ? expf(power) : 0;
        for (size_t i = 0; i < a->shape->head_size; i++) out[i] *= fade;
        *softmax = (running_softmax){ largest, softmax->total * fade };
    }
    softmax->total += kernels->exp_sum(row, count, softmax->largest, scale);
}

/* One head, for a block of queries. */
static void attend_block(void *context, size_t task, unsigned worker) {
    const attention *a = context;
    const quant_attention *s = a->shape;
    const quant_kernels *kernels = quant_active();
    size_t size = s->head_size, query_row = s->heads * size, key_row = s->kv_heads * size;
    /* The last blocks see the most keys, so they go first. */
    size_t head = task % s->heads,
           first = (gguf_div_up(a->tokens, QUERY_BLOCK) - 1 - task / s->heads) * QUERY_BLOCK;
    size_t count = GGUF_MIN(QUERY_BLOCK, a->tokens - first), last_end = end_seen(a, first + count - 1);
    const float *queries = a->queries + first * query_row + head * size;
    float *out = a->out + first * query_row + head * size;
    alignas(64) float scores[QUERY_BLOCK][KEY_BLOCK + 16]; /* The spare line spreads rows over the cache. */
    running_softmax softmax[QUERY_BLOCK];
    (void)worker;

    for (size_t q = 0; q < count; q++) {
        softmax[q] =
            s->sinks ? (running_softmax){ s->sinks[head] / s->scale, 1 } : (running_softmax){ -INFINITY, 0 };
        memset(out + q * query_row, 0, size * sizeof *out);
    }
    /* Blocks of keys end at fixed positions, so a query's sums do not depend on the others in its block. */
    for (size_t start = first_seen(a, first), end; start < last_end; start = end) {
        end = GGUF_MIN(gguf_round_up(start + 1, KEY_BLOCK), last_end);
        size_t at = start * key_row + head / (s->heads / s->kv_heads) * size;
        if (a->tokens == 1)
            kernels->dot_rows(a->keys + at, key_row, end - start, size, queries, scores[0]);
        else
            quant_gemm(count, end - start, size, quant_rows(queries, query_row),
                       quant_transposed(a->keys + at, key_row), scores[0], GGUF_COUNT_OF(scores[0]), false);
        for (size_t q = 0; q < count; q++)
            weigh(a, first + q, start, end, scores[q], &softmax[q], out + q * query_row);
        if (a->tokens == 1)
            kernels->add_rows(a->values + at, key_row, end - start, size, scores[0], out);
        else
            quant_gemm(count, size, end - start, quant_rows(scores[0], GGUF_COUNT_OF(scores[0])),
                       quant_rows(a->values + at, key_row), out, query_row, true);
    }
    for (size_t q = 0; q < count; q++)
        for (size_t i = 0; i < size; i++) out[q * query_row + i] /= softmax[q].total;
}

void quant_attend(gguf_pool *pool, const quant_attention *shape, const float *queries, size_t first_position,
                  size_t tokens, const float *keys, const float *values, float *out) {
    gguf_pool_run(pool, shape->heads * gguf_div_up(tokens, QUERY_BLOCK), attend_block,
                  &(attention){ shape, queries, keys, values, first_position, tokens, out });
}
