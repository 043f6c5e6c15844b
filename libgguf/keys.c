#include "libgguf/keys.h"

static const struct {
    const char *name;
    size_t size;
} kinds[GGUF_KIND_COUNT] = {
    [GGUF_KIND_U8] = { "u8", 1 },
    [GGUF_KIND_I8] = { "i8", 1 },
    [GGUF_KIND_U16] = { "u16", 2 },
    [GGUF_KIND_I16] = { "i16", 2 },
    [GGUF_KIND_U32] = { "u32", 4 },
    [GGUF_KIND_I32] = { "i32", 4 },
    [GGUF_KIND_U64] = { "u64", 8 },
    [GGUF_KIND_I64] = { "i64", 8 },
    [GGUF_KIND_F32] = { "f32", 4 },
    [GGUF_KIND_F64] = { "f64", 8 },
    [GGUF_KIND_BOOL] = { "bool", 1 },
    [GGUF_KIND_STRING] = { "str", sizeof(gguf_str) },
    [GGUF_KIND_ARRAY] = { "array", sizeof(gguf_value) },
};

const char *gguf_kind_name(gguf_kind kind) { return kinds[kind].name; }

size_t gguf_kind_size(gguf_kind kind) { return kinds[kind].size; }

bool gguf_value_int(const gguf_value *value, size_t index, int64_t *out) {
    const void *items = value->items;
    if (index >= value->count) return false;
    switch (value->kind) {
    case GGUF_KIND_U8: *out = ((const uint8_t *)items)[index]; return true;
    case GGUF_KIND_I8: *out = (int64_t)((const int8_t *)items)[index]; return true;
    case GGUF_KIND_U16: *out = ((const uint16_t *)items)[index]; return true;
    case GGUF_KIND_I16: *out = ((const int16_t *)items)[index]; return true;
    case GGUF_KIND_U32: *out = ((const uint32_t *)items)[index]; return true;
    case GGUF_KIND_I32: *out = ((const int32_t *)items)[index]; return true;
    case GGUF_KIND_U64:
    case GGUF_KIND_I64:
        *out = ((const int64_t *)items)[index];
        return value->kind == GGUF_KIND_I64 || *out >= 0;
    default: return false;
    }
}

bool gguf_value_real(const gguf_value *value, size_t index, double *out) {
    int64_t integer;
    if (index >= value->count) return false;
    if (value->kind == GGUF_KIND_F32)
        *out = ((const float *)value->items)[index];
    else if (value->kind == GGUF_KIND_F64)
        *out = ((const double *)value->items)[index];
    else if (gguf_value_int(value, index, &integer))
        *out = (double)integer;
    else
        return false;
    return true;
}

bool gguf_items_equal(const gguf_value *a, size_t a_index, const gguf_value *b, size_t b_index) {
    size_t size = gguf_kind_size(a->kind);
    const void *left = (const char *)a->items + a_index * size,
               *right = (const char *)b->items + b_index * size;
    if (a->kind == GGUF_KIND_STRING) return gguf_str_equal(*(const gguf_str *)left, *(const gguf_str *)right);
    return a->kind == GGUF_KIND_ARRAY ? gguf_value_equal(left, right) : memcmp(left, right, size) == 0;
}

bool gguf_value_equal(const gguf_value *a, const gguf_value *b) {
    if (a->kind != b->kind || a->is_array != b->is_array || a->count != b->count) return false;
    for (size_t i = 0; i < a->count; i++)
        if (!gguf_items_equal(a, i, b, i)) return false;
    return true;
}

void gguf_keys_free(gguf_keys *keys) {
    free(keys->items);
    gguf_arena_free(&keys->arena);
    *keys = (gguf_keys){ 0 };
}

static gguf_key *key_named(const gguf_keys *keys, const char *name) {
    gguf_str wanted = gguf_str_of(name);
    for (size_t i = 0; i < keys->count; i++)
        if (gguf_str_equal(keys->items[i].name, wanted)) return &keys->items[i];
    return NULL;
}

const gguf_value *gguf_keys_find(const gguf_keys *keys, const char *name) {
    const gguf_key *key = key_named(keys, name);
    return key ? &key->value : NULL;
}

static const gguf_value *find_scalar(const gguf_keys *keys, const char *name) {
    const gguf_value *value = gguf_keys_find(keys, name);
    return value && !value->is_array ? value : NULL;
}

int64_t gguf_keys_int(const gguf_keys *keys, const char *name, int64_t fallback) {
    const gguf_value *value = find_scalar(keys, name);
    int64_t number;
    return value && gguf_value_int(value, 0, &number) ? number : fallback;
}

double gguf_keys_real(const gguf_keys *keys, const char *name, double fallback) {
    const gguf_value *value = find_scalar(keys, name);
    double number;
    return value && gguf_value_real(value, 0, &number) ? number : fallback;
}

