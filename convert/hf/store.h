/* A checkpoint's tensors under their own names and in their own layout, whatever files hold them. */
#ifndef CONVERT_HF_STORE_H
#define CONVERT_HF_STORE_H

#include "libgguf/source.h"
#include "libgguf/support/env.h"

enum { HF_MAX_RANK = 8 };

typedef struct {
    const char *name;
    const char *path;      /* Of the file that holds it. */
    const char *type_name; /* As that file spells it. */
    bool is_readable;      /* Masks and other buffers come in types that no weight has. */
    gguf_dtype dtype;      /* If it is readable: F32, F16 or BF16. */
    uint32_t rank;
    uint64_t shape[HF_MAX_RANK]; /* In PyTorch's order: the row length is last. */
    uint32_t file;               /* This and `offset` mean something only to the store. */
    uint64_t offset;
} hf_tensor;

typedef struct hf_store hf_store;

typedef struct {
    /* Copies `count` values of a readable tensor, from value `first` on in row-major order. Thread-safe. */
    bool (*read)(const hf_store *store, const hf_tensor *tensor, uint64_t first, size_t count, void *out,
                 gguf_error *err);
    /* Releases what the implementation added, but not the store itself. Must accept a half-built one. */
    void (*release)(hf_store *store);
} hf_store_ops;

/* An implementation has this as its first member. */
struct hf_store {
    const hf_store_ops *ops;
    hf_tensor *tensors;
    size_t count, capacity;
    gguf_strmap index;
    gguf_arena arena; /* The names. */
};

/* NULL if no tensor has that name. Valid until a tensor is added. */
const hf_tensor *hf_store_find(const hf_store *store, const char *name);
void hf_store_close(hf_store *store); /* Accepts NULL. */

/* For implementations. Copies the name, and refuses one that is taken. */
bool hf_store_add(hf_store *store, hf_tensor tensor, gguf_error *err);

/* Adds the tensor's name and file to an error, and is false. */
#define hf_fail_in_tensor(err, tensor)                                                                       \
    (gguf_error_set_tensor(err, (tensor)->name), gguf_fail_in_file(err, (tensor)->path))

#endif
