/* The gated delta rule, a head to a task, and its gradient. A memory has a row for each key element. */
#include "quant/compute/cpu/arrays.h"
#include "quant/compute/cpu/queue.h"

typedef struct {
    const quant_delta_rule *rule;
    const quant_delta_inputs *x, *d_x;
    quant_buffer out; /* Or its gradient. */
    quant_buffer state, scratch;
} job;

/* Where one token's operands for one value head are, or their gradients. */
typedef struct {
    float *query, *key, *value, *alpha, *beta;
} operands;

static size_t key_head_of(const quant_delta_rule *rule, size_t head) {
    return rule->is_grouped ? head / (rule->value_heads / rule->key_heads) : head % rule->key_heads;
}

static operands operands_of(const quant_delta_rule *rule, const quant_delta_inputs *x, size_t head,
                            size_t t) {
    size_t size = rule->head_size;
    float *row = cpu_row(&x->qkv, t), *query = row + key_head_of(rule, head) * size;
    return (operands){ .query = query,
                       .key = query + rule->key_heads * size,
                       .value = row + (2 * rule->key_heads + head) * size,
                       .alpha = cpu_row(&x->alpha, t) + head,
                       .beta = cpu_row(&x->beta, t) + head };
}

/* The floor keeps slow subnormals out of the memory. */
static float fade_of(const quant_delta_rule *rule, size_t head, float alpha) {
    float step = softplus(alpha + cpu_row(&rule->step, 0)[head]);
    return expf(at_least(cpu_row(&rule->decay, 0)[head] * step, -40));
}

static quant_rowset rows_of(const float *memory, size_t size) {
    return (quant_rowset){ GGUF_F32, memory, .stride = size * sizeof *memory, .count = size, .size = size };
}

/* out = M^T key */
static void recall(float *out, const float *memory, const float *key, size_t size) {
    quant_rowset rows = rows_of(memory, size);
    quant_active()->add_rows(&rows, key, memset(out, 0, size * sizeof *out));
}

static void step(const job *j, size_t head, size_t t, float *memory, float *out) {
    operands x = operands_of(j->rule, j->x, head, t);
    size_t size = j->rule->head_size;
    float fade = fade_of(j->rule, head, *x.alpha), strength = sigmoid(*x.beta);
    recall(out, memory, x.key, size);
    for (size_t i = 0; i < size; i++) out[i] = strength * (x.value[i] - fade * out[i]);
    cpu_remember(memory, fade, x.key, size, out, size);
    recall(out, memory, x.query, size);
}

static void forward_head(void *context, size_t head, unsigned worker) {
    const job *j = context;
    (void)worker;
    for (size_t t = 0; t < j->out.rows; t++)
        step(j, head, t, cpu_row(&j->state, head), cpu_row(&j->out, t) + head * j->rule->head_size);
}

static void gated_delta_rule(quant_device *d, quant_buffer out, const quant_delta_inputs *x,
                             quant_buffer state, const quant_delta_rule *rule) {
    gguf_pool_run(cpu_flush(d)->pool, rule->value_heads, forward_head,
                  &(job){ .rule = rule, .x = x, .out = out, .state = state });
}

/* Going back needs the memory as it was at each token. Only every SEGMENT-th is kept as a checkpoint, and
 * those between are made again. */
enum { SEGMENT = 32, VECTORS = 4 };

size_t quant_delta_rule_backward_scratch(size_t tokens, size_t head_size) {
    return (gguf_div_up(tokens, SEGMENT) + SEGMENT + 2) * head_size * head_size + VECTORS * head_size;
}

/* One value head, and its thread's scratch. */
typedef struct {
    const job *j;
    size_t head, size, area;
    float *vectors, *d_memory;
    float *memories; /* SEGMENT + 1: before each token of a segment, and after the last. */
    float *checkpoints;
} head_pass;

static void make_checkpoints(const head_pass *h) {
    memset(h->memories, 0, h->area * sizeof(float));
    for (size_t t = 0; t < h->j->out.rows; t++) {
        if (t % SEGMENT == 0)
            memcpy(h->checkpoints + t / SEGMENT * h->area, h->memories, h->area * sizeof(float));
        step(h->j, h->head, t, h->memories, h->vectors);
    }
}

