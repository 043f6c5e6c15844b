/* A whole job: prepare, measure sensitivity, plan, write, verify, commit.
 *
 *     quantize_job job = { source, &request, env };
 *     ok = quantize_prepare(&job, err) && quantize_run(&job, err);
 *     ... job.outputs ...
 *     quantize_job_release(&job); */
#ifndef QUANT_PIPELINE_QUANTIZE_H
#define QUANT_PIPELINE_QUANTIZE_H

#include "quant/pipeline/prepare.h"
#include "quant/pipeline/report.h"

/* Bases the estimates of a prepared job on a measurement, unless its model is too small. Says which. */
bool quantize_time_kernels(const quantize_job *j);
/* Roughly how long it will take, if it has the cores to itself. With a target, that is for one pass. */
double quantize_seconds(quantize_job *j);
/* Both, and a note if that is more than a few seconds. */
void quantize_note_time(quantize_job *j);
/* No output gets its name before all are written and verified. */
bool quantize_run(quantize_job *j, gguf_error *err);

#endif
