/* A batch of tokens on its way through a layer, and what the kinds of block have in common. Private to run/.
 */
#ifndef RUN_MODEL_BLOCKS_BATCH_H
#define RUN_MODEL_BLOCKS_BATCH_H

#include <math.h>

#include "quant/kernels/kernels.h"
#include "run/model/forward.h"

typedef struct batch batch;
typedef void token_step(const batch *b, size_t token);
struct batch {
    run_work *work;
    const gguf_hparams *hp;
    int layer;
    const gguf_layer *shape; /* hp->layer[layer] */
    const run_weights *weights;
    const run_span *spans;
    size_t span_count, tokens;
    size_t earlier; /* The rows of work->keys and work->values that earlier batches of a whole sequence
                       filled. */
    bool alone;     /* See quant_inputs. */
    float *states, *carried;
    token_step *step; /* For batch_for_each_token() and batch_multiply(). */
};

/* For tokens on their way into the first layer, or out of the last. */
batch batch_outside_layers(run_work *work, float *states, size_t count);
/* For spans that fit one batch. */
batch batch_in_layer(run_work *work, int layer, const run_weights *weights, const run_span *spans,
                     size_t span_count, float *states);

/* The blocks. A mixer leaves its output in work->update, without its bias. The feed-forward adds that to the
 * states on its way in, and its own output at the end. */
void batch_attend(batch *b);
void batch_delta_net(batch *b);
void batch_feed_forward(batch *b);
void batch_layer_input(batch *b);
/* Fills work->experts.sum from the states and work->normed. */
void batch_experts(batch *b);

static inline const float *batch_vector(const batch *b, gguf_role role) {
    return b->weights->weight[role].data;
}
static inline bool batch_has(const batch *b, gguf_role role) { return b->weights->weight[role].data != NULL; }
/* Token `t`'s row of an array that is as wide as the states. */
static inline float *batch_row(const batch *b, float *rows, size_t t) { return rows + t * b->hp->width; }
static inline float *batch_carried(const batch *b, size_t t) {
    return b->carried + t * b->work->model->carried;
}

void batch_for_each_token(batch *b, token_step *step);

typedef struct {
    gguf_role role;
    float *out;
} batch_product;

enum { BATCH_MOST_PRODUCTS = 4 };

/* Multiplies `in`, whose rows `make` fills if it is not NULL, by those of the matrices that the layer has.
 * Leaves the biases to batch_finished_row(). */
void batch_multiply(batch *b, token_step *make, const float *in,
                    const batch_product products[BATCH_MOST_PRODUCTS]);
#define INTO(...) ((const batch_product[BATCH_MOST_PRODUCTS]){ __VA_ARGS__ })
/* Token `t`'s row of a product, with its bias added. */
float *batch_finished_row(const batch *b, gguf_role role, float *product, size_t t);

/* out = in / rms(in) * weight. The two may be one, and `weight` NULL. */
void batch_rms_norm(const batch *b, const float *weight, const float *in, float *out, size_t count);
/* The model's kind of norm on a state, or a copy if there is no such tensor. */
void batch_normalize(const batch *b, gguf_role role, const float *in, float *out);
/* Fills a token's row of work->normed for a mixer. */
void batch_normalize_for_mixer(const batch *b, size_t t);
/* Adds to a token's state, through the norm if the layer has it. */
void batch_add_update(const batch *b, size_t t, const float *update, gguf_role norm);
/* `gate` is not read without one, and `up` is not changed. */
void batch_activate(const batch *b, const float *gate, const float *up, float *hidden, size_t count);

/* Fills in the layer, the tokens and the columns. */
void batch_show(const batch *b, run_sighting sighting);

/* out = in - mean(in). The two may be one. */
void batch_center(const float *in, float *out, size_t count);

/* Accepts a `from` of NULL. */
static inline void batch_add(float *to, const float *from, size_t count) {
    for (size_t i = 0; from && i < count; i++) to[i] += from[i];
}

static inline void batch_scale(float *x, size_t count, float scale) {
    for (size_t i = 0; i < count; i++) x[i] *= scale;
}

/* Unlike fmaxf() it keeps a NaN, by which damaged weights are noticed. */
static inline float batch_at_least(float x, float least) { return x < least ? least : x; }

static inline float batch_logistic(float x) { return 1 / (1 + expf(-batch_at_least(x, -60))); }

/* The parts of the blocks that the backward pass needs too. */

/* Sums the rows of the tables into the states. */
bool batch_look_up(const batch *b, const int32_t *tokens, const run_span *spans, size_t span_count,
                   gguf_error *err);
/* From the states to the layers' own inputs, as they are before their norm. */
void batch_project_layer_inputs(const batch *b);

static inline size_t batch_query_row(const batch *b) { return (size_t)b->hp->heads * b->shape->head_size; }
static inline size_t batch_key_row(const batch *b) {
    return (size_t)b->shape->kv_heads * b->shape->head_size;
}
static inline bool batch_borrows(const batch *b) { return b->shape->cache_layer != b->layer; }
quant_attention batch_attention_shape(const batch *b);
/* From the states to the bare products that make queries, keys and values. */
void batch_project_heads(batch *b);

static inline gguf_role batch_mixer_output(const batch *b) {
    return b->shape->is_delta ? GGUF_ROLE_DELTA_OUTPUT : GGUF_ROLE_ATTN_OUTPUT;
}
/* post_attention_norm is the feed-forward's own in a model that has no other. */
static inline gguf_role batch_mixer_norm(const batch *b) {
    return b->hp->ffn_norm == GGUF_ROLE_ATTN_POST_NORM ? GGUF_ROLE_OTHER : GGUF_ROLE_ATTN_POST_NORM;
}

#define BATCH_CLAMP 7.0f /* Of GGUF_FFN_CLAMPED_SWIGLU. */
#define BATCH_CLAMPED_SLOPE 1.702f
#define BATCH_DELTA_EPSILON 1e-6f

/* What one token brings to one of DeltaNet's value heads. */
typedef struct {
    const float *query, *key, *value;
    float fade, strength;
} batch_delta_inputs;

batch_delta_inputs batch_delta_token(const batch *b, size_t head, size_t t);
/* A memory has a row for each element of the key. */
void batch_delta_step(batch_delta_inputs x, size_t size, float *memory, float *out);
void batch_recall(const float *memory, const float *key, float *out, size_t size);
void batch_remember(float *restrict memory, float fade, const float *key, const float *restrict change,
                    size_t size);

#endif
