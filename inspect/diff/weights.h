/* How the tensors of two models differ, whatever their types. */
#ifndef INSPECT_DIFF_WEIGHTS_H
#define INSPECT_DIFF_WEIGHTS_H

#include "inspect/diff/sums.h"
#include "libgguf/source.h"
#include "libgguf/support/env.h"

/* Two tensors of one name. */
typedef struct {
    const gguf_tensor *a, *b;
    bool is_identical; /* In type, shape and bytes. */
    bool is_measured;  /* `sums` is set. If only the number of rows differs, it covers the common rows. */
    bool is_unfolded;  /* Scales of rows and columns were fitted out first. */
    diff_sums sums;
    const char *fault;     /* One word for a kind of difference that was recognised, or NULL. */
    char explanation[192]; /* The same as a sentence. */
} diff_tensor;

typedef struct {
    const gguf_source *sources[2];
    diff_tensor *tensors; /* The worst first. */
    size_t count, identical;
    const gguf_tensor **unmatched[2]; /* Those that only A has, and only B. */
    size_t unmatched_count[2];
} diff_weights;

/* Free the result even after a failure. */
bool diff_compare_weights(const gguf_source *a, const gguf_source *b, diff_weights *out, const gguf_env *env,
                          gguf_error *err);
void diff_weights_free(diff_weights *weights);

static inline bool diff_shapes_agree(const diff_tensor *t) {
    return memcmp(t->a->shape, t->b->shape, sizeof t->a->shape) == 0;
}

/* The relative error; NaN where there is none, for shapes that do not match or values that are not finite. */
double diff_error_of(const diff_tensor *tensor);

/* The steps of diff_compare_weights(). */

/* Measures the differing tensors of the layers, if either model has folded scales. */
bool diff_measure_folded(diff_weights *weights, const gguf_env *env, gguf_error *err);
bool diff_find_faults(diff_weights *weights, const gguf_env *env, gguf_error *err);
void diff_set_fault(diff_tensor *tensor, const char *fault, const char *format, ...) GGUF_PRINTF(3);

/* Tensors with longer rows are measured, but not searched for scales or faults. */
enum { DIFF_LONGEST_ROW = 1 << 20 };

/* Decodes the first `columns` values, a whole number of blocks, of each of some rows. */
bool diff_read_rows(const gguf_source *source, const gguf_tensor *tensor, uint64_t first_row, size_t rows,
                    size_t columns, float *out, gguf_error *err);
/* How many rows to take at once for that. */
size_t diff_rows_at_once(const gguf_tensor *tensor);
/* How many threads may do so, under --max-memory and the usual limit. 0 is a failure. */
unsigned diff_workers(const gguf_env *env, gguf_error *err);

#endif
