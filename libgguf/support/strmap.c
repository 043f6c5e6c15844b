/* Open addressing with linear probing, in a table that is at most two thirds full. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libgguf/support/memory.h"
#include "libgguf/support/str.h"

struct gguf_strmap_slot {
    gguf_str name;
    uint32_t hash;
    uint32_t number_plus_one; /* 0 in an empty slot. */
};

static uint32_t hash_of(gguf_str name) { return (uint32_t)XXH3_64bits(name.data, name.size); }

/* The slot that holds `name`, or the empty one where it belongs. */
static struct gguf_strmap_slot *probe(const gguf_strmap *map, gguf_str name, uint32_t hash) {
    for (size_t i = hash;; i++) {
        struct gguf_strmap_slot *slot = &map->slots[i & (map->capacity - 1)];
        if (!slot->number_plus_one || (slot->hash == hash && gguf_str_equal(slot->name, name))) return slot;
    }
}

static bool double_capacity(gguf_strmap *map, gguf_error *err) {
    gguf_strmap larger = { .count = map->count, .capacity = map->capacity ? 2 * map->capacity : 64 };
    larger.slots = gguf_alloc(larger.capacity, sizeof *larger.slots, err);
    if (!larger.slots) return false;
    for (size_t i = 0; i < map->capacity; i++) {
        const struct gguf_strmap_slot *slot = &map->slots[i];
        if (slot->number_plus_one) *probe(&larger, slot->name, slot->hash) = *slot;
    }
    free(map->slots);
    *map = larger;
    return true;
}

bool gguf_strmap_add(gguf_strmap *map, gguf_str name, uint32_t number, uint32_t *earlier, gguf_error *err) {
    if (map->count * 3 >= map->capacity * 2 && !double_capacity(map, err)) return false;
    uint32_t hash = hash_of(name);
    struct gguf_strmap_slot *slot = probe(map, name, hash);
    if (earlier) *earlier = slot->number_plus_one - 1;
    if (!slot->number_plus_one) {
        *slot = (struct gguf_strmap_slot){ name, hash, number + 1 };
        map->count++;
    }
    return true;
}

void gguf_strmap_renumber(gguf_strmap *map, gguf_str name, uint32_t number) {
    probe(map, name, hash_of(name))->number_plus_one = number + 1;
}

uint32_t gguf_strmap_find(const gguf_strmap *map, gguf_str name) {
    return map->count ? probe(map, name, hash_of(name))->number_plus_one - 1 : GGUF_STRMAP_NONE;
}

void gguf_strmap_free(gguf_strmap *map) {
    free(map->slots);
    *map = (gguf_strmap){ 0 };
}

uint64_t gguf_strmap_peak_bytes(size_t count) {
    uint64_t capacity = 64;
    while ((uint64_t)count * 3 >= capacity * 2) capacity *= 2;
    return (capacity + capacity / 2) * sizeof(struct gguf_strmap_slot);
}
