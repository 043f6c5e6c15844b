#include "convert/store/store.h"

#include <inttypes.h>
#include <stdio.h>

#include "quant/kernels/values.h"

bool hf_tensor_is_possible(const hf_tensor *tensor) {
    uint64_t values = 1;
    for (uint32_t i = 0; i < tensor->rank; i++) {
        if (tensor->shape[i] > HF_MAX_VALUES / values) return false;
        values *= GGUF_MAX(tensor->shape[i], 1);
    }
    return true;
}

bool hf_tensor_same_shape(const hf_tensor *a, const hf_tensor *b) {
    return a->rank == b->rank && memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0;
}

uint64_t hf_tensor_values(const hf_tensor *tensor) {
    uint64_t values = 1;
    for (uint32_t i = 0; i < tensor->rank; i++) values *= tensor->shape[i];
    return values;
}

uint64_t hf_tensor_bytes(const hf_tensor *tensor, uint64_t values) {
    return tensor->element ? values * tensor->element->bits / 8 : gguf_dtype_bytes(tensor->dtype, values);
}

hf_shape_text hf_tensor_shape(const hf_tensor *tensor) {
    hf_shape_text shape = { "[" };
    size_t at = 1;
    for (uint32_t i = 0; i < tensor->rank; i++)
        at += (size_t)snprintf(shape.text + at, sizeof shape.text - at, "%s%" PRIu64, i ? ", " : "",
                               tensor->shape[i]);
    shape.text[at] = ']';
    return shape;
}

hf_new_name hf_renamed(const char *name, const char *old_ending, const char *ending) {
    hf_new_name renamed;
    snprintf(renamed.text, sizeof renamed.text, "%.*s%s", (int)(strlen(name) - strlen(old_ending)), name,
             ending);
    return renamed;
}

void hf_tensor_set_element(hf_tensor *tensor, const hf_element *element) {
    tensor->element = element;
    tensor->type_name = element->name;
    tensor->is_readable = hf_element_is_float(element, &tensor->dtype);
}

void hf_tensor_set_dtype(hf_tensor *tensor, gguf_dtype dtype) {
    tensor->dtype = dtype;
    tensor->type_name = gguf_dtype_name(dtype);
    tensor->element = hf_element_named(tensor->type_name);
    tensor->is_readable = true;
}

bool hf_store_read_floats(const hf_store *store, const hf_tensor *tensor, uint64_t first, size_t count,
                          float *out, gguf_error *err) {
    const hf_element *element = tensor->element;
    if (element ? element->number == HF_OTHER : !quant_can_decode(tensor->dtype)) {
        gguf_error_set(err, GGUF_ERR_UNSUPPORTED, "its type is %s; use a checkpoint in F32, F16 or BF16",
                       tensor->type_name);
        return hf_fail_in_tensor(err, tensor);
    }
    if (element && element->number == HF_F32) return store->ops->read(store, tensor, first, count, out, err);
    void *stored = gguf_alloc_aligned((size_t)hf_tensor_bytes(tensor, count), 1, err);
    bool ok = stored && store->ops->read(store, tensor, first, count, stored, err);
    if (ok && element) hf_element_decode(element->number, stored, out, count);
    if (ok && !element) quant_decode(tensor->dtype, stored, out, count);
    free(stored);
    return ok;
}

bool hf_store_compare(const hf_store *store, const hf_tensor *a, const hf_tensor *b, bool *same,
                      gguf_error *err) {
    enum { PIECE_VALUES = 1 << 12, SAMPLES = 3 };
    float left[PIECE_VALUES], right[PIECE_VALUES];
    uint64_t values = hf_tensor_values(a);
    *same = true;
    uint64_t pieces = gguf_div_up(values, PIECE_VALUES);
    bool samples = (a->is_remote || b->is_remote) && pieces > SAMPLES;
    for (uint64_t piece = 0; a != b && *same && piece < (samples ? SAMPLES : pieces); piece++) {
        uint64_t first = (samples ? piece * (pieces - 1) / (SAMPLES - 1) : piece) * PIECE_VALUES;
        size_t count = (size_t)GGUF_MIN(values - first, PIECE_VALUES);
        if (!hf_store_read_floats(store, a, first, count, left, err) ||
            !hf_store_read_floats(store, b, first, count, right, err))
            return false;
        for (size_t i = 0; i < count; i++) *same &= left[i] == right[i];
    }
    return true;
}

const hf_tensor *hf_store_find(const hf_store *store, const char *name) {
    uint32_t index = gguf_strmap_find(&store->index, gguf_str_of(name));
    return index == GGUF_STRMAP_NONE ? NULL : &store->tensors[index];
}

bool hf_store_add(hf_store *store, hf_tensor tensor, gguf_error *err) {
    const hf_tensor *twin = hf_store_find(store, tensor.name);
    if (twin) {
        gguf_error_set(err, GGUF_ERR_FORMAT, "%s holds it too; download the checkpoint again", twin->path);
        return hf_fail_in_tensor(err, &tensor);
    }
    hf_tensor *tensors = gguf_grow(store->tensors, &store->capacity, store->count + 1, sizeof tensor, err);
    if (!tensors) return false;
    store->tensors = tensors;
    tensor.name = gguf_arena_copy(&store->arena, tensor.name, strlen(tensor.name), err);
    if (!tensor.name ||
        !gguf_strmap_add(&store->index, gguf_str_of(tensor.name), (uint32_t)store->count, NULL, err))
        return false;
    tensors[store->count++] = tensor;
    return true;
}

void hf_store_close(hf_store *store) {
    if (!store) return;
    store->ops->release(store);
    gguf_strmap_free(&store->index);
    gguf_arena_free(&store->arena);
    free(store->tensors);
    free(store);
}
