/* Adapters from mlx-lm. They have a scale in place of alpha, and both factors are transposed: NAME.lora_a is
 * (inputs, rank), and NAME.lora_b (rank, outputs). DoRA's magnitudes are NAME.m. */
#ifndef CONVERT_LORA_MLX_H
#define CONVERT_LORA_MLX_H

#include "convert/lora/adapter.h"

bool lora_is_mlx(const cJSON *config);
/* Replaces the adapter's config by PEFT's for the same, and opens its store, with the factors in PEFT's
 * shapes. */
bool lora_open_mlx(lora_adapter *adapter, const gguf_arch *arch, gguf_env *env, gguf_error *err);

#endif
