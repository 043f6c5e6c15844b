/* --shard: a plan divided among workers. Each writes one part of an ordinary split model. */
#ifndef QUANT_PIPELINE_JOBS_SHARD_H
#define QUANT_PIPELINE_JOBS_SHARD_H

#include "quant/pipeline/plan/recipe.h"

/* Gives each tensor of the plan to a shard, and makes the plan write only those of its `own`. A calibrated
 * job is divided between layers. */
void shard_divide(quant_plan *plan, gguf_shard own, bool calibrates);

typedef struct {
    const char *part_path; /* The part that this shard writes. */
    const gguf_source *source;
    bool calibrates;
    uint64_t calibration; /* From fingerprint_calibration(). */
    const gguf_env *env;
} shard_job;

/* Whether version 0.1.0 left a part or shard inputs of that calibrated job. */
bool shard_job_is_of_0_1(const quant_plan *plan, const shard_job *job, bool *found, gguf_error *err);
/* Sets the fingerprints of the finished plan's part. */
bool shard_identify(quant_plan *plan, const shard_job *job, gguf_error *err);

#endif
