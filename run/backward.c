#include "run/backward.h"

#include <math.h>

#include "libgguf/support/random.h"
#include "quant/gemm.h"
#include "quant/quant.h"
#include "run/rope.h"

enum { LOGIT_TILE = 64, DECODED_ROWS = QUANT_BLOCK_DEPTH, RUN_QUERY_BLOCK = 96 };

static size_t run_attention_scratch(size_t positions) { return RUN_QUERY_BLOCK * positions; }

static void run_attention_weights(const gguf_hparams *hp, const float *queries, size_t count,
                                  const float *keys, size_t seen, float *weights, float *totals) {
    const quant_kernels *kernels = quant_active();
    size_t size = hp->head_size, query_row = hp->heads * size, key_row = hp->kv_heads * size;

    quant_gemm(count, seen, size, quant_rows(queries, query_row), quant_transposed(keys, key_row), weights,
               seen, false);
    for (size_t q = 0; q < count; q++) {
        float *row = weights + q * seen;
        size_t visible = seen - count + q + 1;
        totals[q] = kernels->exp_sum(row, visible, kernels->max(row, visible), 1 / sqrtf((float)size));
        memset(row + visible, 0, (seen - visible) * sizeof *row);
    }
}

/* Each of these is a row for each token; `d_` marks gradients. */
struct run_backward {
    run_work *work;
    const gguf_hparams *hp;
    gguf_pool *pool;
    size_t tokens;
    float *states, *d_normed, *d_mixed, *d_heads, *d_up,
        *d_gate; /* d_heads: queries, keys and values side by side. */
    float *logits, *decoded, *weights, *scores;
};

static size_t heads_row(const gguf_hparams *hp) {
    return (size_t)(hp->heads + 2 * hp->kv_heads) * hp->head_size;
}

static uint64_t lay_out(run_backward *b, const run_model *model, size_t tokens, char *memory) {
    const gguf_hparams *hp = &model->hp;
    gguf_carver carver = { memory, sizeof *b };
    b->states = gguf_carve(&carver, tokens * hp->width, sizeof(float));
    b->d_normed = gguf_carve(&carver, tokens * hp->width, sizeof(float));
    b->d_mixed = gguf_carve(&carver, tokens * run_most_columns(hp, RUN_INPUT_MIXED), sizeof(float));
    b->d_heads = gguf_carve(&carver, tokens * heads_row(hp), sizeof(float));
    b->d_up = gguf_carve(&carver, tokens * hp->ffn_width, sizeof(float));
    b->d_gate = gguf_carve(&carver, tokens * hp->ffn_width, sizeof(float));
    b->logits = gguf_carve(&carver, (uint64_t)LOGIT_TILE * hp->vocabulary, sizeof(float));
    b->decoded = gguf_carve(&carver, DECODED_ROWS * run_widest_input(hp), sizeof(float));
    b->weights = gguf_carve(&carver, gguf_pool_threads(model->env->pool) * run_attention_scratch(tokens),
                            sizeof(float));
    b->scores = gguf_carve(&carver, gguf_pool_threads(model->env->pool) * run_attention_scratch(tokens),
                           sizeof(float));
    return carver.size;
}

uint64_t run_backward_bytes(const run_model *model, size_t positions) {
    return lay_out(&(run_backward){ 0 }, model, positions, NULL);
}

run_backward *run_backward_create(run_work *work, gguf_error *err) {
    run_backward *b = gguf_alloc_aligned(1, (size_t)run_backward_bytes(work->model, work->positions), err);
    if (!b) return NULL;
    *b = (run_backward){ work, &work->model->hp, work->multiplier.pool, work->positions };
    lay_out(b, work->model, work->positions, (char *)b);
    return b;
}

void run_backward_destroy(run_backward *b) { free(b); }

/* out (+)= d w, some rows of w at a time. */
typedef struct {
    quant_matrix w;
    quant_view d;
    size_t tokens;
    float *decoded, *out;
    bool add;
} pullback;

static void decode_row(void *context, size_t row, unsigned worker) {
    const pullback *p = context;
    (void)worker;
    quant_decode(p->w.dtype, (const char *)p->w.data + row * gguf_dtype_bytes(p->w.dtype, p->w.columns),
                 p->decoded + row * p->w.columns, p->w.columns);
}

static void pull_columns(void *context, size_t block, unsigned worker) {
    const pullback *p = context;
    size_t first = block * QUANT_BLOCK_COLUMNS, columns = p->w.columns;
    (void)worker;
    quant_gemm(p->tokens, GGUF_MIN(QUANT_BLOCK_COLUMNS, columns - first), p->w.rows, p->d,
               quant_rows(p->decoded + first, columns), p->out + first, columns, p->add);
}

static void pull_back(const run_backward *b, const quant_matrix *w, quant_view d, size_t tokens, float *out,
                      bool add) {
    for (size_t row = 0; row < w->rows; row += DECODED_ROWS) {
        quant_matrix part = { w->dtype, (const char *)w->data + row * gguf_dtype_bytes(w->dtype, w->columns),
                              GGUF_MIN(DECODED_ROWS, w->rows - row), w->columns };
        pullback p = { part, quant_rows(d.data + row, d.row), tokens, b->decoded, out, add || row };
        gguf_pool_run(b->pool, part.rows, decode_row, &p);
        gguf_pool_run(b->pool, gguf_div_up(w->columns, QUANT_BLOCK_COLUMNS), pull_columns, &p);
    }
}

