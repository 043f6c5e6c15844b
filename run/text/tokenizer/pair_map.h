/* A hash table of fixed size, from two numbers to a third. */
#ifndef RUN_TEXT_TOKENIZER_PAIR_MAP_H
#define RUN_TEXT_TOKENIZER_PAIR_MAP_H

#include "libgguf/support/memory.h"

typedef struct {
    uint32_t left, right;
    uint32_t value; /* 0 in an empty slot. */
} pair_slot;

/* Release `slots` with free(). */
typedef struct {
    pair_slot *slots;
    size_t mask;
} pair_map;

/* Makes room for `count` pairs. The table stays half empty, because most look-ups miss. */
static inline bool pair_map_init(pair_map *map, size_t count, gguf_error *err) {
    size_t capacity = 2;
    while (capacity / 2 < count) capacity *= 2;
    *map = (pair_map){ gguf_alloc(capacity, sizeof(pair_slot), err), capacity - 1 };
    return map->slots != NULL;
}

/* The slot that holds the pair, or the empty one where it belongs. */
static inline pair_slot *pair_map_slot(const pair_map *map, uint32_t left, uint32_t right) {
    uint64_t hash = (left * UINT64_C(0xC2B2AE3D27D4EB4F) ^ right) * UINT64_C(0x9E3779B97F4A7C15);
    for (size_t i = (size_t)(hash >> 32);; i++) {
        pair_slot *slot = &map->slots[i & map->mask];
        if (!slot->value || (slot->left == left && slot->right == right)) return slot;
    }
}

static inline uint32_t pair_map_get(const pair_map *map, uint32_t left, uint32_t right) {
    return pair_map_slot(map, left, right)->value;
}

static inline void pair_map_set(pair_map *map, uint32_t left, uint32_t right, uint32_t value) {
    *pair_map_slot(map, left, right) = (pair_slot){ left, right, value };
}

#endif
