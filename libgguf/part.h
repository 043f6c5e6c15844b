/* The file that one share of a job writes. Its keys tie it to the job, so that a share that is run again
 * finds its work done, and parts of different jobs are never joined. */
#ifndef LIBGGUF_PART_H
#define LIBGGUF_PART_H

#include "libgguf/keys.h"
#include "libgguf/support/env.h"
#include "libgguf/support/share.h"

#define GGUF_PART_KEYS "split.part."

typedef struct {
    gguf_share share;
    uint64_t job;    /* A fingerprint, on which all the parts agree. */
    uint64_t inputs; /* One of what only this share reads, or 0. */
} gguf_job_part;

/* X.gguf becomes X-00002-of-00005.gguf, unless it ends so already. Release with free(). */
char *gguf_part_path(const char *output, gguf_share share, gguf_error *err);

void gguf_part_set_keys(gguf_keys *keys, const gguf_job_part *part);
/* The share's count is 0 if the keys are not those of a part. */
gguf_job_part gguf_part_of(const gguf_keys *keys);
bool gguf_part_equal(const gguf_job_part *a, const gguf_job_part *b);

/* Calls `write` unless `path` holds that very part, whole, or comes to hold it meanwhile through another
 * process. Any other file there is refused. With env->force it always writes. */
typedef bool gguf_part_writer(void *context, const char *path, gguf_error *err);
bool gguf_part_make(const gguf_job_part *part, const char *path, gguf_part_writer *write, void *context,
                    const gguf_env *env, gguf_error *err);

#endif
