/* Reads a stored tensor with its last two dimensions exchanged. */
#ifndef CONVERT_STORE_TRANSPOSER_H
#define CONVERT_STORE_TRANSPOSER_H

#include "convert/store/store.h"

/* A few bands of transposed rows, which threads share. It serves any number of tensors. */
typedef struct hf_transposer hf_transposer;

/* For tensors whose transposed rows have at most `row_bytes`. */
hf_transposer *hf_transposer_create(size_t row_bytes, gguf_error *err);
void hf_transposer_destroy(hf_transposer *transposer); /* Accepts NULL. */

/* Copies transposed rows, in the stored type, which has 1, 2 or 4 bytes a value. In a stack of matrices, rows
 * are counted on from one matrix to the next. Thread-safe. */
bool hf_transposer_read(hf_transposer *transposer, const hf_store *store, const hf_tensor *tensor,
                        uint64_t first_row, size_t rows, void *out, gguf_error *err);

#endif
