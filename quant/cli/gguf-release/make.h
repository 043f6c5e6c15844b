/* One calibration pass makes the missing rungs, and another pass the imatrix, in the work folder. */
#ifndef QUANT_CLI_GGUF_RELEASE_MAKE_H
#define QUANT_CLI_GGUF_RELEASE_MAKE_H

#include "quant/cli/gguf-release/job.h"

/* For all that is left to do, with the later steps. */
typedef struct {
    double seconds;
    uint64_t kept_bytes; /* What the folder grows by, if no rung is dropped. */
    uint64_t peak_bytes; /* The same with the work files. */
} release_estimate;

release_estimate make_estimate(release_job *j);
bool make_missing(release_job *j, gguf_error *err);

#endif
