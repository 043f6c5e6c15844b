#include "inspect/footprint.h"

uint64_t inspect_index_bytes(const gguf_keys *keys) {
    size_t longest = 0;
    for (const gguf_key *key = keys->items; key && key < keys->items + keys->count; key++)
        if (key->value.kind == GGUF_KIND_STRING) longest = GGUF_MAX(longest, key->value.count);
    return gguf_strmap_peak_bytes(longest);
}

uint64_t inspect_value_bytes(const gguf_value *value) {
    uint64_t bytes = (uint64_t)value->count * gguf_kind_size(value->kind);
    for (size_t i = 0; value->kind == GGUF_KIND_STRING && i < value->count; i++)
        bytes += gguf_round_up(((const gguf_str *)value->items)[i].size + 1, 8);
    for (size_t i = 0; value->kind == GGUF_KIND_ARRAY && i < value->count; i++)
        bytes += inspect_value_bytes((const gguf_value *)value->items + i);
    return bytes;
}

/* A header is copied as it grows, and an edit in place compares it with the old one. */
uint64_t inspect_writing_bytes(const gguf_keys *keys) {
    uint64_t header = 0;
    for (size_t i = 0; i < keys->count; i++) header += inspect_value_bytes(&keys->items[i].value);
    return GGUF_MAX(2 * header, inspect_index_bytes(keys));
}

/* A small need fits in the slack, and refusing it would hide that of the buffers. */
bool inspect_has_room(const gguf_env *env, uint64_t bytes, gguf_error *err) {
    const uint64_t buffers = 10 * GGUF_MIB; /* The least with which any pass over the tensors works. */
    return bytes <= 2 * GGUF_MIB || gguf_env_has_room(env, GGUF_MAX(bytes, buffers), err);
}
