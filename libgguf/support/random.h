/* SplitMix64: the same numbers from the same seed, on every system. */
#ifndef LIBGGUF_SUPPORT_RANDOM_H
#define LIBGGUF_SUPPORT_RANDOM_H

#include <stdint.h>

static inline uint64_t gguf_random(uint64_t *state) {
    uint64_t z = *state += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}

/* 1 or -1, for each `index` from 0 in turn. */
static inline float gguf_random_sign(uint64_t index, uint64_t *state, uint64_t *bits) {
    *bits = index % 64 ? *bits >> 1 : gguf_random(state);
    return (float)(*bits & 1) * 2 - 1;
}

/* Uniform, from 0 to just below 1. */
static inline double gguf_random_unit(uint64_t *state) {
    return (double)(gguf_random(state) >> 11) * 0x1p-53;
}

#endif
