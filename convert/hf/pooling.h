/* What makes a checkpoint an embedder: an encoder's keys, and the modules of sentence-transformers. */
#ifndef CONVERT_HF_POOLING_H
#define CONVERT_HF_POOLING_H

#include "convert/hf/config.h"

bool hf_pooling_import(const hf_config *config, const char *folder, gguf_keys *keys, gguf_env *env,
                       gguf_error *err);

#endif
