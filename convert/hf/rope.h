/* A config's rotary position settings, in their old and new spellings. */
#ifndef CONVERT_HF_ROPE_H
#define CONVERT_HF_ROPE_H

#include "convert/hf/config.h"

/* Llama 3 scaling has no keys: it becomes the tensor rope_freqs. */
typedef struct {
    bool needs_divisors;
    double base, factor, low_turns, high_turns, original_context;
} hf_rope;

/* Sets the rope.* keys, after hf_config_import(). Does nothing for an architecture without RoPE. */
bool hf_rope_import(const hf_config *config, gguf_keys *keys, hf_rope *rope, gguf_error *err);
/* What the frequency of each of a head's `pairs` is divided by. */
void hf_rope_divisors(const hf_rope *rope, size_t pairs, float *out);

#endif