static void pull_through(const run_backward *b, const run_weights *weights, gguf_role role, quant_view d,
                         float *squares, float *out, bool add) {
    const quant_matrix *w = &weights->weight[role];
    for (size_t t = 0; t < b->tokens; t++)
        for (size_t i = 0; i < w->rows; i++) squares[i] += d.data[t * d.row + i] * d.data[t * d.row + i];
    pull_back(b, w, d, b->tokens, out, add);
}

static void center(float *x, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += x[i];
    for (size_t i = 0; i < count; i++) x[i] -= (float)(sum / (double)count);
}

/* Adds b->d_normed, taken back through the norm of b->states, to `gradients`. Both of the first are used up.
 */
static void pull_through_norm(const run_backward *b, const float *weight, float *gradients) {
    size_t width = b->hp->width;
    for (size_t t = 0; t < b->tokens; t++, gradients += width) {
        float *x = b->states + t * width, *d = b->d_normed + t * width;
        for (size_t i = 0; i < width; i++) d[i] *= weight[i];
        if (b->hp->arch->norm == GGUF_NORM_LAYER) center(x, width), center(d, width);
        float square = quant_active()->dot(GGUF_F32, x, x, width) / (float)width + b->hp->norm_epsilon;
        float along = quant_active()->dot(GGUF_F32, x, d, width) / (float)width / square,
              scale = 1 / sqrtf(square);
        for (size_t i = 0; i < width; i++) gradients[i] += scale * (d[i] - along * x[i]);
    }
}

static float logistic(float x) { return 1 / (1 + expf(-fmaxf(x, -60))); }

static void pull_through_activation(void *context, size_t t, unsigned worker) {
    const run_backward *b = context;
    (void)worker;
    for (size_t i = t * b->hp->ffn_width; i < (t + 1) * b->hp->ffn_width; i++) {
        float up = b->work->up[i];
        if (b->hp->arch->ffn == GGUF_FFN_SWIGLU) {
            float gate = b->work->gate[i], open = logistic(gate);
            b->d_gate[i] = b->d_up[i] * up * open * (1 + gate * (1 - open));
            b->d_up[i] *= gate * open;
        } else {
            float open = logistic(1.59576912f * up * (1 + 0.044715f * up * up));
            b->d_up[i] *= open * (1 + up * (1 - open) * 1.59576912f * (1 + 3 * 0.044715f * up * up));
        }
    }
}

/* One key and value head, with all the query heads that share it. */
static void pull_through_attention(void *context, size_t shared_head, unsigned worker) {
    const run_backward *b = context;
    const gguf_hparams *hp = b->hp;
    const run_work *work = b->work;
    size_t size = hp->head_size, query_row = hp->heads * size, key_row = hp->kv_heads * size,
           d_row = heads_row(hp), sharers = hp->heads / hp->kv_heads;
    const float *keys = work->keys + shared_head * size, *values = work->values + shared_head * size;
    float *d_keys = b->d_heads + query_row + shared_head * size, *d_values = d_keys + key_row;
    float *weights = b->weights + worker * run_attention_scratch(b->tokens),
          *d_scores = b->scores + worker * run_attention_scratch(b->tokens);
    for (size_t head = shared_head * sharers; head < (shared_head + 1) * sharers; head++) {
        for (size_t first = 0; first < b->tokens; first += RUN_QUERY_BLOCK) {
            size_t count = GGUF_MIN(RUN_QUERY_BLOCK, b->tokens - first), seen = first + count,
                   at = first * query_row + head * size;
            float totals[RUN_QUERY_BLOCK];
            run_attention_weights(hp, work->queries + at, count, keys, seen, weights, totals);
            quant_gemm(count, seen, size, quant_rows(b->d_mixed + at, query_row),
                       quant_transposed(values, key_row), d_scores, seen, false);
            for (size_t q = 0; q < count; q++) {
                float *p = weights + q * seen, *d = d_scores + q * seen, per_total = 1 / totals[q],
                      scale = 1 / sqrtf((float)size);
                float mean = quant_active()->dot(GGUF_F32, p, d, seen) * per_total;
                for (size_t k = 0; k < seen; k++) {
                    p[k] =
                        p[k] > 1e-9f ? p[k] * per_total : 0; /* Keeps slow subnormals out of the products. */
                    d[k] = p[k] * (d[k] - mean) * scale;
                }
            }
            quant_gemm(seen, size, count, quant_transposed(weights, seen),
                       quant_rows(b->d_mixed + at, query_row), d_values, d_row, true);
            quant_gemm(seen, size, count, quant_transposed(d_scores, seen),
                       quant_rows(work->queries + at, query_row), d_keys, d_row, true);
            quant_gemm(count, size, seen, quant_rows(d_scores, seen), quant_rows(keys, key_row),
                       b->d_heads + first * d_row + head * size, d_row, false);
        }
    }
}

