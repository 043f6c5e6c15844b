/* A model's metadata: typed values under names, in order. */
#ifndef LIBGGUF_KEYS_H
#define LIBGGUF_KEYS_H

#include "libgguf/support/memory.h"
#include "libgguf/support/str.h"

/* The types of values, numbered as in a file. */
typedef enum {
    GGUF_KIND_U8,
    GGUF_KIND_I8,
    GGUF_KIND_U16,
    GGUF_KIND_I16,
    GGUF_KIND_U32,
    GGUF_KIND_I32,
    GGUF_KIND_F32,
    GGUF_KIND_BOOL,
    GGUF_KIND_STRING,
    GGUF_KIND_ARRAY,
    GGUF_KIND_U64,
    GGUF_KIND_I64,
    GGUF_KIND_F64,
    GGUF_KIND_COUNT
} gguf_kind;

/* One item, or an array of them. `items` points to C numbers, to bytes for bools, to gguf_str for strings,
 * and to gguf_value for the arrays inside an array. Strings held by a gguf_keys end with a NUL. */
typedef struct {
    gguf_kind kind; /* The items' kind. */
    bool is_array;
    size_t count;
    const void *items;
} gguf_value;

static inline gguf_value gguf_scalar(gguf_kind kind, const void *item) {
    return (gguf_value){ .kind = kind, .count = 1, .items = item };
}

const char *gguf_kind_name(gguf_kind kind); /* "u32", "str", ... */
size_t gguf_kind_size(gguf_kind kind);      /* An item's bytes in memory; for a number, also in a file. */

/* Item `index`. False if it is of another kind, or does not fit. Integers also read as reals. */
bool gguf_value_int(const gguf_value *value, size_t index, int64_t *out);
bool gguf_value_real(const gguf_value *value, size_t index, double *out);

/* The same kind and the same bits, so a NaN equals itself. */
bool gguf_value_equal(const gguf_value *a, const gguf_value *b);
/* Compares one item of `a` with one of `b`, which is of the same kind. */
bool gguf_items_equal(const gguf_value *a, size_t a_index, const gguf_value *b, size_t b_index);

typedef struct {
    gguf_str name;
    gguf_value value;
} gguf_key;

/* Start from { 0 }. */
typedef struct {
    gguf_key *items;
    size_t count, capacity;
    gguf_arena arena;
    bool failed; /* A setter ran out of memory. */
} gguf_keys;

void gguf_keys_free(gguf_keys *keys);

/* NULL if absent. Valid until the keys change. */
const gguf_value *gguf_keys_find(const gguf_keys *keys, const char *name);

/* These give `fallback`, or NULL, when the key is absent or of another shape. Any integer type will do. */
int64_t gguf_keys_int(const gguf_keys *keys, const char *name, int64_t fallback);
double gguf_keys_real(const gguf_keys *keys, const char *name, double fallback);
bool gguf_keys_bool(const gguf_keys *keys, const char *name, bool fallback);
const char *gguf_keys_text(const gguf_keys *keys, const char *name, const char *fallback);
const gguf_value *gguf_keys_array(const gguf_keys *keys, const char *name, gguf_kind kind);

/* Setters copy the name and the value, and a key that exists keeps its place. Check once, after the last
 * of them, with gguf_keys_finish(). */
void gguf_keys_set(gguf_keys *keys, const char *name, gguf_value value);
void gguf_keys_set_u32(gguf_keys *keys, const char *name, uint32_t value);
void gguf_keys_set_f32(gguf_keys *keys, const char *name, float value);
void gguf_keys_set_bool(gguf_keys *keys, const char *name, bool value);
void gguf_keys_set_text(gguf_keys *keys, const char *name, const char *value);
void gguf_keys_set_array(gguf_keys *keys, const char *name, gguf_kind kind, const void *items, size_t count);
/* Adds a key that is not there yet, without copying: its bytes must last as long as `keys`. */
void gguf_keys_append(gguf_keys *keys, gguf_key key);
/* Fills empty `keys` with those of `from`, which must outlive them. */
void gguf_keys_borrow(gguf_keys *keys, const gguf_keys *from);
/* The same for only those whose names start with `prefix`. */
void gguf_keys_borrow_prefixed(gguf_keys *keys, const gguf_keys *from, const char *prefix);
bool gguf_keys_finish(const gguf_keys *keys, gguf_error *err);

/* Removes every key whose name starts with `prefix`. */
void gguf_keys_remove_prefixed(gguf_keys *keys, const char *prefix);

/* Returns whether it was there. */
bool gguf_keys_remove(gguf_keys *keys, const char *name);

/* Applies a user's "KEY=[TYPE:]VALUE", or "KEY[INDEX]=VALUE" for an item of an array. Without a type, a key
 * keeps the one that it has. */
bool gguf_keys_assign(gguf_keys *keys, const char *assignment, gguf_error *err);
/* Reads one item as a user writes it, into gguf_kind_size() bytes. A string is borrowed from `text`. */
bool gguf_item_parse(gguf_kind kind, const char *text, void *item);
/* Fails for the keys that describe a file's layout. `action` is "set" or "removed". */
bool gguf_key_check_editable(const char *name, const char *action, gguf_error *err);

#endif
