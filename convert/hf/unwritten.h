/* Settings that llama.cpp's architecture has no keys for, though the forward pass can follow them. */
#ifndef CONVERT_HF_UNWRITTEN_H
#define CONVERT_HF_UNWRITTEN_H

#include "convert/hf/config.h"

/* Fills source->unwritten, after hf_rope_import(). The keys then declare no more than llama.cpp gets right,
 * or the checkpoint is refused as inexact. */
bool hf_unwritten_import(const hf_config *config, gguf_source *source, const gguf_env *env, gguf_error *err);

#endif