/* out += M x */
static void add_memory_times(const head_pass *h, float *out, const float *memory, const float *x) {
    float *product = h->vectors + (VECTORS - 1) * h->size;
    quant_rowset rows = rows_of(memory, h->size);
    quant_active()->dot_rows(&rows, x, product);
    cpu_add(out, product, h->size, 1);
}

/* `memory` is that before the token, and is followed by that after it. */
static void backward_token(const head_pass *h, size_t t, const float *memory) {
    const quant_delta_rule *rule = h->j->rule;
    operands x = operands_of(rule, h->j->x, h->head, t), d = operands_of(rule, h->j->d_x, h->head, t);
    size_t size = h->size;
    float fade = fade_of(rule, h->head, *x.alpha), strength = sigmoid(*x.beta);
    const float *d_out = cpu_row(&h->j->out, t) + h->head * size;
    float *recalled = h->vectors, *change = recalled + size, *d_change = change + size;

    add_memory_times(h, d.query, memory + h->area, d_out);
    cpu_remember(h->d_memory, 1, x.query, size, d_out, size);
    recall(recalled, memory, x.key, size);
    recall(d_change, h->d_memory, x.key, size);
    for (size_t i = 0; i < size; i++) change[i] = strength * (x.value[i] - fade * recalled[i]);
    add_memory_times(h, d.key, h->d_memory, change);

    float d_fade = cpu_dot(h->d_memory, memory, h->area) - strength * cpu_dot(d_change, recalled, size);
    *d.beta = cpu_dot(d_change, change, size) * (1 - strength);
    *d.alpha = d_fade * fade * cpu_row(&rule->decay, 0)[h->head] *
               sigmoid(*x.alpha + cpu_row(&rule->step, 0)[h->head]);
    float *d_recalled = recalled;
    for (size_t i = 0; i < size; i++) {
        d.value[i] = strength * d_change[i];
        d_recalled[i] = -fade * d.value[i];
    }
    add_memory_times(h, d.key, memory, d_recalled);
    cpu_remember(h->d_memory, fade, x.key, size, d_recalled, size);
}

static void backward_segments(const head_pass *h) {
    size_t tokens = h->j->out.rows, bytes = h->area * sizeof(float);
    memset(h->d_memory, 0, bytes);
    for (size_t segment = gguf_div_up(tokens, SEGMENT); segment-- > 0;) {
        size_t first = segment * SEGMENT, count = GGUF_MIN(SEGMENT, tokens - first);
        float *memory = memcpy(h->memories, h->checkpoints + segment * h->area, bytes);
        for (size_t i = 0; i < count; i++, memory += h->area)
            step(h->j, h->head, first + i, memcpy(memory + h->area, memory, bytes), h->vectors);
        for (size_t i = count; i-- > 0;) backward_token(h, first + i, h->memories + i * h->area);
    }
}

/* With all the value heads that share it. */
static void backward_key_head(void *context, size_t key_head, unsigned worker) {
    const job *j = context;
    size_t size = j->rule->head_size;
    head_pass h = { .j = j, .size = size, .area = size * size, .vectors = cpu_row(&j->scratch, worker) };
    h.d_memory = h.vectors + VECTORS * size;
    h.memories = h.d_memory + h.area;
    h.checkpoints = h.memories + (SEGMENT + 1) * h.area;
    for (h.head = 0; h.head < j->rule->value_heads; h.head++) {
        if (key_head_of(j->rule, h.head) != key_head) continue;
        make_checkpoints(&h);
        backward_segments(&h);
    }
}

static void gated_delta_rule_backward(quant_device *d, const quant_delta_inputs *d_x, quant_buffer d_out,
                                      const quant_delta_inputs *x, const quant_delta_rule *rule,
                                      quant_buffer scratch) {
    d->clear(d, d_x->qkv);
    gguf_pool_run(cpu_flush(d)->pool, rule->key_heads, backward_key_head,
                  &(job){ .rule = rule, .x = x, .d_x = d_x, .out = d_out, .scratch = scratch });
}

void cpu_add_delta_rule(quant_device *table) {
    table->gated_delta_rule = gated_delta_rule;
    table->gated_delta_rule_backward = gated_delta_rule_backward;
}
