/* Attention over rows and over pages, and its gradient. */
#include <math.h>

#include "gpu/trials/lists.h"

typedef struct {
    quant_attention shape;
    size_t first_position, tokens;
    gguf_dtype key_type, value_type; /* Of pages. */
    bool has_sinks, are_mutual, has_only_keys;
} attention_case;

static const attention_case cases[] = {
    { { 4, 2, 32, .cap = 3, .window = 5 }, 61, 7, GGUF_Q8_0, GGUF_F16, .has_sinks = true },
    { { 6, 2, 40 }, 0, 131, GGUF_F16, GGUF_F32 },
    { { 3, 3, 7, .sees_ahead = true }, 0, 70, GGUF_F32, GGUF_F16 },
    { { 2, 1, 5, .window = 41, .sees_ahead = true }, 0, 530, GGUF_F32, GGUF_F32 },
    { { 2, 2, 6, .cap = 2, .window = 100 }, 200, 521, GGUF_F16, GGUF_F16, .has_sinks = true },
    { { 4, 2, 64, .window = 9 }, 30, 20, GGUF_F16, GGUF_Q8_0, .are_mutual = true },
    { { 5, 1, 576 }, 70, 3, GGUF_Q8_0, .has_only_keys = true },
    /* Several tiles of keys. With the window, some queries see nothing of the first tile or of the last. */
    { { 4, 2, 32 }, 4200, 1, GGUF_Q8_0, GGUF_F16, .has_sinks = true },
    { { 2, 1, 9, .window = 2040 }, 2100, 30, GGUF_F16, GGUF_F32 },
};

enum { VARIANTS = GGUF_COUNT_OF(cases) - 1 };

static quant_attention shape_of(trial *t) {
    quant_attention shape = cases[t->variant].shape;
    shape.scale = 1.5f / sqrtf((float)shape.head_size);
    if (cases[t->variant].has_sinks) shape.sinks = trial_rows(t, 1, shape.heads, 2);
    return shape;
}

static quant_history history_in_rows(trial *t) {
    const attention_case *c = &cases[t->variant];
    size_t columns = c->shape.kv_heads * c->shape.head_size;
    return (quant_history){ GGUF_F32, .rows = trial_rows(t, c->first_position + c->tokens, columns, 1) };
}

/* It is stored in two calls, as a prompt and then the queries' own tokens are. */
static quant_history history_in_pages(trial *t, gguf_dtype dtype) {
    const attention_case *c = &cases[t->variant];
    quant_buffer x = history_in_rows(t).rows;
    size_t count = gguf_div_up(x.rows, QUANT_PAGE), bytes = QUANT_PAGE * gguf_dtype_bytes(dtype, x.columns);
    quant_memory **pages = trial_alloc(t, count, sizeof(quant_memory *));
    for (size_t i = 0; i < count; i++) pages[i] = trial_attach(t, trial_alloc(t, bytes, 1), bytes);
    quant_history history = { dtype, pages };
    size_t first = c->first_position, size = c->shape.head_size;
    t->device->store(t->device, &history, 0, quant_buffer_rows(x, 0, first), size);
    t->device->store(t->device, &history, first, quant_buffer_rows(x, first, c->tokens), size);
    return history;
}

static void attend(trial *t, const quant_history *keys, const quant_history *values) {
    const attention_case *c = &cases[t->variant];
    quant_attention shape = shape_of(t);
    size_t columns = shape.heads * shape.head_size;
    quant_queries queries = { trial_packed(t, c->tokens, columns, 1), c->first_position, c->tokens == 1,
                              c->are_mutual };
    t->device->attend(t->device, trial_packed(t, c->tokens, columns, 1), &queries, keys,
                      c->has_only_keys ? keys : values, &shape);
}

static void attend_rows(trial *t) {
    quant_history keys = history_in_rows(t), values = history_in_rows(t);
    attend(t, &keys, &values);
}

static void attend_pages(trial *t) {
    quant_history keys = history_in_pages(t, cases[t->variant].key_type);
    quant_history values = history_in_pages(t, cases[t->variant].value_type);
    attend(t, &keys, &values);
}

static quant_heads random_heads(trial *t, size_t tokens, const quant_attention *shape) {
    quant_heads x;
    x.q = trial_rows(t, tokens, shape->heads * shape->head_size, 1);
    x.k = trial_rows(t, tokens, shape->kv_heads * shape->head_size, 1);
    x.v = trial_rows(t, tokens, x.k.columns, 1);
    return x;
}

static void attend_backward(trial *t) {
    quant_attention shape = shape_of(t);
    size_t tokens = cases[t->variant].tokens;
    quant_heads x = random_heads(t, tokens, &shape), d_x = random_heads(t, tokens, &shape);
    quant_buffer d_out = trial_rows(t, tokens, x.q.columns, 1);
    t->device->attend_backward(t->device, &d_x, d_out, &x, &shape,
                               trial_scratch(t, quant_attend_backward_scratch(tokens)));
}

const gpu_trial gpu_attention_trials[] = {
    { "attend", attend_rows, 1e-4f, VARIANTS },
    { "attend_pages", attend_pages, 1e-4f, VARIANTS },
    { "attend_backward", attend_backward, 1e-4f, VARIANTS },
    { 0 },
};
