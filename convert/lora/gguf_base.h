/* A GGUF model with an adapter merged in. */
#ifndef CONVERT_LORA_GGUF_BASE_H
#define CONVERT_LORA_GGUF_BASE_H

#include "libgguf/arch/hparams.h"
#include "libgguf/support/env.h"

/* Refuses a model that is not whole, or whose columns calibration has rescaled. */
bool lora_read_base(const gguf_source *base, gguf_hparams *hp, gguf_error *err);

/* The adapter is a PEFT folder, or else a GGUF file. Takes over `base` and `file`, even if it fails. Merged
 * tensors are F32. */
gguf_source *lora_merge_into_gguf(gguf_source *base, const char *folder, gguf_source *file, gguf_env *env,
                                  gguf_error *err);

#endif
