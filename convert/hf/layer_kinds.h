/* The settings in which a config's layers differ: windows, recurrence, missing positions, and sizes. */
#ifndef CONVERT_HF_LAYER_KINDS_H
#define CONVERT_HF_LAYER_KINDS_H

#include "convert/hf/config.h"

/* Sets their keys, after hf_config_import(). Refuses or notes what the architecture cannot express. */
bool hf_layer_kinds_import(const hf_config *config, gguf_keys *keys, const gguf_env *env, gguf_error *err);

/* After that: the sliding window that transformers applies and llama.cpp ignores, or 0 if there is none
 * within the context. `has_window`, unless NULL, gets a flag for each layer. */
bool hf_ignored_window(const hf_config *config, const gguf_keys *keys, uint32_t *window,
                       uint8_t has_window[GGUF_MAX_LAYERS], gguf_error *err);

#endif
