/* What a tensor would cost in KLD in each type that it may have. */
#ifndef QUANT_PIPELINE_PLAN_FORECAST_H
#define QUANT_PIPELINE_PLAN_FORECAST_H

#include "libgguf/dtype.h"

typedef uint64_t type_set; /* Bit n is the type with id n. */

static inline type_set type_bit(gguf_dtype type) { return (type_set)1 << type; }

typedef struct {
    type_set types; /* Those to predict for; the rows must fit each. */
    double kld[GGUF_DTYPE_COUNT];
} forecast;

#endif
