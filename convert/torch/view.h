/* A PyTorch tensor is a view of a storage: an offset, and a stride for each dimension. Several views may have
 * one storage. */
#ifndef CONVERT_TORCH_VIEW_H
#define CONVERT_TORCH_VIEW_H

#include "convert/store/store.h"
#include "convert/torch/archive.h"

typedef struct {
    archive *archive;
    archive_record *storage;
    uint64_t offset, strides[HF_MAX_RANK]; /* In values. */
} torch_view;

/* Whether all of the view lies inside its storage. */
bool torch_view_check(const torch_view *view, const hf_tensor *tensor, gguf_error *err);
/* As hf_store_ops.read. */
bool torch_view_read(const torch_view *view, const hf_tensor *tensor, uint64_t first, size_t count, void *out,
                     gguf_error *err);

#endif
