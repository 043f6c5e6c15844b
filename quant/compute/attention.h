/* Attention, a block of keys at a time with a running softmax, so that its memory does not grow with the
 * context. No result depends on the number of threads, or on which other queries are in the same call. */
#ifndef QUANT_COMPUTE_ATTENTION_H
#define QUANT_COMPUTE_ATTENTION_H

#include "libgguf/dtype.h"
#include "libgguf/support/pool.h"

typedef struct {
    size_t heads, kv_heads, head_size; /* Neighbouring heads share one of the kv_heads. */
    float scale;                       /* Of the product of a query and a key. Above 0. */
    float cap;                         /* If not 0, a score s becomes cap * tanh(s / cap). */
    size_t window;                     /* If not 0, a query sees this many keys, up to its own. */
    bool sees_ahead;                   /* Whether it also sees all later keys, as in an encoder. */
    const float *sinks;                /* NULL, or for each head one more score, which has no value. */
} quant_attention;

enum { QUANT_PAGE = 64 };

/* The keys of a sequence, or its values: in pages, or else in `rows`. */
typedef struct {
    gguf_dtype dtype;   /* F32, or in pages also F16 or Q8_0. */
    char *const *pages; /* Each has QUANT_PAGE positions of the first KV head, then those of the next. */
    const float *rows;  /* For each position from 0, a row of all KV heads. */
} quant_history;

/* Stores a row of all KV heads for each of `tokens`, in pages that exist. */
void quant_history_store(const quant_history *history, const quant_attention *shape, size_t first_position,
                         size_t tokens, const float *rows);

typedef struct {
    const float *values; /* A row of all heads for each token. */
    size_t first_position, tokens;
    bool alone; /* As in quant_inputs: faster for a few tokens, and equal only to within rounding. */
} quant_queries;

/* `out` is laid out as the queries are. Only the pages that some query sees are read. */
void quant_attend(gguf_pool *pool, const quant_attention *shape, const quant_queries *queries,
                  const quant_history *keys, const quant_history *values, float *out);

#endif
