/* A blob is checked once against the hash that names it. That is too slow for every run, and says nothing of
 * a part, so the same pass writes a file of sums for later reads:
 *
 *   u64 XXH3 of each chunk of the blob, of which the last may be short
 *   u64 the blob's size
 *
 * It is REPOSITORY/.ggufkit/HASH.xxh3 or, for a cache that cannot be written or that the user named by a
 * path, in the user's own cache. */
#ifndef CONVERT_HUB_SUMS_H
#define CONVERT_HUB_SUMS_H

#include "libgguf/support/outfile.h"
#include "libgguf/support/sha.h"

enum {
    HUB_CHUNK_BYTES = 1 << 14, /* A read pays for the whole chunks at its two ends. */
    HUB_SUMS_AT_ONCE = 256,
    HUB_SMALL_BLOB_BYTES = 1 << 16, /* Up to this size, a blob is hashed whenever it is opened. */
};

typedef struct {
    const char *repository; /* Its folder in the cache. */
    const char *hash;       /* The SHA-256 of the bytes, or git's SHA-1. */
    uint64_t size;
    bool is_input; /* It was named by a path, so its folder is left as it is. */
} hub_blob;

/* False if there are none for a blob of that size. */
bool hub_sums_open(gguf_infile *sums, const hub_blob *blob);
uint64_t hub_sum_of(const void *chunk, size_t size);

/* Takes a blob's bytes in order. Start from { 0 }. */
typedef struct {
    hub_blob blob;
    gguf_sha sha;
    uint64_t size;      /* Of the bytes so far. */
    gguf_outfile *sums; /* NULL if none are kept. */
    uint64_t unwritten[HUB_SUMS_AT_ONCE];
    char chunk[HUB_CHUNK_BYTES];
} hub_hasher;

/* May be called again, to start over. */
void hub_hasher_start(hub_hasher *hasher, const hub_blob *blob);
/* All of them together are no more than the blob's size. */
void hub_hasher_add(hub_hasher *hasher, const void *bytes, size_t size);
/* Adds the rest of a file that is no larger than the blob, with progress if `env` has a listener. */
bool hub_hasher_read(hub_hasher *hasher, const gguf_infile *file, const gguf_env *env, gguf_error *err);
/* Whether the bytes have the blob's hash. If so, their sums are kept. */
bool hub_hasher_finish(hub_hasher *hasher);
void hub_hasher_release(hub_hasher *hasher);

#endif