void run_backward_layer(run_backward *b, int layer, const run_weights *weights, const float *inputs,
                        float *gradients, float *const squares[GGUF_ROLE_COUNT]) {
    const gguf_hparams *hp = b->hp;
    size_t floats = b->tokens * hp->width, d_row = heads_row(hp);
    memcpy(b->states, inputs, floats * sizeof *inputs);
    run_layer(b->work, layer, weights, &(run_span){ .tokens = b->tokens }, 1, b->states);
    for (size_t i = 0; i < floats; i++)
        b->states[i] -= b->work->update[i]; /* Back to before the feed-forward. */

#define PULL(role, d, stride, out, add)                                                                      \
    pull_through(b, weights, role, quant_rows(d, stride), squares[role], out, add)
    PULL(GGUF_ROLE_FFN_DOWN, gradients, hp->width, b->d_up, false);
    gguf_pool_run(b->pool, b->tokens, pull_through_activation, b);
    PULL(GGUF_ROLE_FFN_UP, b->d_up, hp->ffn_width, b->d_normed, false);
    if (hp->arch->ffn == GGUF_FFN_SWIGLU)
        PULL(GGUF_ROLE_FFN_GATE, b->d_gate, hp->ffn_width, b->d_normed, true);
    pull_through_norm(b, weights->weight[GGUF_ROLE_FFN_NORM].data, gradients);

    PULL(GGUF_ROLE_ATTN_OUTPUT, gradients, hp->width, b->d_mixed, false);
    memset(b->d_heads, 0, b->tokens * d_row * sizeof *b->d_heads);
    gguf_pool_run(b->pool, hp->kv_heads, pull_through_attention, b);
    for (size_t t = 0; t < b->tokens; t++)
        run_rotate(b->work, &hp->layer[layer], t, -1, b->d_heads + t * d_row, hp->heads + hp->kv_heads);
    const float *d = b->d_heads;
    for (gguf_role role = GGUF_ROLE_ATTN_Q; role <= GGUF_ROLE_ATTN_QKV; d += weights->weight[role++].rows)
        if (weights->weight[role].data) PULL(role, d, d_row, b->d_normed, d != b->d_heads);
#undef PULL
    memcpy(b->states, inputs, floats * sizeof *inputs);
    pull_through_norm(b, weights->weight[GGUF_ROLE_ATTN_NORM].data, gradients);
}

typedef struct {
    const run_backward *b;
    uint64_t seed;
    float doubts[LOGIT_TILE];
} seeding;

/* With random signs z and r = sqrt(p) z, the vector r - p sum(r) has the covariance diag(p) - p p^T. */
static void seed_row(void *context, size_t t, unsigned worker) {
    seeding *s = context;
    size_t count = s->b->hp->vocabulary;
    float *row = s->b->logits + t * count;
    uint64_t state = s->seed + t, signs = 0;
    (void)worker;
    quant_active()->exp_sum(row, count, quant_active()->max(row, count), 0.5f);
    float scale = 1 / sqrtf(quant_active()->dot(GGUF_F32, row, row, count)), sum = 0, certainty = 0;
    for (size_t i = 0; i < count; i++, signs >>= 1) {
        if (i % 64 == 0) signs = gguf_random(&state);
        sum += row[i] = row[i] > 1e-6f ? row[i] * scale * ((float)(signs & 1) * 2 - 1) : 0;
    }
    for (size_t i = 0; i < count; i++) {
        float p = row[i] * row[i];
        certainty += p * p;
        row[i] -= p * sum;
    }
    s->doubts[t] = fmaxf(1 - certainty, 0);
}

bool run_backward_head(run_backward *b, float *states, size_t first, uint64_t seed, double *doubt,
                       gguf_error *err) {
    const run_model *model = b->work->model;
    size_t width = b->hp->width, vocabulary = b->hp->vocabulary, most_rows = run_head_rows_at_once(model),
           bytes = b->tokens * width * sizeof *states;
    memcpy(b->states, states, bytes);
    memset(b->d_normed, 0, bytes);
    run_final_norm(b->work, states, b->tokens);
    for (size_t t = first; t < b->tokens; t += LOGIT_TILE) {
        size_t tile = GGUF_MIN(LOGIT_TILE, b->tokens - t);
        seeding s = { b, seed * RUN_BATCH + t };
        if (!run_head(b->work, states + t * width, tile, false, b->logits, err)) return false;
        gguf_pool_run(b->pool, tile, seed_row, &s);
        for (size_t i = 0; i < tile; i++) *doubt += s.doubts[i];
        for (size_t row = 0; row < vocabulary; row += most_rows) {
            quant_matrix part;
            if (!run_head_rows(b->work, row, &part, err)) return false;
            pull_back(b, &part, quant_rows(b->logits + row, vocabulary), tile, b->d_normed + t * width, true);
        }
    }
    memset(states, 0, bytes);
    pull_through_norm(b, model->outer.weight[GGUF_ROLE_OUTPUT_NORM].data, states);
    return true;
}
