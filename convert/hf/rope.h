/* A config's rotary position settings, in their old and new spellings. */
#ifndef CONVERT_HF_ROPE_H
#define CONVERT_HF_ROPE_H

#include "convert/hf/config.h"

/* Some kinds of scaling have no keys, but tensors: a divisor for the frequency of each pair.
 * Start from { 0 }. */
typedef struct {
    float *divisors[GGUF_ROLE_COUNT]; /* NULL for most roles. */
    gguf_arena memory;
} hf_rope;

/* Sets the rope.* keys, after hf_layer_kinds_import(). Does nothing for an architecture without RoPE. */
bool hf_rope_import(const hf_config *config, gguf_keys *keys, hf_rope *rope, const gguf_env *env,
                    gguf_error *err);

#endif
