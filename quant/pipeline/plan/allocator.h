/* Choosing each tensor's type for the least predicted KLD under a ceiling on the file's size. */
#ifndef QUANT_PIPELINE_PLAN_ALLOCATOR_H
#define QUANT_PIPELINE_PLAN_ALLOCATOR_H

#include "libgguf/header.h"
#include "quant/pipeline/plan/forecast.h"
#include "quant/pipeline/plan/recipe.h"

/* The tensor's bytes in the file if it had that type, with padding. */
static inline uint64_t bytes_as(const gguf_tensor *tensor, gguf_dtype type) {
    return gguf_round_up(gguf_dtype_bytes(type, gguf_tensor_values(tensor)), GGUF_USUAL_ALIGNMENT);
}

gguf_dtype smallest_of(type_set choices, const gguf_tensor *tensor);

/* Sets the open types, by the forecasts. The smallest choices must fit the ceiling. */
bool allocate_types(uint64_t ceiling, quant_plan *plan, const forecast *forecasts, const gguf_env *env,
                    gguf_error *err);
/* Another version or CPU may have chosen otherwise for the same job. If `types`, one for each tensor, are
 * such a choice, they replace those that were allocated. If they just miss the ceiling, because the header
 * has grown, only the first `layers_done` keep them, and `*is_changed` is set. `types` is overwritten. */
bool allocate_as_before(uint64_t ceiling, quant_plan *plan, forecast *forecasts, uint32_t *types,
                        size_t layers_done, bool *is_changed, gguf_error *err);

#endif
