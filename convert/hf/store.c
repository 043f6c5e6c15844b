#include "convert/hf/store.h"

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
