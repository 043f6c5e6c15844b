#include "run/forward.h"

#include <math.h>

#include "quant/attention.h"
#include "quant/kernels/kernels.h"
#include "run/attention.h"

enum { TOKENS_A_TASK = 4 };

run_input run_input_of(gguf_role role) {
    switch (role) {
    case GGUF_ROLE_ATTN_Q:
    case GGUF_ROLE_ATTN_K:
    case GGUF_ROLE_ATTN_V:
    case GGUF_ROLE_ATTN_QKV: return RUN_INPUT_ATTENTION;
    case GGUF_ROLE_ATTN_OUTPUT: return RUN_INPUT_MIXED;
    case GGUF_ROLE_FFN_GATE:
    case GGUF_ROLE_FFN_UP: return RUN_INPUT_FFN;
    case GGUF_ROLE_FFN_DOWN: return RUN_INPUT_HIDDEN;
    default: return RUN_INPUT_COUNT;
    }
}

size_t run_input_columns(const gguf_hparams *hp, run_input input) {
    return input == RUN_INPUT_MIXED    ? (size_t)hp->heads * hp->head_size
           : input == RUN_INPUT_HIDDEN ? hp->ffn_width
                                       : hp->width;
}

size_t run_widest_input(const gguf_hparams *hp) {
    return GGUF_MAX(GGUF_MAX(hp->width, hp->ffn_width), run_input_columns(hp, RUN_INPUT_MIXED));
}

/* A batch of tokens on its way through a layer. */
typedef struct batch batch;
typedef void token_step(const batch *b, size_t token);
struct batch {
    const run_work *work;
    const gguf_hparams *hp;
    int layer;
    const run_weights *weights;
    run_cache cache;
    size_t first_position, tokens;
    float *states;
    token_step *step; /* For for_each_token() and multiply(). */
};

static void step_token(const void *context, size_t token) {
    const batch *b = context;
    b->step(b, token);
}

static void step_tokens(void *context, size_t task, unsigned worker) {
    const batch *b = context;
    (void)worker;
    for (size_t t = task * TOKENS_A_TASK; t < GGUF_MIN((task + 1) * TOKENS_A_TASK, b->tokens); t++)
        b->step(b, t);
}

static void for_each_token(batch *b, token_step *step) {
    b->step = step;
    gguf_pool_run(b->work->multiplier.pool, gguf_div_up(b->tokens, TOKENS_A_TASK), step_tokens, b);
}

static void add(float *to, const float *from, size_t count) {
    for (size_t i = 0; from && i < count; i++) to[i] += from[i];
}

static void normalize(const batch *b, gguf_role role, const float *in, float *out) {
    size_t width = b->hp->width;
    const float *weight = b->weights->weight[role].data;
    if (b->hp->arch->norm == GGUF_NORM_LAYER) {
        double sum = 0;
        for (size_t i = 0; i < width; i++) sum += in[i];
        float mean = (float)(sum / (double)width);
        for (size_t i = 0; i < width; i++) out[i] = in[i] - mean;
        in = out;
    }
    float scale =
        1 / sqrtf(quant_active()->dot(GGUF_F32, in, in, width) / (float)width + b->hp->norm_epsilon);
    for (size_t i = 0; i < width; i++) out[i] = in[i] * scale * weight[i];
    add(out, b->weights->bias[role], width);
}

/* Multiplies `in`, whose rows `make` fills if it is not NULL, by the layer's matrices of the roles that have
 * an entry in `outs`. Leaves the biases to the step that follows. */
static void multiply(batch *b, token_step *make, const float *in, float *const outs[GGUF_ROLE_COUNT]) {
    quant_product products[GGUF_ROLE_COUNT];
    size_t count = 0;
    for (gguf_role role = 0; role < GGUF_ROLE_COUNT; role++) {
        const quant_matrix *matrix = &b->weights->weight[role];
        if (outs[role] && matrix->data)
            products[count++] = (quant_product){ matrix, outs[role], matrix->rows };
    }
    b->step = make;
    quant_multiply(&b->work->multiplier,
                   &(quant_inputs){ in, b->tokens, b->tokens == 1, make ? step_token : NULL, b }, products,
                   count);
}

#define INTO(...) ((float *const[GGUF_ROLE_COUNT]){ __VA_ARGS__ })

/* Token `t`'s row of a product, with its bias added. */
static float *finished_row(const batch *b, gguf_role role, float *product, size_t t) {
    size_t size = b->weights->weight[role].rows;
    add(product + t * size, b->weights->bias[role], size);
    return product + t * size;
}

static void show(const batch *b, run_input input, const float *values) {
    const run_observer *observer = &b->work->observer;
    if (observer->see)
        observer->see(observer->context, &(run_sighting){ b->layer, input, values, b->tokens,
                                                          run_input_columns(b->hp, input), b->states });
}

static size_t key_row(const batch *b) { return (size_t)b->hp->kv_heads * b->hp->head_size; }

static float *new_keys(const batch *b) { return b->cache.keys + b->first_position * key_row(b); }

