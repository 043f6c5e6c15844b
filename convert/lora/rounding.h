/* What a tensor's type keeps of an adapter's change.
 *
 * A base's weights lie exactly on the grid of their type. A change of less than half a step is therefore not
 * blurred by rounding to that type, but undone. Both functions open the base again, compare sampled rows, and
 * do nothing if `options`, with which `merged` was opened, has no adapters. */
#ifndef CONVERT_LORA_ROUNDING_H
#define CONVERT_LORA_ROUNDING_H

#include "convert/model.h"
#include "libgguf/writer.h"

/* Gives each merged matrix the first type that holds its change: BF16 if the base has that, F16, or F32. */
bool lora_choose_types(gguf_plan *plan, const gguf_source *merged, const model_options *options,
                       const gguf_env *env, gguf_error *err);

/* It is inexact if the planned types undo much of the change. */
bool lora_check_types(const gguf_plan *plan, const gguf_source *merged, const model_options *options,
                      const gguf_env *env, gguf_error *err);

#endif
