/* An adapter that is a GGUF file. Its layout is described in gguf_adapter.c. */
#ifndef CONVERT_LORA_GGUF_FACTORS_H
#define CONVERT_LORA_GGUF_FACTORS_H

#include "libgguf/source.h"

/* Whether it is a plain LoRA, and all of its tensors are pairs of factors that fit `base`. The rest is for
 * one that is. */
bool lora_factors_check(const gguf_source *adapter, const gguf_source *base, gguf_error *err);
bool lora_factors_change(const gguf_source *adapter, const gguf_tensor *tensor);
/* Rows of a tensor of the base that it changes, with the product added. Thread-safe. */
bool lora_factors_merge(const gguf_source *adapter, const gguf_source *base, const gguf_tensor *tensor,
                        uint64_t first_row, size_t rows, float *out, gguf_error *err);

#endif
