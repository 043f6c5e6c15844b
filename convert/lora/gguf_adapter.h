/* An adapter as a source of its own, for a file that llama.cpp applies as it runs. */
#ifndef CONVERT_LORA_GGUF_ADAPTER_H
#define CONVERT_LORA_GGUF_ADAPTER_H

#include "libgguf/source.h"
#include "libgguf/support/env.h"

/* Its tensors are NAME.lora_a and NAME.lora_b, in F32. Refuses what llama.cpp cannot apply to `base`, which
 * is not needed afterwards. */
gguf_source *lora_source_open(const gguf_source *base, const char *folder, const char *name, gguf_env *env,
                              gguf_error *err);

#endif
