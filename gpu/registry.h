/* Pointers by name, in the order of their coming. Start from { 0 }. */
#ifndef GPU_REGISTRY_H
#define GPU_REGISTRY_H

#include "libgguf/support/memory.h"
#include "libgguf/support/str.h"

typedef struct {
    gguf_strmap numbers;
    gguf_arena names;
    void **items;
    size_t count, capacity;
} gpu_registry;

/* The place of that name's pointer, which starts as NULL. It may move when another name is added. */
void **gpu_registry_at(gpu_registry *registry, const char *name, gguf_error *err);
void gpu_registry_free(gpu_registry *registry);

#endif
