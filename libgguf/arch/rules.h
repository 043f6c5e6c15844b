/* What llama.cpp makes of a layer from the keys and the layer's position. Unlike the tables in arch/, this
 * also covers architectures that ggufkit cannot run. */
#ifndef LIBGGUF_ARCH_RULES_H
#define LIBGGUF_ARCH_RULES_H

#include "libgguf/keys.h"

/* One layer in every `period` differs from the others, and no array of the keys says which. */
typedef struct {
    const char *difference; /* "attends to the whole context" */
    uint32_t period, phase;
} gguf_rhythm;

enum { GGUF_MAX_RHYTHMS = 8 };

/* Returns how many the model has. */
size_t gguf_layer_rhythms(const gguf_keys *keys, gguf_rhythm out[GGUF_MAX_RHYTHMS]);

static inline bool gguf_rhythm_marks(const gguf_rhythm *rhythm, uint32_t layer) {
    return layer % rhythm->period == rhythm->phase;
}

/* The tokens that a layer looks back on, or 0 for all. */
uint32_t gguf_layer_window(const gguf_keys *keys, uint32_t layer);

/* The architecture's key `suffix`, whether it holds one number or one for each layer. `fallback` if it is
 * absent, negative or beyond 32 bits. */
uint32_t gguf_layer_setting(const gguf_keys *keys, const char *suffix, uint32_t layer, uint32_t fallback);

#endif
