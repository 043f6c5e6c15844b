/* --shard: an imatrix in parts, each from a shard of the chunks. A part is an imatrix file in its own right,
 * which also holds its sums unrounded, so that the set adds up to what one run gives. */
#ifndef IMATRIX_PARTS_H
#define IMATRIX_PARTS_H

#include "imatrix/imatrix.h"

/* Narrows `chunks` to the shard, which may be empty, and makes `m` that part of the job, to be kept at
 * `path`. If a part beside that is of the chunks `old`, from text_chunks_of_0_1(), the two are exchanged
 * first. */
bool imatrix_take_shard(imatrix *m, gguf_shard shard, const char *path, const run_model *model,
                        run_chunks *chunks, run_chunks *old, bool head, gguf_error *err);

/* Replaces the statistics of `m` by those of its part, which is at `path`. */
bool imatrix_read_part(imatrix *m, const char *path, gguf_env *env, gguf_error *err);
/* Adds to `m` the whole set of which the file at `path` is the part `named`. The others are found by name. */
bool imatrix_read_set(imatrix *m, const char *path, const gguf_job_part *named, gguf_env *env,
                      gguf_error *err);

#endif
