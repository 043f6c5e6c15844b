/* Naming, checking and writing the part of one shard. Its keys (split.h) tie it to the job, so that a shard
 * that is run again finds its work done, and parts of different jobs are never joined. */
#ifndef LIBGGUF_PART_H
#define LIBGGUF_PART_H

#include "libgguf/source.h"
#include "libgguf/split.h"

/* X.gguf, or the name of any of its parts, becomes X-00002-of-00005.gguf. Call it once all inputs are open:
 * it refuses an `output` that the parts could not be joined into. Release with free(). */
char *gguf_part_path(const char *output, gguf_shard shard, const gguf_env *env, gguf_error *err);

/* Opens the file by itself. If it is not that part, the error is GGUF_ERR_FORMAT, with `mismatch` as its
 * cause. */
gguf_source *gguf_part_open(const gguf_job_part *part, const char *path, const char *mismatch, gguf_env *env,
                            gguf_error *err);

/* NULL if the file is absent or damaged. The error is reported later, by the code that needs the file. */
gguf_source *gguf_part_peek(const char *path);
bool gguf_part_is_of_job(const char *path, uint64_t job);

/* Reads all of a file that was opened alone, and compares it with its hash. */
bool gguf_part_check_rows(const gguf_source *file, gguf_error *err);

/* Before writing: whether `path` holds that part already, intact. Any other file there is refused without
 * env->force. */
bool gguf_part_find(const gguf_job_part *part, const char *path, bool *is_done, const gguf_env *env,
                    gguf_error *err);
/* After writing has failed: a scheduler may retry a shard whose first worker is still running, and wins. */
bool gguf_part_is_done(const gguf_job_part *part, const char *path, const gguf_env *env);
/* Those two, around `write`. */
typedef bool gguf_part_writer(void *context, const char *path, gguf_error *err);
bool gguf_part_make(const gguf_job_part *part, const char *path, gguf_part_writer *write, void *context,
                    const gguf_env *env, gguf_error *err);

#endif
