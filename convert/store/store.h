/* A checkpoint's tensors under their own names and in their own layout, whatever files hold them. */
#ifndef CONVERT_STORE_STORE_H
#define CONVERT_STORE_STORE_H

#include "convert/store/element.h"
#include "libgguf/source.h"
#include "libgguf/support/env.h"

enum { HF_MAX_RANK = 8 };
#define HF_MAX_VALUES ((uint64_t)1 << 48)

typedef struct {
    const char *name;
    const char *path;          /* The file that holds it. */
    const char *type_name;     /* For messages. */
    const hf_element *element; /* NULL if it is made of blocks. */
    bool is_readable;   /* Its type is one for weights, unlike that of masks, codes and other buffers. */
    bool may_go_unused; /* Leaving it out changes nothing: a bias of zeros that a quantizer added. */
    bool is_remote;     /* Each read of it is a request to the Hub. */
    gguf_dtype dtype;   /* If it is readable: F32, F16, BF16, or MXFP4 in GGUF's blocks. */
    uint32_t rank;
    uint64_t shape[HF_MAX_RANK]; /* In PyTorch's order: the row length is last. */
    uint32_t file;               /* This and `offset` mean something only to the store. */
    uint64_t offset;
    const struct hf_nvfp4
        *nvfp4; /* What it is decoded from, if that is NVFP4 and nothing has changed it since. */
} hf_tensor;

typedef struct hf_store hf_store;

typedef struct {
    /* Copies `count` values as they are stored, from value `first` on in row-major order. Both numbers must
     * fall on whole bytes and whole blocks. Thread-safe. */
    bool (*read)(const hf_store *store, const hf_tensor *tensor, uint64_t first, size_t count, void *out,
                 gguf_error *err);
    /* Releases what the implementation added, but not the store itself. Must accept a half-built one. */
    void (*release)(hf_store *store);
    /* Optional: as gguf_source_read_ahead(). */
    void (*read_ahead)(const hf_store *store, const hf_tensor *tensor);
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

static inline void hf_store_read_ahead(const hf_store *store, const hf_tensor *tensor) {
    if (store->ops->read_ahead) store->ops->read_ahead(store, tensor);
}

/* Whether it has at most HF_MAX_VALUES. The functions below need that. */
bool hf_tensor_is_possible(const hf_tensor *tensor);
bool hf_tensor_same_shape(const hf_tensor *a, const hf_tensor *b);
uint64_t hf_tensor_values(const hf_tensor *tensor);
/* The length of a row; 1 for a scalar. */
static inline uint64_t hf_tensor_columns(const hf_tensor *t) { return t->rank ? t->shape[t->rank - 1] : 1; }
/* The size of that many of its values. */
uint64_t hf_tensor_bytes(const hf_tensor *tensor, uint64_t values);

typedef struct {
    char text[HF_MAX_RANK * 22 + 3];
} hf_shape_text;

/* For printf: hf_tensor_shape(t).text is "[1536, 576]". */
hf_shape_text hf_tensor_shape(const hf_tensor *tensor);

typedef struct {
    char text[512];
} hf_new_name;

/* `name`, which ends with `old_ending`, with `ending` in place of that. */
hf_new_name hf_renamed(const char *name, const char *old_ending, const char *ending);

/* ops->read(), and the values as floats. Refuses a type that is not understood. */
bool hf_store_read_floats(const hf_store *store, const hf_tensor *tensor, uint64_t first, size_t count,
                          float *out, gguf_error *err);
/* Whether two tensors of one shape, in any types, have the same values. Remote tensors are only sampled. */
bool hf_store_compare(const hf_store *store, const hf_tensor *a, const hf_tensor *b, bool *same,
                      gguf_error *err);

/* For implementations: sets the four fields that describe the type. */
void hf_tensor_set_element(hf_tensor *tensor, const hf_element *element);
void hf_tensor_set_dtype(hf_tensor *tensor, gguf_dtype dtype);
/* Copies the name, and refuses one that is taken. */
bool hf_store_add(hf_store *store, hf_tensor tensor, gguf_error *err);

#define HF_USE_THE_ORIGINAL "use the checkpoint in F32, F16 or BF16 that it was made from"

/* Adds the tensor's name and file to an error, and is false. */
#define hf_fail_in_tensor(err, tensor)                                                                       \
    (gguf_error_set_tensor(err, (tensor)->name), gguf_fail_in_file(err, (tensor)->path))

#endif
