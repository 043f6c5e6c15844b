/* The memory that llama.cpp takes beside a model's weights, for one sequence and its default batch. */
#ifndef LIBGGUF_ARCH_FOOTPRINT_H
#define LIBGGUF_ARCH_FOOTPRINT_H

#include "libgguf/source.h"

typedef struct {
    uint64_t context; /* In tokens; at most UINT32_MAX. */
    gguf_dtype key_type, value_type;
} gguf_cache_settings;

typedef struct {
    uint64_t kv_cache, recurrent_state;
    uint64_t buffers; /* Only roughly. */
} gguf_footprint;

/* Works from the keys and the tensors' names, for any architecture. */
bool gguf_footprint_of(const gguf_source *source, const gguf_cache_settings *settings, gguf_footprint *out,
                       gguf_error *err);

#endif
