/* What ties the work files and parts of a calibration to their job. */
#ifndef QUANT_PIPELINE_JOBS_FINGERPRINT_H
#define QUANT_PIPELINE_JOBS_FINGERPRINT_H

#include "quant/pipeline/plan/recipe.h"
#include "run/model/chunks.h"

/* Covers the model, the tokens and the effort_mark(). Each of the `count` texts gets two, without folding and
 * then with it. It leaves out the version and the instruction set, since finished tensors are valid whatever
 * rounded them. Files keep it, so it must not change. */
bool fingerprint_calibration(const run_model *model, const run_chunks *texts, size_t count,
                             const char *effort, const quant_plan *plan, uint64_t *hashes, gguf_error *err);

#endif
