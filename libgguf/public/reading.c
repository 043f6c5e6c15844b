#include <inttypes.h>

#include "libgguf/public/handles.h"
#include "libgguf/reader.h"
#include "libgguf/version.h"

const char *ggufkit_version(void) { return GGUFKIT_VERSION; }

const char *ggufkit_type_name(ggufkit_type type) {
    return gguf_dtype_info_of(type) ? gguf_dtype_info_of(type)->name : NULL;
}

bool ggufkit_type_named(const char *name, ggufkit_type *type) {
    gguf_dtype dtype;
    if (!gguf_dtype_named(name, &dtype)) return false;
    *type = dtype;
    return true;
}

size_t ggufkit_type_block_values(ggufkit_type type) {
    return gguf_dtype_info_of(type) ? gguf_dtype_info_of(type)->block_values : 0;
}

size_t ggufkit_type_block_bytes(ggufkit_type type) {
    return gguf_dtype_info_of(type) ? gguf_dtype_info_of(type)->block_bytes : 0;
}

ggufkit_file *ggufkit_open(const char *path, ggufkit_error **error) {
    gguf_env env = { 0 };
    gguf_error err;
    gguf_source *source = gguf_open(path, &env, &err);
    gguf_env_release(&env);
    gguf_publish(source != NULL, &err, error);
    return (ggufkit_file *)source;
}

void ggufkit_close(ggufkit_file *file) { gguf_source_close((gguf_source *)file); }

size_t ggufkit_key_count(const ggufkit_file *file) { return source_of(file)->keys.count; }

const char *ggufkit_key_name(const ggufkit_file *file, size_t index) {
    return index < ggufkit_key_count(file) ? source_of(file)->keys.items[index].name.data : NULL;
}

const ggufkit_value *ggufkit_key_value(const ggufkit_file *file, size_t index) {
    if (index >= ggufkit_key_count(file)) return NULL;
    return (const ggufkit_value *)&source_of(file)->keys.items[index].value;
}

const ggufkit_value *ggufkit_key_named(const ggufkit_file *file, const char *name) {
    return (const ggufkit_value *)gguf_keys_find(&source_of(file)->keys, name);
}

ggufkit_kind ggufkit_value_kind(const ggufkit_value *value) { return value_of(value)->kind; }

bool ggufkit_value_is_array(const ggufkit_value *value) { return value_of(value)->is_array; }

size_t ggufkit_value_count(const ggufkit_value *value) { return value ? value_of(value)->count : 0; }

static const void *item_of(const ggufkit_value *value, gguf_kind kind, size_t index) {
    if (index >= ggufkit_value_count(value) || value_of(value)->kind != kind) return NULL;
    return (const char *)value_of(value)->items + index * gguf_kind_size(kind);
}

bool ggufkit_value_bool(const ggufkit_value *value, size_t index, bool *out) {
    const uint8_t *item = item_of(value, GGUF_KIND_BOOL, index);
    if (item) *out = *item != 0;
    return item != NULL;
}

bool ggufkit_value_int(const ggufkit_value *value, size_t index, int64_t *out) {
    int64_t number;
    if (!value || !gguf_value_int(value_of(value), index, &number)) return false;
    *out = number;
    return true;
}

bool ggufkit_value_real(const ggufkit_value *value, size_t index, double *out) {
    const uint64_t *wide = item_of(value, GGUF_KIND_U64, index); /* It may be too large for an int. */
    if (wide) *out = (double)*wide;
    return wide || (value && gguf_value_real(value_of(value), index, out));
}

const char *ggufkit_value_string(const ggufkit_value *value, size_t index, size_t *size) {
    const gguf_str *item = item_of(value, GGUF_KIND_STRING, index);
    if (item && size) *size = item->size;
    return item ? item->data : NULL;
}

const ggufkit_value *ggufkit_value_nested(const ggufkit_value *value, size_t index) {
    return item_of(value, GGUF_KIND_ARRAY, index);
}

const void *ggufkit_value_items(const ggufkit_value *value, ggufkit_kind kind) {
    return value && is_plain_kind(kind) && ggufkit_value_kind(value) == kind ? value_of(value)->items : NULL;
}

size_t ggufkit_tensor_count(const ggufkit_file *file) { return source_of(file)->tensor_count; }

const ggufkit_tensor *ggufkit_tensor_at(const ggufkit_file *file, size_t index) {
    return index < ggufkit_tensor_count(file) ? (const ggufkit_tensor *)&source_of(file)->tensors[index]
                                              : NULL;
}

const ggufkit_tensor *ggufkit_tensor_named(const ggufkit_file *file, const char *name) {
    return (const ggufkit_tensor *)gguf_source_tensor(source_of(file), name);
}

const char *ggufkit_tensor_name(const ggufkit_tensor *tensor) { return tensor_of(tensor)->name; }

ggufkit_type ggufkit_tensor_type(const ggufkit_tensor *tensor) { return tensor_of(tensor)->dtype; }

size_t ggufkit_tensor_rank(const ggufkit_tensor *tensor) { return tensor_of(tensor)->rank; }

uint64_t ggufkit_tensor_shape(const ggufkit_tensor *tensor, size_t axis) {
    return axis < GGUF_MAX_RANK ? tensor_of(tensor)->shape[axis] : 1;
}

uint64_t ggufkit_tensor_rows(const ggufkit_tensor *tensor) { return gguf_tensor_rows(tensor_of(tensor)); }

uint64_t ggufkit_tensor_row_bytes(const ggufkit_tensor *tensor) {
    return gguf_tensor_row_bytes(tensor_of(tensor));
}

static bool check_read(const gguf_source *source, const gguf_tensor *tensor, uint64_t rows, size_t size,
                       gguf_error *err) {
    if (!tensor || gguf_source_tensor(source, tensor->name) != tensor)
        return gguf_fail(err, GGUF_ERR_ARGUMENT, "the tensor is not one of this file's");
    uint64_t row_bytes = gguf_tensor_row_bytes(tensor);
    if (!row_bytes || rows <= size / row_bytes) return true;
    gguf_error_set(err, GGUF_ERR_ARGUMENT, "%" PRIu64 " rows of %" PRIu64 " bytes do not fit in %zu bytes",
                   rows, row_bytes, size);
    return gguf_fail_in_tensor(err, tensor->name);
}

bool ggufkit_read_rows(const ggufkit_file *file, const ggufkit_tensor *tensor, uint64_t first_row,
                       uint64_t rows, void *out, size_t size, ggufkit_error **error) {
    const gguf_source *source = source_of(file);
    gguf_error err;
    bool ok =
        (check_read(source, tensor_of(tensor), rows, size, &err) || gguf_fail_in_file(&err, source->path)) &&
        gguf_source_read(source, tensor_of(tensor), first_row, rows, out, &err);
    return gguf_publish(ok, &err, error);
}
