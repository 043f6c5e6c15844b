/* Quick hashes that tell one job from another. Each call adds to a hash that starts as 0. Files keep them, so
 * they must not change. */
#ifndef LIBGGUF_FINGERPRINT_H
#define LIBGGUF_FINGERPRINT_H

#include "libgguf/source.h"

void gguf_fingerprint_bytes(uint64_t *hash, const void *bytes, size_t size);
bool gguf_fingerprint_header(uint64_t *hash, const gguf_keys *keys, const gguf_tensor *tensors, size_t count,
                             gguf_error *err);
/* Adds all the tensor's bytes to each of `count` hashes. */
bool gguf_fingerprint_tensor(uint64_t *hashes, size_t count, const gguf_source *source,
                             const gguf_tensor *tensor, gguf_error *err);
/* Adds only its first, middle and last rows, which is enough to tell two checkpoints apart. */
bool gguf_fingerprint_sample(uint64_t *hash, const gguf_source *source, const gguf_tensor *tensor,
                             gguf_error *err);

/* The sum of the rows' hashes. Sums can be added up in any order, so rows may arrive in any order. */
uint64_t gguf_fingerprint_rows(const gguf_tensor *tensor, uint64_t first_row, uint64_t rows,
                               const void *data);

#endif
