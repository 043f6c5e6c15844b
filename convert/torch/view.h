/* A PyTorch tensor is a view of a storage: an offset, and a stride for each dimension. Views may share one.
 */
#ifndef CONVERT_TORCH_VIEW_H
#define CONVERT_TORCH_VIEW_H

#include "convert/store/store.h"
#include "convert/torch/archive.h"
#include "convert/torch/pickle.h"

typedef struct {
    archive *archive;
    archive_record *storage;
    uint64_t offset, strides[HF_MAX_RANK]; /* In values. */
} torch_view;

/* Whether a dictionary of tensors may name that global. */
bool torch_allows(const char *global);

enum { TORCH_LONGEST_KEY = 100 };

/* A tensor as the pickle describes it. Its view has no storage yet. */
typedef struct {
    hf_tensor tensor;
    torch_view view;
    gguf_str key;             /* Of the storage, */
    const hf_element *stored; /* and its type. */
} torch_entry;

/* Reads the call that would rebuild a tensor. */
bool torch_entry_parse(const pickle_value *call, torch_entry *entry, gguf_error *err);

/* Whether all of the view lies inside its storage. */
bool torch_view_check(const torch_view *view, const hf_tensor *tensor, gguf_error *err);
/* As a store reads. */
bool torch_view_read(const torch_view *view, const hf_tensor *tensor, uint64_t first, size_t count, void *out,
                     gguf_error *err);

#endif
