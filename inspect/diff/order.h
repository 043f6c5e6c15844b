/* Recognises two tensors that hold the same values in another order. Samples decide, with enough slack for
 * quantization on either side. */
#ifndef INSPECT_DIFF_ORDER_H
#define INSPECT_DIFF_ORDER_H

#include "inspect/diff/weights.h"

/* Samples are the first values of a row, this many at most. Below this distance they count as the same. */
enum { DIFF_SAMPLE_VALUES = 256 };
#define DIFF_SAME 0.5

static inline size_t diff_sample_length(const gguf_tensor *tensor) {
    return (size_t)GGUF_MIN(tensor->shape[0], DIFF_SAMPLE_VALUES);
}

/* Each sets the tensor's fault if it finds one. */
bool diff_test_transposed(const diff_weights *weights, diff_tensor *tensor, gguf_error *err);
bool diff_test_permuted_rows(const diff_weights *weights, diff_tensor *tensor, gguf_error *err);
/* For a vector, of which `a` and `b` are the values. Sorts them. */
void diff_test_permuted_values(diff_tensor *tensor, float *a, float *b);

#endif
