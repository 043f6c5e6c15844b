#include "gpu/registry.h"

void **gpu_registry_at(gpu_registry *r, const char *name, gguf_error *err) {
    uint32_t number = gguf_strmap_find(&r->numbers, gguf_str_of(name));
    if (number != GGUF_STRMAP_NONE) return &r->items[number];
    void **items = gguf_grow(r->items, &r->capacity, r->count + 1, sizeof *items, err);
    if (!items) return NULL;
    r->items = items;
    const char *copy = gguf_arena_copy(&r->names, name, strlen(name), err);
    if (!copy || !gguf_strmap_add(&r->numbers, gguf_str_of(copy), (uint32_t)r->count, NULL, err)) return NULL;
    items[r->count] = NULL;
    return &items[r->count++];
}

void gpu_registry_free(gpu_registry *r) {
    gguf_strmap_free(&r->numbers);
    gguf_arena_free(&r->names);
    free(r->items);
}
