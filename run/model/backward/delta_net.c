/* Going back needs the memory as it was at each token. Only every STRETCH-th is kept on the way forward, and
 * those between are made again. */
#include "run/model/backward/pass.h"

enum { STRETCH = 32, VECTORS = 4 };

size_t pull_delta_net_scratch(const gguf_hparams *hp, size_t tokens) {
    size_t size = hp->delta.head_size;
    return (gguf_div_up(tokens, STRETCH) + STRETCH + 2) * size * size + VECTORS * size;
}

static size_t channels_of(const run_backward *b) { return b->batch.weights->weight[GGUF_ROLE_ATTN_QKV].rows; }

/* One value head, and its thread's scratch memory. */
typedef struct {
    const run_backward *b;
    size_t head, size, area;
    float *vectors, *d_memory;
    float *memories; /* STRETCH + 1: before each token of a stretch, and after the last. */
    float *kept;
} head_pass;

static size_t output_at(const head_pass *h, size_t t) {
    return (t * h->b->batch.hp->delta.value_heads + h->head) * h->size;
}

/* Also takes d_mixed back through the gate and the norm. */
static void go_forward(const head_pass *h) {
    const batch *f = &h->b->batch;
    const float *weight = batch_vector(f, GGUF_ROLE_DELTA_NORM);
    float *out = h->vectors, *normed = out + h->size;
    memset(h->memories, 0, h->area * sizeof(float));
    for (size_t t = 0; t < f->tokens; t++) {
        if (t % STRETCH == 0) memcpy(h->kept + t / STRETCH * h->area, h->memories, h->area * sizeof(float));
        batch_delta_step(batch_delta_token(f, h->head, t), h->size, h->memories, out);
        size_t at = output_at(h, t);
        float *d = h->b->d_mixed + at;
        batch_rms_norm(f, weight, out, normed, h->size);
        pull_activation(GGUF_FFN_SWIGLU, f->work->delta.gates + at, normed, d, h->b->d_gates + at, d,
                        h->size);
        pull_rms_norm(weight, f->hp->norm_epsilon, out, d, h->size);
    }
}

static void add_memory_times(const head_pass *h, const float *memory, const float *x, float *to) {
    float *product = h->vectors + (VECTORS - 1) * h->size;
    quant_active()->dot_rows(&(quant_rowset){ GGUF_F32, memory, h->size * sizeof *memory, h->size, h->size },
                             x, product);
    batch_add(to, product, h->size);
}

/* With M the memory before the token, r = M^T k, u = strength (v - fade r), M' = fade M + k u^T, out = M'^T
 * q. */
static void pull_token(const head_pass *h, size_t t, const float *memory) {
    const run_backward *b = h->b;
    const batch *f = &b->batch;
    batch_delta_inputs x = batch_delta_token(f, h->head, t);
    size_t size = h->size, at = output_at(h, t) / size;
    const float *d_out = b->d_mixed + at * size, *first = f->work->queries;
    float *d_key = b->d_heads + (x.key - first), *d_value = b->d_heads + (x.value - first);
    float *recalled = h->vectors, *change = recalled + size, *d_change = change + size;

    add_memory_times(h, memory + h->area, d_out, b->d_heads + (x.query - first));
    batch_remember(h->d_memory, 1, x.query, d_out, size);
    batch_recall(memory, x.key, recalled, size);
    batch_recall(h->d_memory, x.key, d_change, size);
    for (size_t j = 0; j < size; j++) change[j] = x.strength * (x.value[j] - x.fade * recalled[j]);
    add_memory_times(h, h->d_memory, change, d_key);

    float d_fade = pass_dot(h->d_memory, memory, h->area) - x.strength * pass_dot(d_change, recalled, size);
    b->d_betas[at] = pass_dot(d_change, change, size) * (1 - x.strength);
    b->d_alphas[at] =
        d_fade * x.fade * batch_vector(f, GGUF_ROLE_DELTA_DECAY)[h->head] *
        batch_logistic(f->work->delta.alphas[at] + batch_vector(f, GGUF_ROLE_DELTA_STEP)[h->head]);
    float *d_recalled = recalled;
    for (size_t j = 0; j < size; j++) {
        d_value[j] = x.strength * d_change[j];
        d_recalled[j] = -x.fade * d_value[j];
    }
    add_memory_times(h, memory, d_recalled, d_key);
    batch_remember(h->d_memory, x.fade, x.key, d_recalled, size);
}

