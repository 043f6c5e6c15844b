/* The names and keys of a model in several files. */
#ifndef LIBGGUF_SPLIT_H
#define LIBGGUF_SPLIT_H

#include "libgguf/keys.h"
#include "libgguf/support/env.h"

/* llama.cpp's keys do not tie a part to its set. This u64, in every part that we write, is a hash of the
 * tensors of all of them; or of the job, if they are written apart. */
#define GGUF_SPLIT_FINGERPRINT "split.fingerprint"

/* What a key keeps of a fingerprint: few enough bits for any reader of JSON. */
enum { GGUF_SPLIT_DROPPED_BITS = 11 };
static inline uint64_t gguf_split_stored(uint64_t fingerprint) {
    return fingerprint >> GGUF_SPLIT_DROPPED_BITS;
}
void gguf_split_set_fingerprint(gguf_keys *keys, const char *name, uint64_t fingerprint);

/* `path` without ".gguf". */
gguf_str gguf_split_stem(const char *path);
/* "STEM-00002-of-00005.gguf" for number 1. Release with free(). */
char *gguf_split_path(gguf_str stem, size_t number, size_t count, gguf_error *err);
/* The number of parts that a path of that form claims, and its stem. 0 for any other path. */
size_t gguf_split_path_count(const char *path, gguf_str *stem);

/* At least 1. */
size_t gguf_split_count(const gguf_keys *keys);
/* Adds the keys of one part. The last of them is the fingerprint. */
void gguf_split_set_keys(gguf_keys *keys, size_t number, size_t count, size_t tensors, uint64_t fingerprint);
/* Whether `keys` are those of part `number` of the set whose first part has the keys `first`. */
bool gguf_split_check_part(const gguf_keys *keys, size_t number, const gguf_keys *first, gguf_error *err);

#endif
