/* One run of gguf-release. Its steps, in order, are identity.h, projector.h, inventory.h, make.h, measure.h
 * and publish.h.
 */
#ifndef QUANT_CLI_GGUF_RELEASE_JOB_H
#define QUANT_CLI_GGUF_RELEASE_JOB_H

#include "libgguf/program/cli.h"
#include "quant/cli/common/projector.h"
#include "quant/cli/gguf-release/folder.h"
#include "quant/cli/gguf-release/origin.h"
#include "quant/pipeline/job.h"

/* The Hub stores larger files, but huggingface_hub does not download them over plain HTTP. */
#define JOB_SPLIT_MAX_SIZE UINT64_C(50000000000)
#define JOB_IMATRIX "imatrix.gguf"
#define JOB_IMATRIX_LABEL "imatrix"

typedef struct {
    const char *output, *mixes, *sizes, *field, *effort;
    gguf_strings files, verify_files;
    int64_t context, chunks, verify_chunks;
    bool resume, no_resume, allow_requantize, dry_run;
    projector_options projector;
} release_options;

/* One size of the model, on its way into the release. */
typedef struct {
    const char *label;
    quantize_output output; /* What its file should be. Only the request is set until it has a draft. */
    gguf_source *file;      /* One that has the right tensors, or NULL. */
    bool is_staged;         /* That file still waits in the work folder. */
    bool needs_mending;     /* It has other keys, parts or a name than it should. */
    bool may_be_dropped, is_dropped;
} rung;

typedef struct {
    const cli *app;
    const release_options *options;
    release_folder folder;
    release_origin origin;
    char *name; /* What the files' names begin with. */
    gguf_sha_text weights;

    output_list list; /* The outputs that were asked for, and then those that earlier runs have added. */
    rung *rungs;      /* One for each of them. */
    bool is_default_ladder;
    rung *recommended;

    quantize_request request;
    quantize_job pass;             /* It has the source and the texts. Its outputs are the missing rungs. */
    uint64_t calibration, scoring; /* Fingerprints of all that decides the tensors, and their scores. */
    const char *staging;           /* Where the files of this calibration wait. */
    state_file projector;          /* Its record, less the hash. The name is NULL if there is none. */
    const char *projector_path;    /* In the release. */
    bool lacks_imatrix, lacks_projector;
} release_job;

static inline rung *job_rungs_end(const release_job *j) { return j->rungs ? j->rungs + j->list.count : NULL; }
static inline bool rung_is_missing(const rung *r) { return !r->file && !r->is_dropped; }

/* The rung's stored score, or NULL. */
state_score *job_score_of(const release_job *j, const rung *r);
/* Gives the rung that file in the place of any other. */
bool job_open_file(rung *r, const char *path, gguf_error *err);
/* For a file in the work folder, which is named after its label alone: its name in the release. */
const char *job_public_name(release_job *j, const char *path, gguf_error *err);

const char *job_staged_imatrix(release_job *j, gguf_error *err);

void job_release(release_job *j);

#endif