static void go_back(const head_pass *h) {
    const batch *f = &h->b->batch;
    memset(h->d_memory, 0, h->area * sizeof(float));
    for (size_t stretch = gguf_div_up(f->tokens, STRETCH); stretch-- > 0;) {
        size_t first = stretch * STRETCH, count = GGUF_MIN(STRETCH, f->tokens - first);
        memcpy(h->memories, h->kept + stretch * h->area, h->area * sizeof(float));
        for (size_t i = 0; i < count; i++) {
            float *next =
                memcpy(h->memories + (i + 1) * h->area, h->memories + i * h->area, h->area * sizeof(float));
            batch_delta_step(batch_delta_token(f, h->head, first + i), h->size, next, h->vectors);
        }
        for (size_t i = count; i-- > 0;) pull_token(h, first + i, h->memories + i * h->area);
    }
}

/* With all the value heads that share it. */
static void pull_key_head(void *context, size_t key_head, unsigned worker) {
    const run_backward *b = context;
    const gguf_hparams *hp = b->batch.hp;
    size_t size = hp->delta.head_size;
    head_pass h = { b, key_head, size, size * size, b->scratch + worker * b->scratch_floats };
    h.d_memory = h.vectors + VECTORS * size;
    h.memories = h.d_memory + h.area;
    h.kept = h.memories + (STRETCH + 1) * h.area;
    for (; h.head < hp->delta.value_heads; h.head += hp->delta.key_heads) {
        go_forward(&h);
        go_back(&h);
    }
}

/* The channels of one query, key or value head: back through their scaling, SiLU and the convolution, in
 * place. */
static void pull_convolution(void *context, size_t head, unsigned worker) {
    const run_backward *b = context;
    const batch *f = &b->batch;
    size_t size = f->hp->delta.head_size, taps = f->hp->delta.taps, channels = channels_of(b),
           key_heads = f->hp->delta.key_heads;
    const float *weights = batch_vector(f, GGUF_ROLE_DELTA_CONV) + head * size * taps,
                *in = f->work->fused + head * size;
    float *sums = b->scratch + worker * b->scratch_floats, *active = sums + size,
          *d = b->d_heads + head * size;
    for (size_t t = 0; t < f->tokens; t++) {
        float *row = d + t * channels;
        for (size_t i = 0; i < size; i++) {
            sums[i] = 0;
            for (size_t back = 0; back < taps && back <= t; back++)
                sums[i] += weights[(i + 1) * taps - 1 - back] * in[(t - back) * channels + i];
            active[i] = sums[i] * batch_logistic(sums[i]);
        }
        if (head < 2 * key_heads) { /* A length of 1 is an RMS of 1 / sqrt(size). */
            pull_rms_norm(NULL, BATCH_DELTA_EPSILON / (float)size, active, row, size);
            batch_scale(row, size, head < key_heads ? 1 / (float)size : 1 / sqrtf((float)size));
        }
        for (size_t i = 0; i < size; i++) row[i] *= batch_logistic(sums[i]) * (1 + sums[i] - active[i]);
    }
    for (size_t t = 0; t < f->tokens; t++) {
        for (size_t i = 0; i < size; i++) {
            float sum = 0;
            for (size_t ahead = 0; ahead < taps && t + ahead < f->tokens; ahead++)
                sum += weights[(i + 1) * taps - 1 - ahead] * d[(t + ahead) * channels + i];
            d[t * channels + i] = sum;
        }
    }
}

void pull_delta_net(run_backward *b) {
    const batch *f = &b->batch;
    size_t channels = channels_of(b), size = f->hp->delta.head_size, heads = f->hp->delta.value_heads;
    memset(b->d_heads, 0, f->tokens * channels * sizeof *b->d_heads);
    gguf_pool_run(pass_pool(b), f->hp->delta.key_heads, pull_key_head, b);
    gguf_pool_run(pass_pool(b), channels / size, pull_convolution, b);
    pull_role(b, f, GGUF_ROLE_ATTN_QKV, 0, quant_rows(b->d_heads, channels), b->d_normed, false);
    pull_role(b, f, GGUF_ROLE_DELTA_GATE, 0, quant_rows(b->d_gates, heads * size), b->d_normed, true);
    pull_role(b, f, GGUF_ROLE_DELTA_ALPHA, 0, quant_rows(b->d_alphas, heads), b->d_normed, true);
    pull_role(b, f, GGUF_ROLE_DELTA_BETA, 0, quant_rows(b->d_betas, heads), b->d_normed, true);
}
