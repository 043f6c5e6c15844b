/* Multi-head attention with grouped keys and values. */
#ifndef RUN_MODEL_BLOCKS_ATTENTION_ATTENTION_H
#define RUN_MODEL_BLOCKS_ATTENTION_ATTENTION_H

#include "run/model/blocks/block.h"

extern const run_block attention_block;

typedef struct {
    quant_heads raw;           /* As the matrices give them: in the place of `heads`, */
    quant_buffer qkv;          /* or side by side here, if they are fused or normed. */
    quant_buffer q_and_gate;   /* If the output is gated: what attn_q gives, */
    quant_buffer gate;         /* and the half of it that is not the queries. */
    quant_buffer keys, values; /* Normed and rotated, for every position of a sequence that has no cache. */
    quant_heads heads;         /* The same for the batch's tokens, with their queries. */
    quant_buffer mixed, gated; /* One buffer if there is no gate. */
    quant_buffer update;
} attention_buffers;

attention_buffers attention_carve(batch *b);
quant_attention attention_shape(const batch *b);
quant_heads attention_split(const batch *b, quant_buffer qkv);

/* A layer may borrow an earlier one's keys and values. Without a cache, the tokens carry them there. */
static inline bool attention_borrows(const batch *b) { return b->shape->cache_layer != b->layer; }
quant_heads attention_lent(const batch *b, quant_buffer carried);

/* Otherwise the keys serve as values. */
static inline bool attention_has_values(const batch *b) {
    return batch_has(b, GGUF_ROLE_ATTN_V) || batch_has(b, GGUF_ROLE_ATTN_QKV);
}

static inline quant_norm attention_value_norm(const batch *b) {
    return (quant_norm){ .size = b->shape->head_size, .epsilon = b->hp->norm_epsilon };
}

void attention_reserve_backward(const batch *b, gradients *g);
void attention_backward(batch *b, gradients *g);

#endif
