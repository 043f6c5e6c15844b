/* The first half of a gguf-quantize job: whatever could refuse it is checked before any work is done. */
#ifndef QUANT_PIPELINE_PREPARE_H
#define QUANT_PIPELINE_PREPARE_H

#include "quant/pipeline/calibrate/calibrate.h"
#include "quant/pipeline/request.h"

/* Set the first four members, and zero the rest. */
typedef struct {
    gguf_source *source;
    quantize_request *request;
    quantize_result *result;
    gguf_env *env;
    run_model *model; /* The source, if the job has to run it. */
    run_chunks chunks, verification;
    text_identity text; /* The calibration text's hash and size. */
    rounding_settings settings;
    uint64_t fingerprints[2]; /* With --resume or --shard: the calibration's, indexed by settings.folds. */
    char *resume_path, *part_path;
    resume_file resume;
    job_progress progress;
    bool is_unlabelled; /* general.file_type follows from the final types. */
    uint64_t ceiling;   /* The budget, in bytes. */
    gguf_outfile *plan_file;
    gguf_writer *writer;
} quantize_job;

/* Checks the source and the memory, reads the texts if `with_texts` is set, drafts the plan, and names the
 * outputs. The types that a budget decides are still open. */
bool quantize_prepare(quantize_job *j, bool with_texts, gguf_error *err);
/* Also after a failure. Unless `is_done`, a work file of --resume is kept. */
void quantize_job_release(quantize_job *j, bool is_done);

#endif
