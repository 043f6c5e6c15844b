/* The file that one shard of a job writes. Its keys tie it to the job, so that a shard that is run again
 * finds its work done, and parts of different jobs are never joined. */
#ifndef LIBGGUF_PART_H
#define LIBGGUF_PART_H

#include "libgguf/source.h"
#include "libgguf/support/env.h"
#include "libgguf/support/shard.h"

#define GGUF_PART_KEYS "split.part."

typedef struct {
    gguf_shard shard;
    uint64_t job;    /* A fingerprint, on which all the parts agree. */
    uint64_t inputs; /* One of what only this shard reads, or 0. */
} gguf_job_part;

/* X.gguf, or the name of any of its parts, becomes X-00002-of-00005.gguf. Call it once all inputs are open:
 * it refuses an `output` that the parts could not be joined into. Release with free(). */
char *gguf_part_path(const char *output, gguf_shard shard, const gguf_env *env, gguf_error *err);

/* The last of them is a hash of the file's own rows, as 0, for the writer to fill in. */
void gguf_part_set_keys(gguf_keys *keys, const gguf_job_part *part);
/* The shard's count is 0 if the keys are not those of a part. */
gguf_job_part gguf_part_of(const gguf_keys *keys);
/* Opens the file by itself. If it is not that part, the error is GGUF_ERR_FORMAT, with `mismatch` as its
 * cause. */
gguf_source *gguf_part_open(const gguf_job_part *part, const char *path, const char *mismatch, gguf_env *env,
                            gguf_error *err);

/* Reads all of a file that was opened alone, and compares it with its hash. */
bool gguf_part_check_rows(const gguf_source *file, gguf_error *err);
/* Gives an error in reading a part the remedy of making it again. `option` is "" or " --states". */
void gguf_part_advise(gguf_error *err, gguf_shard shard, const char *option);

/* Calls `write` unless `path` holds that very part, whole, or comes to hold it meanwhile through another
 * process. Any other file there is refused without env->force. */
typedef bool gguf_part_writer(void *context, const char *path, gguf_error *err);
bool gguf_part_make(const gguf_job_part *part, const char *path, gguf_part_writer *write, void *context,
                    const gguf_env *env, gguf_error *err);

#endif
