/* Reads a checkpoint's tensors in GGUF's layout. */
#ifndef CONVERT_HF_VIEW_H
#define CONVERT_HF_VIEW_H

#include "convert/hf/layout.h"
#include "convert/store/transposer.h"

typedef struct {
    hf_layout layout;
    const hf_tensor **parts; /* The stored tensor, or one for each expert. NULL for zeros. */
} hf_view;

/* Copies rows of `target`, the view's GGUF tensor, whose type is the stored one or F32. Only a transposed
 * view needs `transposer`. Thread-safe. */
bool hf_view_read(const hf_view *view, const gguf_tensor *target, const hf_store *store,
                  hf_transposer *transposer, uint64_t first_row, size_t rows, void *out, gguf_error *err);
void hf_view_read_ahead(const hf_view *view, const hf_store *store);

#endif
