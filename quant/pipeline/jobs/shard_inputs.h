/* --states. A shard's inputs are the hidden states that enter its first layer. Computing them alone means
 * running all the text through all the layers before it. So a first round divides that by text: each worker
 * runs its chunks through the model, and saves their states wherever a shard begins, and at the end for the
 * head.
 *
 * Its file is a GGUF named PART.states, with an F32 tensor "states.LAYER" that has a row for each chunk.
 * The last tensor, "checksums", has an I64 for each of those, so that a reader can check just what
 * it needs. */
#ifndef QUANT_PIPELINE_JOBS_SHARD_INPUTS_H
#define QUANT_PIPELINE_JOBS_SHARD_INPUTS_H

#include "quant/pipeline/plan/recipe.h"
#include "run/model/chunks.h"

typedef struct {
    const run_model *model;
    const run_chunks *chunks;
    const quant_plan *plan; /* Divided into shards. */
    const char *part_path;  /* The part that this shard writes. */
    quant_precision precision;
} shard_inputs;

/* The path of shard `number`'s file, given any part's path. Release with free(). */
char *shard_inputs_path(const char *part_path, uint32_t number, gguf_error *err);
/* It differs from the parts' fingerprint, so that a part copied to this name is refused. */
static inline uint64_t shard_inputs_fingerprint(uint64_t of_parts) { return ~of_parts; }

/* Writes the file of the plan's shard, unless it is done. Release `*path` with free(). */
bool shard_inputs_save(const shard_inputs *job, char **path, uint64_t *bytes, gguf_error *err);

/* Whether every shard has saved its states. If only some have, a note says so. */
bool shard_inputs_find(const shard_inputs *job, bool *found, gguf_error *err);
/* Loads all the chunks' states at the input of `layer`, which is a shard's first, or one past the model's
 * last. */
bool shard_inputs_load(const shard_inputs *job, size_t layer, float *states, gguf_error *err);

#endif
