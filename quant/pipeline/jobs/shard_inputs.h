/* --states. A share of the layers needs the states that enter its first one, and working them out alone means
 * running all the text through all the layers before it. So a first round divides that by text: each worker
 * runs its chunks through the model, and saves their states wherever a share begins, and at the end for the
 * head.
 *
 * Its file is a GGUF named PART.states, with an F32 tensor "states.LAYER" that has a row for each chunk.
 * The last tensor, "checksums", has an I64 for each of those, so that a reader can check just what it needs.
 */
#ifndef QUANT_PIPELINE_JOBS_SHARD_INPUTS_H
#define QUANT_PIPELINE_JOBS_SHARD_INPUTS_H

#include "quant/pipeline/plan/recipe.h"
#include "run/model/chunks.h"

typedef struct {
    const run_model *model;
    const run_chunks *chunks;
    const quant_plan *plan; /* Divided into shares. */
    const char *part_path;  /* Of the plan's own share. */
} states_job;

/* That of share `number`, given any part's path. Release with free(). */
char *states_path(const char *part_path, uint32_t number, gguf_error *err);
/* Not the parts' own: a copy of a part under this name must not pass for its states. */
static inline uint64_t states_fingerprint(uint64_t of_parts) { return ~of_parts; }

/* Writes the file of the plan's share, unless it is done. Release `*path` with free(). */
bool states_save(const states_job *job, char **path, uint64_t *bytes, gguf_error *err);

/* Whether every share has saved its states. If only some have, a note says so. */
bool states_find(const states_job *job, bool *found, gguf_error *err);
/* Those of all chunks that enter `layer`: the first of a share, or one past the last of the model. */
bool states_load(const states_job *job, size_t layer, float *states, gguf_error *err);

#endif
