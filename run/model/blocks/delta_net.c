/* Gated DeltaNet: each value head keeps a square memory from keys to values, which fades and is corrected at
 * every token. A sequence's state is the convolution's last inputs, and then the memories. */
#include "run/model/blocks/batch.h"

/* One span, as a batch of its own. */
typedef struct {
    batch batch;
    size_t first; /* Its first token in the whole batch. */
    float *state;
} stretch;

static size_t channels_of(const batch *b) { return b->weights->weight[GGUF_ROLE_ATTN_QKV].rows; }

/* Counted from the oldest that the span's first token reads. */
static float *convolved_input(const stretch *s, size_t index) {
    size_t kept = s->batch.hp->delta.taps - 1, channels = channels_of(&s->batch);
    return index < kept ? s->state + index * channels
                        : s->batch.work->fused + (s->first + index - kept) * channels;
}

static void scale_to_length(float *x, size_t count, float length) {
    batch_scale(x, count, length / sqrtf(quant_active()->dot(GGUF_F32, x, x, count) + BATCH_DELTA_EPSILON));
}

/* Leaves the token's queries, keys and values side by side in work->queries. */
static void convolve(const batch *b, size_t t) {
    enum { PIECE = 256 };
    size_t channels = channels_of(b), taps = b->hp->delta.taps, size = b->hp->delta.head_size;
    size_t key_heads = b->hp->delta.key_heads;
    const stretch *s = (const stretch *)b;
    float *out = b->work->queries + (s->first + t) * channels;
    for (size_t first = 0; first < channels; first += PIECE) {
        size_t count = GGUF_MIN(PIECE, channels - first);
        float sums[PIECE] = { 0 };
        for (size_t tap = 0; tap < taps; tap++) {
            const float *in = convolved_input(s, t + tap) + first;
            const float *weights = batch_vector(b, GGUF_ROLE_DELTA_CONV) + first * taps + tap;
            for (size_t i = 0; i < count; i++) sums[i] += weights[i * taps] * in[i];
        }
        for (size_t i = 0; i < count; i++) out[first + i] = 1;
        quant_active()->swiglu(out + first, sums, count);
    }
    for (size_t head = 0; head < 2 * key_heads; head++)
        scale_to_length(out + head * size, size, head < key_heads ? 1 / sqrtf((float)size) : 1);
}

static float softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }

void batch_recall(const float *memory, const float *key, float *out, size_t size) {
    memset(out, 0, size * sizeof *out);
    quant_active()->add_rows(&(quant_rowset){ GGUF_F32, memory, size * sizeof *memory, size, size }, key,
                             out);
}

void batch_remember(float *restrict memory, float fade, const float *key, const float *restrict change,
                    size_t size) {
    for (size_t i = 0; i < size; i++, memory += size)
        for (size_t j = 0; j < size; j++) memory[j] = fade * memory[j] + key[i] * change[j];
}

batch_delta_inputs batch_delta_token(const batch *b, size_t head, size_t t) {
    size_t size = b->hp->delta.head_size, key_heads = b->hp->delta.key_heads,
           at = t * b->hp->delta.value_heads + head;
    const float *row = b->work->queries + t * channels_of(b), *query = row + head % key_heads * size;
    float step = softplus(b->work->delta.alphas[at] + batch_vector(b, GGUF_ROLE_DELTA_STEP)[head]);
    /* The floor keeps slow subnormals out of the memory. */
    float fade = expf(batch_at_least(batch_vector(b, GGUF_ROLE_DELTA_DECAY)[head] * step, -40));
    return (batch_delta_inputs){ query, query + key_heads * size, row + (2 * key_heads + head) * size, fade,
                                 batch_logistic(b->work->delta.betas[at]) };
}

void batch_delta_step(batch_delta_inputs x, size_t size, float *memory, float *out) {
    batch_recall(memory, x.key, out, size);
    for (size_t j = 0; j < size; j++) out[j] = x.strength * (x.value[j] - x.fade * out[j]);
    batch_remember(memory, x.fade, x.key, out, size);
    batch_recall(memory, x.query, out, size);
}

static void mix_head(void *context, size_t head, unsigned worker) {
    const stretch *s = context;
    const batch *b = &s->batch;
    size_t size = b->hp->delta.head_size, heads = b->hp->delta.value_heads;
    float *memory = s->state + (b->hp->delta.taps - 1) * channels_of(b) + head * size * size;
    (void)worker;
    for (size_t t = s->first; t < s->first + b->tokens; t++)
        batch_delta_step(batch_delta_token(b, head, t), size, memory,
                         b->work->mixed + (t * heads + head) * size);
}

static void normalize_and_gate(const batch *b, size_t t) {
    size_t size = b->hp->delta.head_size, row = size * b->hp->delta.value_heads;
    float *out = b->work->mixed + t * row;
    for (size_t i = 0; i < row; i += size)
        batch_rms_norm(b, batch_vector(b, GGUF_ROLE_DELTA_NORM), out + i, out + i, size);
    quant_active()->swiglu(out, b->work->delta.gates + t * row, row);
}

static void mix_span(const batch *b, const run_span *span, size_t first) {
    stretch s = { *b, first,
                  span->cache ? run_cache_delta_state(span->cache, b->layer) : b->work->delta.state };
    s.batch.tokens = span->tokens;
    if (!span->first_position) memset(s.state, 0, (size_t)gguf_hparams_delta_floats(b->hp) * sizeof(float));
    batch_for_each_token(&s.batch, convolve);
    for (size_t i = 0; i + 1 < b->hp->delta.taps; i++)
        memcpy(convolved_input(&s, i), convolved_input(&s, span->tokens + i), channels_of(b) * sizeof(float));
    gguf_pool_run(b->work->multiplier.pool, b->hp->delta.value_heads, mix_head, &s);
    /* Two recalls take two operations for each element of a memory, and its update three. */
    uint64_t elements = (uint64_t)b->hp->delta.value_heads * b->hp->delta.head_size * b->hp->delta.head_size;
    run_account(b->work, RUN_OP_DELTA_NET, b->layer, 7 * span->tokens * elements, elements * sizeof(float));
}

void batch_delta_net(batch *b) {
    const run_work *work = b->work;
    batch_multiply(b, batch_normalize_for_mixer, work->normed,
                   INTO({ GGUF_ROLE_ATTN_QKV, work->fused }, { GGUF_ROLE_DELTA_GATE, work->delta.gates },
                        { GGUF_ROLE_DELTA_ALPHA, work->delta.alphas },
                        { GGUF_ROLE_DELTA_BETA, work->delta.betas }));
    batch_show(b, (run_sighting){ .input = GGUF_INPUT_MIXER, work->normed });
    for (size_t i = 0, t = 0; i < b->span_count; t += b->spans[i++].tokens) mix_span(b, &b->spans[i], t);
    batch_multiply(b, normalize_and_gate, work->mixed, INTO({ GGUF_ROLE_DELTA_OUTPUT, work->update }));
}
