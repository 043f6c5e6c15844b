/* A source is a model to read from: keys, a list of tensors, and their rows. A GGUF file, a split one and a
 * Hugging Face folder are all sources, so no program needs an intermediate file. Once open, a source does
 * not change, and threads may share it. */
#ifndef LIBGGUF_SOURCE_H
#define LIBGGUF_SOURCE_H

#include "libgguf/dtype.h"
#include "libgguf/keys.h"

enum { GGUF_MAX_RANK = 4 };

typedef struct {
    const char *name;
    gguf_dtype dtype;
    uint32_t rank;
    uint64_t shape[GGUF_MAX_RANK]; /* Row length first; 1 from `rank` on. */
    uint32_t part;                 /* Which file of a split model holds it. */
    /* Only gguf_open_any() gives a tensor whose type is newer than ggufkit. Its dtype is I8, and its bytes
     * are moved by way of gguf_tensor_as_stored(). */
    struct {
        uint32_t type; /* The id in the file, or 0. */
        uint64_t bytes;
    } newer;
} gguf_tensor;

/* Checks the rank, the sizes, and that rows are whole blocks. Then none of the functions below overflows. */
bool gguf_tensor_validate(const gguf_tensor *tensor, gguf_error *err);

static inline uint64_t gguf_tensor_rows(const gguf_tensor *t) {
    return t->shape[1] * t->shape[2] * t->shape[3];
}
static inline uint64_t gguf_tensor_values(const gguf_tensor *t) { return t->shape[0] * gguf_tensor_rows(t); }
static inline uint64_t gguf_tensor_row_bytes(const gguf_tensor *t) {
    return gguf_dtype_bytes(t->dtype, t->shape[0]);
}
static inline uint64_t gguf_tensor_bytes(const gguf_tensor *t) {
    return t->newer.type ? t->newer.bytes : gguf_tensor_row_bytes(t) * gguf_tensor_rows(t);
}
/* The tensor itself, or for a newer type its bytes, cut into rows of any convenient length. */
gguf_tensor gguf_tensor_as_stored(const gguf_tensor *tensor);

typedef struct {
    char text[96];
} gguf_shape_text;

/* For printf: gguf_tensor_shape(t).text is "[576, 1536]". */
gguf_shape_text gguf_tensor_shape(const gguf_tensor *tensor);

typedef struct {
    char text[16];
} gguf_type_text;

/* "Q4_K", or "type 43" for a newer one. */
gguf_type_text gguf_tensor_type(const gguf_tensor *tensor);

/* Visits a tensor's rows in order, about 1 MiB at a time. The visitor reads them into `buffer`. Where the
 * pieces are cut is part of the fingerprint of --resume files, so it must not change. */
typedef bool gguf_rows_visitor(void *context, uint64_t first_row, uint64_t rows, void *buffer,
                               gguf_error *err);
bool gguf_tensor_walk(const gguf_tensor *tensor, gguf_rows_visitor *visit, void *context, gguf_error *err);

typedef struct gguf_source gguf_source;

typedef struct {
    /* The range is not empty, and lies inside the tensor. */
    bool (*read)(const gguf_source *source, size_t tensor, uint64_t first_row, uint64_t rows, void *out,
                 gguf_error *err);
    /* Optional: see gguf_source_borrow(). */
    const void *(*borrow)(gguf_source *source, size_t tensor);
    /* Releases what the implementation added, but not the source itself. Must accept a half-built one. */
    void (*release)(gguf_source *source);
    /* Optional: see gguf_source_read_ahead(). */
    void (*read_ahead)(const gguf_source *source, size_t tensor);
} gguf_source_ops;

/* Settings of a checkpoint that llama.cpp's architecture has no keys for. The forward pass follows them, but
 * they are lost when a file is written. 0 means not set. */
typedef struct {
    uint32_t window;           /* A sliding window, which the keys declare as the context. */
    const uint8_t *has_window; /* With a window: whether each layer uses it. */
    uint32_t context;          /* With a window: the checkpoint's own context. */
    float attention_scale;
    bool ranks_groups_by_best; /* A group of experts counts as its best one, and not as its two best. */
} gguf_unwritten;

/* An implementation has this as its first member. */
struct gguf_source {
    const gguf_source_ops *ops;
    const char *path; /* As the user gave it. */
    gguf_keys keys;   /* Their arena also holds the path and the tensors' names. */
    gguf_unwritten unwritten;
    gguf_tensor *tensors;
    size_t tensor_count, tensor_capacity;
    gguf_strmap tensor_index;
};

/* Borrowed from the source. NULL if no tensor has that name. */
const gguf_tensor *gguf_source_tensor(const gguf_source *source, const char *name);
/* Copies rows of one of the source's tensors, in that tensor's type, to `out`. Thread-safe. */
bool gguf_source_read(const gguf_source *source, const gguf_tensor *tensor, uint64_t first_row, uint64_t rows,
                      void *out, gguf_error *err);
/* Has the system fetch from the disk what a read of the tensor will need. It may wait, and takes none of the
 * process's memory. Thread-safe. */
void gguf_source_read_ahead(const gguf_source *source, const gguf_tensor *tensor);
/* The tensor's bytes, mapped, until the source is closed; NULL if they must be read instead. Mapped pages
 * count as resident. Not thread-safe. */
const void *gguf_source_borrow(gguf_source *source, const gguf_tensor *tensor);
void gguf_source_close(gguf_source *source); /* Accepts NULL. */

/* For implementations: `size` zeroed bytes that begin with a source. */
void *gguf_source_create(size_t size, const gguf_source_ops *ops, const char *path, gguf_error *err);
/* Validates the tensor, copies its name, and refuses a name that is taken. Sizes from `rank` on
 * are ignored. */
bool gguf_source_add_tensor(gguf_source *source, gguf_tensor tensor, gguf_error *err);

#endif
