#include "libgguf/source.h"

#include <inttypes.h>
#include <stdio.h>

/* With at most 2^20 tensors of 8-byte values, even the sum of all sizes stays far below 2^64. */
#define MAX_TENSOR_VALUES ((uint64_t)1 << 40)

gguf_shape_text gguf_tensor_shape(const gguf_tensor *tensor) {
    gguf_shape_text shape = { "[" };
    size_t at = 1;
    for (uint32_t i = 0; i < tensor->rank && i < GGUF_MAX_RANK; i++)
        at += (size_t)snprintf(shape.text + at, sizeof shape.text - at, "%s%" PRIu64, i ? ", " : "",
                               tensor->shape[i]);
    shape.text[at] = ']';
    return shape;
}

gguf_type_text gguf_tensor_type(const gguf_tensor *tensor) {
    gguf_type_text type;
    if (tensor->newer.type)
        snprintf(type.text, sizeof type.text, "type %" PRIu32, tensor->newer.type);
    else
        snprintf(type.text, sizeof type.text, "%s", gguf_dtype_name(tensor->dtype));
    return type;
}

gguf_tensor gguf_tensor_as_stored(const gguf_tensor *tensor) {
    if (!tensor->newer.type) return *tensor;
    uint64_t bytes = tensor->newer.bytes, row = 4096;
    while (bytes % row) row /= 2;
    return (gguf_tensor){ tensor->name, GGUF_I8, 2, { row, bytes / row, 1, 1 }, tensor->part };
}

static bool validate(const gguf_tensor *tensor, gguf_error *err) {
    const gguf_dtype_info *type = gguf_dtype_info_of(tensor->dtype);
    if (!type)
        return gguf_fail(err, GGUF_ERR_UNSUPPORTED, "its type id %u %s; start from the original checkpoint",
                         (unsigned)tensor->dtype,
                         tensor->dtype < GGUF_DTYPE_COUNT ? "is retired, and llama.cpp no longer loads it"
                                                          : "is not one that ggufkit knows");
    if (tensor->rank > GGUF_MAX_RANK)
        return gguf_fail(err, GGUF_ERR_FORMAT, "it has %" PRIu32 " dimensions, and GGUF allows %d",
                         tensor->rank, GGUF_MAX_RANK);
    uint64_t room = MAX_TENSOR_VALUES;
    for (int i = 0; i < GGUF_MAX_RANK; i++) {
        if (tensor->shape[i] > room)
            return gguf_fail(
                err, GGUF_ERR_FORMAT,
                "its shape %s is impossibly large, so the file is damaged; copy or download it again",
                gguf_tensor_shape(tensor).text);
        room /= GGUF_MAX(tensor->shape[i], 1);
    }
    if (!gguf_dtype_fits(tensor->dtype, tensor->shape[0]))
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "rows of %" PRIu64 " values do not divide into %s blocks of %" PRIu32,
                         tensor->shape[0], type->name, type->block_values);
    return true;
}

bool gguf_tensor_validate(const gguf_tensor *tensor, gguf_error *err) {
    return validate(tensor, err) || gguf_fail_in_tensor(err, tensor->name);
}

bool gguf_tensor_walk(const gguf_tensor *tensor, gguf_rows_visitor *visit, void *context, gguf_error *err) {
    uint64_t row_bytes = gguf_tensor_row_bytes(tensor), total = gguf_tensor_rows(tensor);
    if (!row_bytes) return true;
    uint64_t most = GGUF_MAX(GGUF_MIB / row_bytes, 1);
    void *buffer = gguf_alloc_aligned((size_t)most, (size_t)row_bytes, err);
    bool ok = buffer != NULL;
    for (uint64_t row = 0; ok && row < total; row += most)
        ok = visit(context, row, GGUF_MIN(most, total - row), buffer, err);
    free(buffer);
    return ok;
}

void *gguf_source_create(size_t size, const gguf_source_ops *ops, const char *path, gguf_error *err) {
    gguf_source *source = gguf_alloc(1, size, err);
    if (!source) return NULL;
    source->ops = ops;
    source->path = gguf_arena_copy(&source->keys.arena, path, strlen(path), err);
    /* Never NULL, so that the end of an empty list is a valid pointer. */
    source->tensors = gguf_grow(NULL, &source->tensor_capacity, 1, sizeof *source->tensors, err);
    if (source->path && source->tensors) return source;
    gguf_source_close(source);
    return NULL;
}

bool gguf_source_add_tensor(gguf_source *source, gguf_tensor tensor, gguf_error *err) {
    for (uint32_t i = tensor.rank; i < GGUF_MAX_RANK; i++) tensor.shape[i] = 1;
    if (!gguf_tensor_validate(&tensor, err)) return false;
    gguf_tensor *tensors =
        gguf_grow(source->tensors, &source->tensor_capacity, source->tensor_count + 1, sizeof tensor, err);
    if (!tensors) return false;
    source->tensors = tensors;

    uint32_t earlier;
    tensor.name = gguf_arena_copy(&source->keys.arena, tensor.name, strlen(tensor.name), err);
    if (!tensor.name || !gguf_strmap_add(&source->tensor_index, gguf_str_of(tensor.name),
                                         (uint32_t)source->tensor_count, &earlier, err))
        return false;
    if (earlier != GGUF_STRMAP_NONE) {
        gguf_error_set(err, GGUF_ERR_FORMAT, "two tensors have this name; convert the model again");
        return gguf_fail_in_tensor(err, tensor.name);
    }
    tensors[source->tensor_count++] = tensor;
    return true;
}

const gguf_tensor *gguf_source_tensor(const gguf_source *source, const char *name) {
    uint32_t index = gguf_strmap_find(&source->tensor_index, gguf_str_of(name));
    return index == GGUF_STRMAP_NONE ? NULL : &source->tensors[index];
}

bool gguf_source_read(const gguf_source *source, const gguf_tensor *tensor, uint64_t first_row, uint64_t rows,
                      void *out, gguf_error *err) {
    uint64_t total = gguf_tensor_rows(tensor);
    if (first_row > total || rows > total - first_row)
        gguf_error_set(err, GGUF_ERR_ARGUMENT, "it has only %" PRIu64 " rows", total);
    else if (!rows || !tensor->shape[0] ||
             source->ops->read(source, (size_t)(tensor - source->tensors), first_row, rows, out, err))
        return true;
    gguf_error_set_tensor(err, tensor->name);
    return gguf_fail_in_file(err, source->path);
}

void gguf_source_read_ahead(const gguf_source *source, const gguf_tensor *tensor) {
    if (source->ops->read_ahead) source->ops->read_ahead(source, (size_t)(tensor - source->tensors));
}

const void *gguf_source_borrow(gguf_source *source, const gguf_tensor *tensor) {
    return source->ops->borrow ? source->ops->borrow(source, (size_t)(tensor - source->tensors)) : NULL;
}

void gguf_source_close(gguf_source *source) {
    if (!source) return;
    source->ops->release(source);
    gguf_strmap_free(&source->tensor_index);
    free(source->tensors);
    gguf_keys_free(&source->keys);
    free(source);
}
