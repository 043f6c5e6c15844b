/* Rounding with error feedback, as in GPTQ: the columns still to come compensate for each column's rounding
 * error, as far as their inputs are correlated. quant/kernels/feedback_factor.h has the arithmetic. */
#ifndef QUANT_ENCODE_FEEDBACK_H
#define QUANT_ENCODE_FEEDBACK_H

#include "libgguf/support/pool.h"
#include "quant/compute/ops.h"
#include "quant/kernels/feedback_factor.h"

typedef struct {
    float *h;            /* The Hessian's upper triangle. */
    const float *spread; /* The typical size of each column's weights. */
    float damping;       /* Above 0: this fraction of each diagonal element is added to it, */
    float floor;         /* and this fraction of their mean. */
    size_t unit_sizes;   /* quant_feedback_unit_sizes() of the formats that will be used, ORed. */
    float *spare;        /* Room of the same size for the factor. If it is NULL, the factor overwrites `h`. */
} quant_statistics;

/* A unit is a run of columns that a format must round together: a block, a group or an octet. Their sizes are
 * powers of two, ORed. */
static inline size_t quant_feedback_unit_sizes(const quant_format *format) {
    return format->block | QUANT_MAX_GROUP | format->group | (format->codebook ? QUANT_OCTET : 0);
}

/* Release with quant_feedback_free(), also after a failure. The device does the factorization. */
bool quant_feedback_init(quant_feedback *fb, size_t columns, const quant_statistics *statistics,
                         gguf_pool *pool, quant_device *device, gguf_error *err);
void quant_feedback_free(quant_feedback *fb);
/* Adapts to weights whose columns are multiplied by `scales`, and whose inputs are divided by them. */
void quant_feedback_rescale(quant_feedback *fb, const float *scales, gguf_pool *pool);

#endif
