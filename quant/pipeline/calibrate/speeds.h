/* How fast this machine runs the kernels that a job spends its time in. */
#ifndef QUANT_PIPELINE_CALIBRATE_SPEEDS_H
#define QUANT_PIPELINE_CALIBRATE_SPEEDS_H

#include "libgguf/support/env.h"
#include "quant/pipeline/calibrate/effort.h"
#include "quant/pipeline/plan/forecast.h"

/* In seconds of one core. */
typedef struct {
    double product, gram, feedback;    /* For a multiply-add of calibration, */
    double reference, quantized;       /* and of a score: with the source's weights, and an output's. */
    double factoring;                  /* For an element of a Hessian, beside the products. */
    double rounding[GGUF_DTYPE_COUNT]; /* For a value, beside the products, */
    double encoding[GGUF_DTYPE_COUNT]; /* and without feedback. */
    double cores;                      /* What the job's threads are worth. */
} speeds;

typedef struct {
    type_set types;
    bool runs_model;
    gguf_dtype source; /* If so, the type of its matrices, */
    const effort *effort;
} speeds_request;

/* Times the kernels on small arrays, in about a tenth of a second. It goes by CPU time, so other processes do
 * not count. A figure that it cannot measure, or was not asked for, stays as it is. */
void speeds_measure(speeds *s, const speeds_request *request, const gguf_env *env);

#endif
