/* Version 0.1.0 had less built-in text, and a job that it began goes on with that. */
#ifndef QUANT_PIPELINE_OLD_TEXT_H
#define QUANT_PIPELINE_OLD_TEXT_H

#include "quant/pipeline/job.h"

typedef struct {
    run_chunks chunks;
    text_identity identity;
} old_text;

/* It has no chunks if that version could not have begun this job. Release `chunks.tokens` with free(). */
bool old_text_read(const quantize_job *j, old_text *old, gguf_error *err);
/* Exchanges the job's chunks for those of `old`, and drops its images, as that version had none. */
bool old_text_take(quantize_job *j, old_text *old, gguf_error *err);

#endif
