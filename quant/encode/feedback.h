/* Rounding with error feedback, as in GPTQ: the columns still to come compensate for each column's rounding
 * error, as far as their inputs are correlated. quant/kernels/feedback_factor.h has the arithmetic. */
#ifndef QUANT_ENCODE_FEEDBACK_H
#define QUANT_ENCODE_FEEDBACK_H

#include "quant/compute/ops.h"
#include "quant/kernels/feedback_factor.h"

typedef struct {
    quant_buffer h;        /* The Hessian's upper triangle, */
    const float *diagonal; /* and what quant_read_diagonal() gives of it. */
    const float *spread;   /* The typical size of each column's weights. */
    float damping;         /* Above 0: this fraction of each diagonal element is added to it, */
    float floor;           /* and this fraction of their mean. */
    size_t unit_sizes;     /* quant_feedback_unit_sizes() of the formats that will be used, ORed. */
    quant_memory *spare; /* Room of the same size for the factor. If it is NULL, the factor overwrites `h`. */
} quant_statistics;

/* The matrix stays on its device, so `host.feed` is NULL unless that shares the host's memory. */
typedef struct {
    quant_feedback host;
    quant_buffer feed;
    double trace; /* Of the statistics, before damping and rescaling. */
} quant_factor;

/* A unit is a run of columns that a format must round together: a block, a group or an octet. Their sizes are
 * powers of two, ORed. */
static inline size_t quant_feedback_unit_sizes(const quant_format *format) {
    return format->block | QUANT_MAX_GROUP | format->group | (format->codebook ? QUANT_OCTET : 0);
}

bool quant_read_diagonal(quant_device *d, float *diagonal, quant_buffer square, gguf_error *err);

/* Release with quant_factor_free(), also after a failure. */
bool quant_factor_init(quant_factor *factor, const quant_statistics *statistics, quant_device *d,
                       gguf_error *err);
void quant_factor_free(quant_factor *factor);
/* Replaces x by x H^-1, for the damped statistics H. It waits. */
bool quant_factor_solve(const quant_factor *factor, quant_buffer x, quant_device *d, gguf_error *err);
/* Adapts to weights whose columns are multiplied by `scales`, and whose inputs are divided by them. */
bool quant_factor_rescale(quant_factor *factor, const float *scales, quant_device *d, gguf_error *err);

#endif
