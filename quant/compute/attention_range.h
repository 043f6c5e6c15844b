/* The keys that a query sees. */
#ifndef QUANT_COMPUTE_ATTENTION_RANGE_H
#define QUANT_COMPUTE_ATTENTION_RANGE_H

#include "quant/compute/ops.h"

static inline size_t quant_first_seen(const quant_attention *s, size_t position) {
    size_t behind = s->sees_ahead ? s->window / 2 : s->window - 1;
    return s->window && position > behind ? position - behind : 0;
}

/* One past the last, in a sequence of `length`. */
static inline size_t quant_end_seen(const quant_attention *s, size_t position, size_t length) {
    size_t end = position + 1 + (s->sees_ahead ? s->window / 2 : 0);
    return s->sees_ahead && (!s->window || end > length) ? length : end;
}

/* The same for one of `queries`, with which the sequence ends. */
static inline size_t quant_end_seen_by(const quant_attention *s, const quant_queries *queries,
                                       size_t position) {
    size_t length = queries->first_position + queries->rows.rows;
    return queries->are_mutual ? length : quant_end_seen(s, position, length);
}

#endif
