/* One figure of progress for a job of several stages.
 *
 * Each kind of work has an estimated cost. As the job goes on, the time that a kind has really taken corrects
 * its estimate, so the figure is a fraction of the job's time. */
#ifndef QUANT_PIPELINE_CALIBRATE_PROGRESS_H
#define QUANT_PIPELINE_CALIBRATE_PROGRESS_H

#include <pthread.h>

#include "libgguf/support/env.h"

typedef enum {
    WORK_HASHING,
    WORK_SENSITIVITY,
    WORK_ENCODING,  /* Without statistics. */
    WORK_RUNNING,   /* The text through the layers, with their statistics. */
    WORK_FACTORING, /* The Cholesky factorization of the statistics, and the gathering of an expert's. */
    WORK_ROUNDING,  /* With feedback. */
    WORK_VERIFYING,
    WORK_SOURCE_TOWER, /* These three verify with images. */
    WORK_WRITTEN_TOWER,
    WORK_AFTER_IMAGES,
    WORK_KIND_COUNT
} work_kind;

/* Start from { 0 }. Until it is open, it shows nothing. */
typedef struct {
    gguf_listener listener; /* Replaces `outer` in the env while this is open. */
    gguf_listener *outer;
    pthread_mutex_t lock;
    double cost[WORK_KIND_COUNT]; /* The caller sets them, and may revise those that have not begun. */
    double expected_seconds;      /* For all of those, or 0 if unknown. */
    double done[WORK_KIND_COUNT], seconds[WORK_KIND_COUNT];
    double last_time;
    uint64_t shown;
    const char *label, *stage_label;
    work_kind stage;    /* The kind of the next gguf_progress_begin(). The caller sets it. */
    double stage_scale; /* From the stage's units to cost. */
} job_progress;

/* Until it is closed, the stages that report to `env` add to the one figure. */
void progress_open(job_progress *p, const char *label, gguf_env *env);
/* Reports work that is not a stage of its own. Thread-safe. */
void progress_add(job_progress *p, work_kind kind, double cost);
void progress_close(job_progress *p, bool is_done, gguf_env *env);

#endif
