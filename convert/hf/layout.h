/* Reads a checkpoint's tensors in GGUF's layout. */
#ifndef CONVERT_HF_LAYOUT_H
#define CONVERT_HF_LAYOUT_H

#include "convert/hf/store.h"
#include "libgguf/arch/arch.h"

/* A stored tensor, and how it is rearranged. */
typedef struct {
    const hf_tensor *tensor;
    gguf_layout layout;
    uint32_t head_size;
} hf_view;

/* A few bands of transposed rows, which threads share. */
typedef struct hf_band_cache hf_band_cache;

/* For views whose rows have at most `row_bytes`. */
hf_band_cache *hf_band_cache_create(size_t row_bytes, gguf_error *err);
void hf_band_cache_destroy(hf_band_cache *cache); /* Accepts NULL. */

/* Copies rows of the view, in the stored type. A vector is one row. Only a transposed view needs `cache`.
 * Thread-safe. */
bool hf_view_read(const hf_view *view, const hf_store *store, hf_band_cache *cache, size_t first_row,
                  size_t rows, void *out, gguf_error *err);

#endif
