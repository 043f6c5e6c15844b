/* llama.cpp's two imatrix formats, for imatrix_read() and imatrix_write(). Writers get the entries sorted by
 * name. */
#ifndef IMATRIX_FORMATS_H
#define IMATRIX_FORMATS_H

#include "imatrix/imatrix.h"
#include "libgguf/support/infile.h"

/* In GGUF each entry is two F32 tensors: NAME.in_sum2 [columns, experts] and NAME.counts [1, experts].
 * A part adds the sums as F64, in a tensor that llama.cpp ignores. */
#define IMATRIX_SUMS ".in_sum2"
#define IMATRIX_COUNTS ".counts"
#define IMATRIX_EXACT_SUMS ".in_sum2.f64"

/* Turns the `count` floats at the start of `values` into as many doubles. */
static inline void imatrix_widen(double *values, size_t count) {
    for (float narrow; count-- > 0; values[count] = narrow)
        memcpy(&narrow, (const char *)values + count * sizeof narrow, sizeof narrow);
}

/* `entries` are those of `m`, in the order wanted. `m` must outlive the result. */
gguf_source *imatrix_view(const imatrix *m, const imatrix_entry *entries, const char *path, gguf_error *err);

bool imatrix_read_gguf(imatrix *m, const gguf_source *file, gguf_error *err);
bool imatrix_write_gguf(const imatrix *m, const imatrix_entry *sorted, const char *path, const gguf_env *env,
                        gguf_error *err);

bool imatrix_read_dat(imatrix *m, const gguf_infile *file, gguf_error *err);
bool imatrix_write_dat(const imatrix *m, const imatrix_entry *sorted, const char *path, const gguf_env *env,
                       gguf_error *err);

#endif
