/* Attention, a block of keys at a time with a running softmax, so that its memory does not grow with the
 * context. No result depends on the number of threads. */
#ifndef QUANT_ATTENTION_H
#define QUANT_ATTENTION_H

#include "libgguf/support/pool.h"

typedef struct {
    size_t heads, kv_heads, head_size; /* Neighbouring heads share one of the kv_heads. */
    float scale;                       /* Of the product of a query and a key. Above 0. */
    float cap;                         /* If not 0, a score s becomes cap * tanh(s / cap). */
    size_t window;                     /* If not 0, a query sees this many keys, up to its own. */
    bool sees_ahead;                   /* Whether it also sees all later keys, as in an encoder. */
    const float *sinks;                /* NULL, or for each head one more score, which has no value. */
} quant_attention;

/* `queries` and `out` have a row of all heads for each of `tokens`. `keys` and `values` have a row of all
 * kv_heads for each position, from 0 to that of the last token. */
void quant_attend(gguf_pool *pool, const quant_attention *shape, const float *queries, size_t first_position,
                  size_t tokens, const float *keys, const float *values, float *out);

#endif
