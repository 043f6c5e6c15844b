#include "libgguf/fingerprint.h"

#include <xxhash.h>

#include "libgguf/header.h"

void gguf_fingerprint_bytes(uint64_t *hash, const void *bytes, size_t size) {
    *hash = XXH3_64bits_withSeed(bytes, size, *hash);
}

bool gguf_fingerprint_header(uint64_t *hash, const gguf_keys *keys, const gguf_tensor *tensors, size_t count,
                             gguf_error *err) {
    gguf_buffer header = { 0 };
    gguf_header_encode(keys, tensors, count, GGUF_USUAL_ALIGNMENT, &header);
    bool ok = gguf_keys_finish(keys, err) && gguf_buffer_finish(&header, err);
    if (ok) gguf_fingerprint_bytes(hash, header.data, header.size);
    gguf_buffer_free(&header);
    return ok;
}

typedef struct {
    const gguf_source *source;
    const gguf_tensor *tensor;
    uint64_t *hashes;
    size_t count;
} hashing;

static bool add_rows(void *context, uint64_t first_row, uint64_t rows, void *buffer, gguf_error *err) {
    const hashing *h = context;
    if (!gguf_source_read(h->source, h->tensor, first_row, rows, buffer, err)) return false;
    for (size_t i = 0; i < h->count; i++)
        gguf_fingerprint_bytes(&h->hashes[i], buffer, (size_t)(rows * gguf_tensor_row_bytes(h->tensor)));
    return true;
}

bool gguf_fingerprint_tensor(uint64_t *hashes, size_t count, const gguf_source *source,
                             const gguf_tensor *tensor, gguf_error *err) {
    return gguf_tensor_walk(tensor, add_rows, &(hashing){ source, tensor, hashes, count }, err);
}

bool gguf_fingerprint_sample(uint64_t *hash, const gguf_source *source, const gguf_tensor *tensor,
                             gguf_error *err) {
    if (!gguf_tensor_values(tensor)) return true;
    uint64_t last = gguf_tensor_rows(tensor) - 1, rows[] = { 0, last / 2, last };
    void *row = gguf_alloc_aligned(1, (size_t)gguf_tensor_row_bytes(tensor), err);
    bool ok = row != NULL;
    for (size_t i = 0; ok && i < GGUF_COUNT_OF(rows); i++)
        ok = add_rows(&(hashing){ .source = source, .tensor = tensor, .hashes = hash, .count = 1 }, rows[i],
                      1, row, err);
    free(row);
    return ok;
}

uint64_t gguf_fingerprint_rows(const gguf_tensor *tensor, uint64_t first_row, uint64_t rows,
                               const void *data) {
    size_t size = (size_t)gguf_tensor_row_bytes(tensor);
    uint64_t seed = XXH64(tensor->name, strlen(tensor->name), tensor->dtype), sum = 0;
    for (uint64_t i = 0; i < rows; i++)
        sum += XXH64((const char *)data + i * size, size, seed + first_row + i);
    return sum;
}
