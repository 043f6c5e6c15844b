/* The names and keys of a model in several files. */
#ifndef LIBGGUF_SPLIT_H
#define LIBGGUF_SPLIT_H

#include "libgguf/keys.h"
#include "libgguf/support/env.h"
#include "libgguf/support/shard.h"

/* llama.cpp's keys do not tie a part to its set. This u64, in every part that we write, is a hash of the
 * tensors of all the parts, or the job's fingerprint if shards write them. */
#define GGUF_SPLIT_FINGERPRINT "split.fingerprint"

/* A key keeps a fingerprint's top 53 bits, which a JSON number holds exactly. */
enum { GGUF_SPLIT_DROPPED_BITS = 11 };
static inline uint64_t gguf_split_stored(uint64_t fingerprint) {
    return fingerprint >> GGUF_SPLIT_DROPPED_BITS;
}
void gguf_split_set_fingerprint(gguf_keys *keys, const char *name, uint64_t fingerprint);
uint64_t gguf_split_fingerprint(const gguf_keys *keys, const char *name);

/* `path` without ".gguf". */
gguf_str gguf_split_stem(const char *path);
/* "STEM-00002-of-00005.gguf" for number 1. Release with free(). */
char *gguf_split_path(gguf_str stem, size_t number, size_t count, gguf_error *err);
/* The number of parts that a path of that form claims, and its stem. 0 for any other path. */
size_t gguf_split_path_count(const char *path, gguf_str *stem);

/* The number of parts, at least 1. */
size_t gguf_split_count(const gguf_keys *keys);
/* Adds the keys of one part. The last of them is the fingerprint. */
void gguf_split_set_keys(gguf_keys *keys, size_t number, size_t count, size_t tensors, uint64_t fingerprint);
/* Whether `keys` are those of part `number` of the set whose first part has the keys `first`. */
bool gguf_split_check_part(const gguf_keys *keys, size_t number, const gguf_keys *first, gguf_error *err);

/* A part that a shard wrote also has these keys, which tie it to its job. */
#define GGUF_PART_KEYS "split.part."

typedef struct {
    gguf_shard shard;
    uint64_t job;    /* The job's fingerprint, the same in all its parts. */
    uint64_t inputs; /* A fingerprint of what only this shard reads, or 0. */
} gguf_job_part;

/* The last key is a hash of the file's own rows. It is set to 0, for the writer to fill in. */
void gguf_part_set_keys(gguf_keys *keys, const gguf_job_part *part);
/* The shard's count is 0 if no shard wrote these keys. */
gguf_job_part gguf_part_of(const gguf_keys *keys);
/* If `err` is about a missing or damaged part, makes its remedy the command that writes the part again.
 * `option` is "" or " --states". */
void gguf_part_advise(gguf_error *err, gguf_shard shard, const char *option);

#endif
