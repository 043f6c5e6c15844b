#include "libgguf/support/str.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "libgguf/support/memory.h"

bool gguf_next_line(gguf_str *text, gguf_str *line) {
    if (!text->size) return false;
    const char *newline = memchr(text->data, '\n', text->size);
    *line = (gguf_str){ text->data, newline ? (size_t)(newline - text->data) : text->size };
    size_t taken = line->size + (newline != NULL);
    *text = (gguf_str){ text->data + taken, text->size - taken };
    if (newline && line->size && newline[-1] == '\r') line->size--;
    return true;
}

size_t gguf_utf8_decode(const char *text, size_t size, uint32_t *code_point) {
    static const uint32_t smallest[] = { 0, 0, 0x80, 0x800, 0x10000 }; /* By length: less is overlong. */
    const uint8_t *bytes = (const uint8_t *)text;
    if (!size) return 0;
    uint32_t code = bytes[0];
    size_t length = code < 0x80   ? 1
                    : code < 0xC0 ? 0
                    : code < 0xE0 ? 2
                    : code < 0xF0 ? 3
                    : code < 0xF8 ? 4
                                  : 0;
    if (!length || length > size) return 0;
    if (length > 1) code &= 0x7Fu >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80) return 0;
        code = code << 6 | (bytes[i] & 0x3Fu);
    }
    if (code < smallest[length] || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) return 0;
    *code_point = code;
    return length;
}

size_t gguf_utf8_encode(uint32_t code_point, char out[4]) {
    static const uint8_t lead[] = { 0, 0, 0xC0, 0xE0, 0xF0 };
    size_t length = code_point < 0x80 ? 1 : code_point < 0x800 ? 2 : code_point < 0x10000 ? 3 : 4;
    for (size_t i = length - 1; i > 0; i--, code_point >>= 6) out[i] = (char)(0x80 | (code_point & 0x3F));
    out[0] = (char)(lead[length] | code_point);
    return length;
}

size_t gguf_utf8_valid_prefix(const char *text, size_t size) {
    size_t at = 0;
    uint32_t code;
    for (size_t length; (length = gguf_utf8_decode(text + at, size - at, &code));) at += length;
    return at;
}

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
