/* The state of a job and of its outputs, which the steps in prepare.h, planning.h and writing.h advance. */
#ifndef QUANT_PIPELINE_JOB_H
#define QUANT_PIPELINE_JOB_H

#include "quant/pipeline/calibrate/calibrate.h"
#include "quant/pipeline/jobs/notes.h"
#include "quant/pipeline/plan/search.h"
#include "quant/pipeline/request.h"
#include "quant/pipeline/verify.h"
#include "run/model/overflow.h"

/* Set `request`, and zero the rest. It must not move while it has a writer. */
typedef struct {
    output_request request;
    quant_plan plan;
    uint64_t ceiling;    /* The budget, in bytes. */
    gguf_plan_size size; /* Until a budget's types are chosen, the most; with a target, the least. */
    forecast *forecasts; /* For each tensor, if sensitivity is measured for it. */
    char *path; /* Its first file, once that is begun. A dry run has it only to tell outputs apart. */
    verification verification;

    bool folds;
    bool is_unlabelled; /* general.file_type follows from the final types. */
    char *resume_path, *part_path;
    resume_file resume;
    gguf_outfile *plan_file;
    gguf_writer *writer; /* From writing to the commit. A part that was done already has none. */
} quantize_output;

/* Set the first three members, and `projector` if there is one. Zero the rest. */
typedef struct {
    gguf_source *source;
    quantize_request *request;
    gguf_env *env;
    gguf_source *projector; /* That of `source`, even if this job does not write it. */

    quantize_output projector_output;
    gguf_source *written_projector;
    bool keeps_projector;                     /* The same file is in its place already. */
    bool leaves_out_vision, leaves_out_audio; /* Towers of the checkpoint. The caller sets them. */

    quantize_output *outputs; /* One for each of the request's. */
    size_t output_count;
    run_model *model; /* The source, if the job has to run it. */
    run_chunks chunks, verification;
    text_identity text;   /* The calibration text's hash and size. */
    picture_set pictures; /* For calibration. */
    /* `chunks`, of which some begin with a picture's exchange. No tokens if none does. */
    run_chunks illustrated;
    size_t illustration_count; /* The first so many pictures are in them. */

    importance_table importance;
    run_peaks *peaks;         /* NULL until a plan has a type that may overflow. */
    size_t text_worth;        /* See rounding_text_worth(). */
    uint64_t fingerprints[2]; /* With --resume or --shard: the calibration's, without folding and with it. */
    job_progress progress;
    note_filter notes;
    kld_search search; /* With --target-kld. */
} quantize_job;

/* Discards what is not committed, except for a work file of --resume. */
void quantize_output_release(quantize_output *o);
/* Also after a failure, and before the source is closed. */
void quantize_job_release(quantize_job *j);

#endif
