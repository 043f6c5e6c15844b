/* Work files of jobs with a budget. Another version or another CPU may choose other types for the same
 * job, and finished layers must keep the ones that they have. */
#ifndef QUANT_PIPELINE_TAKEOVER_H
#define QUANT_PIPELINE_TAKEOVER_H

#include "quant/pipeline/calibrate.h"
#include "quant/pipeline/survey.h"

/* Before the survey. The first release listed no types, and without them its fingerprint cannot be checked;
 * but its contents can. If `path` is such a file, with this model's weights and this text's states, this
 * fixes the types of its finished tensors in `plan` and sets c->journal->is_recognized. */
bool takeover_recognize(const calibration *c, const char *path, quant_plan *plan, gguf_error *err);

/* After the allocation. If `path` belongs to this model and text, and lists other types that meet the same
 * request, they replace those of `plan`. */
bool takeover_plan(const calibration *c, const char *path, const forecast *forecasts, uint64_t ceiling,
                   quant_plan *plan, gguf_error *err);

#endif