bool gguf_keys_bool(const gguf_keys *keys, const char *name, bool fallback) {
    const gguf_value *value = find_scalar(keys, name);
    return value && value->kind == GGUF_KIND_BOOL ? *(const uint8_t *)value->items != 0 : fallback;
}

const char *gguf_keys_text(const gguf_keys *keys, const char *name, const char *fallback) {
    const gguf_value *value = find_scalar(keys, name);
    return value && value->kind == GGUF_KIND_STRING ? ((const gguf_str *)value->items)->data : fallback;
}

const gguf_value *gguf_keys_array(const gguf_keys *keys, const char *name, gguf_kind kind) {
    const gguf_value *value = gguf_keys_find(keys, name);
    return value && value->is_array && value->kind == kind ? value : NULL;
}

/* Makes `value` point to copies in `arena`. */
static bool copy_value(gguf_arena *arena, gguf_value *value) {
    gguf_error ignored;
    void *items = gguf_arena_copy(arena, value->items, value->count * gguf_kind_size(value->kind), &ignored);
    if (!items) return false;
    value->items = items;
    for (size_t i = 0; value->kind == GGUF_KIND_STRING && i < value->count; i++) {
        gguf_str *text = (gguf_str *)items + i;
        if (!(text->data = gguf_arena_copy(arena, text->data, text->size, &ignored))) return false;
    }
    for (size_t i = 0; value->kind == GGUF_KIND_ARRAY && i < value->count; i++)
        if (!copy_value(arena, (gguf_value *)items + i)) return false;
    return true;
}

void gguf_keys_append(gguf_keys *keys, gguf_key key) {
    gguf_error ignored;
    gguf_key *items = gguf_grow(keys->items, &keys->capacity, keys->count + 1, sizeof key, &ignored);
    keys->failed |= !items;
    if (!items) return;
    keys->items = items;
    items[keys->count++] = key;
}

void gguf_keys_set(gguf_keys *keys, const char *name, gguf_value value) {
    gguf_error ignored;
    gguf_key *key = key_named(keys, name);
    const char *copy = key ? name : gguf_arena_copy(&keys->arena, name, strlen(name), &ignored);
    if (!copy || !copy_value(&keys->arena, &value))
        keys->failed = true;
    else if (key)
        key->value = value;
    else
        gguf_keys_append(keys, (gguf_key){ gguf_str_of(copy), value });
}

void gguf_keys_set_u32(gguf_keys *keys, const char *name, uint32_t value) {
    gguf_keys_set(keys, name, gguf_scalar(GGUF_KIND_U32, &value));
}

void gguf_keys_set_f32(gguf_keys *keys, const char *name, float value) {
    gguf_keys_set(keys, name, gguf_scalar(GGUF_KIND_F32, &value));
}

void gguf_keys_set_bool(gguf_keys *keys, const char *name, bool value) {
    gguf_keys_set(keys, name, gguf_scalar(GGUF_KIND_BOOL, &(uint8_t){ value }));
}

void gguf_keys_set_text(gguf_keys *keys, const char *name, const char *value) {
    gguf_str text = gguf_str_of(value);
    gguf_keys_set(keys, name, gguf_scalar(GGUF_KIND_STRING, &text));
}

void gguf_keys_set_array(gguf_keys *keys, const char *name, gguf_kind kind, const void *items, size_t count) {
    gguf_keys_set(keys, name, (gguf_value){ .kind = kind, .is_array = true, .count = count, .items = items });
}

void gguf_keys_borrow(gguf_keys *keys, const gguf_keys *from) {
    for (size_t i = 0; i < from->count; i++) gguf_keys_append(keys, from->items[i]);
}

void gguf_keys_borrow_prefixed(gguf_keys *keys, const gguf_keys *from, const char *prefix) {
    for (size_t i = 0; i < from->count; i++)
        if (gguf_starts_with(from->items[i].name.data, prefix)) gguf_keys_append(keys, from->items[i]);
}

bool gguf_keys_finish(const gguf_keys *keys, gguf_error *err) {
    return !keys->failed || gguf_fail_memory(err);
}

void gguf_keys_remove_prefixed(gguf_keys *keys, const char *prefix) {
    size_t kept = 0;
    for (size_t i = 0; i < keys->count; i++)
        if (!gguf_starts_with(keys->items[i].name.data, prefix)) keys->items[kept++] = keys->items[i];
    keys->count = kept;
}

bool gguf_keys_remove(gguf_keys *keys, const char *name) {
    gguf_key *key = key_named(keys, name);
    if (key) memmove(key, key + 1, (size_t)(keys->items + --keys->count - key) * sizeof *key);
    return key != NULL;
}