static float *new_values(const batch *b) { return b->cache.values + b->first_position * key_row(b); }

static void normalize_for_attention(const batch *b, size_t t) {
    normalize(b, GGUF_ROLE_ATTN_NORM, b->states + t * b->hp->width, b->work->normed + t * b->hp->width);
}

static void place_heads(const batch *b, size_t t) {
    size_t query_row = (size_t)b->hp->heads * b->hp->head_size;
    float *query = b->work->queries + t * query_row, *key = new_keys(b) + t * key_row(b);
    if (b->weights->weight[GGUF_ROLE_ATTN_QKV].data) {
        const float *fused = finished_row(b, GGUF_ROLE_ATTN_QKV, b->work->fused, t);
        memcpy(query, fused, query_row * sizeof *fused);
        memcpy(key, fused + query_row, key_row(b) * sizeof *fused);
        memcpy(new_values(b) + t * key_row(b), fused + query_row + key_row(b), key_row(b) * sizeof *fused);
    } else {
        finished_row(b, GGUF_ROLE_ATTN_Q, b->work->queries, t);
        finished_row(b, GGUF_ROLE_ATTN_K, new_keys(b), t);
        finished_row(b, GGUF_ROLE_ATTN_V, new_values(b), t);
    }
    run_rotate(b->work, b->first_position + t, 1, query, b->hp->heads);
    run_rotate(b->work, b->first_position + t, 1, key, b->hp->kv_heads);
}

static void add_attention_and_normalize(const batch *b, size_t t) {
    float *state = b->states + t * b->hp->width;
    add(state, finished_row(b, GGUF_ROLE_ATTN_OUTPUT, b->work->update, t), b->hp->width);
    normalize(b, GGUF_ROLE_FFN_NORM, state, b->work->normed + t * b->hp->width);
}

static void activate(const batch *b, size_t t) {
    float *hidden = b->work->hidden + t * b->hp->ffn_width;
    memcpy(hidden, finished_row(b, GGUF_ROLE_FFN_UP, b->work->up, t), b->hp->ffn_width * sizeof *hidden);
    if (b->hp->arch->ffn == GGUF_FFN_SWIGLU)
        quant_active()->swiglu(hidden, finished_row(b, GGUF_ROLE_FFN_GATE, b->work->gate, t),
                               b->hp->ffn_width);
    else
        quant_active()->gelu(hidden, b->hp->ffn_width);
}

static void add_feed_forward(const batch *b, size_t t) {
    add(b->states + t * b->hp->width, finished_row(b, GGUF_ROLE_FFN_DOWN, b->work->update, t), b->hp->width);
}

static void pass_through_layer(batch *b) {
    const run_work *work = b->work;
    const gguf_hparams *hp = b->hp;
    multiply(b, normalize_for_attention, work->normed,
             INTO([GGUF_ROLE_ATTN_Q] = work->queries, [GGUF_ROLE_ATTN_K] = new_keys(b),
                  [GGUF_ROLE_ATTN_V] = new_values(b), [GGUF_ROLE_ATTN_QKV] = work->fused));
    show(b, RUN_INPUT_ATTENTION, work->normed);
    for_each_token(b, place_heads);
    quant_attend(
        work->multiplier.pool,
        &(quant_attention){ hp->heads, hp->kv_heads, hp->head_size, 1 / sqrtf((float)hp->head_size) },
        work->queries, b->first_position, b->tokens, b->cache.keys, b->cache.values, work->mixed);
    multiply(b, NULL, work->mixed, INTO([GGUF_ROLE_ATTN_OUTPUT] = work->update));

    multiply(b, add_attention_and_normalize, work->normed,
             INTO([GGUF_ROLE_FFN_GATE] = work->gate, [GGUF_ROLE_FFN_UP] = work->up));
    show(b, RUN_INPUT_MIXED, work->mixed);
    show(b, RUN_INPUT_FFN, work->normed);
    multiply(b, activate, work->hidden, INTO([GGUF_ROLE_FFN_DOWN] = work->update));
    for_each_token(b, add_feed_forward);
    show(b, RUN_INPUT_HIDDEN, work->hidden);
}

void run_layer(run_work *work, int layer, const run_weights *weights, run_cache cache, size_t first_position,
               float *states, size_t count) {
    const gguf_hparams *hp = &work->model->hp;
    for (size_t done = 0; done < count; done += work->batch)
        pass_through_layer(&(batch){ work, hp, layer, weights, cache, first_position + done,
                                     GGUF_MIN(work->batch, count - done), states + done * hp->width });
}

static void normalize_for_head(const batch *b, size_t t) {
    normalize(b, GGUF_ROLE_OUTPUT_NORM, b->states + t * b->hp->width, b->states + t * b->hp->width);
}

void run_final_norm(const run_work *work, float *states, size_t count) {
    const run_model *model = work->model;
    for_each_token(
        &(batch){
            .work = work, .hp = &model->hp, .weights = &model->outer, .tokens = count, .states = states },
        normalize_for_head);
}
