/* The one thread that runs the models, and the way to it from the clients' threads. It never waits for a
 * client: what a job has written is kept until its client takes it. */
#ifndef RUN_SERVE_ENGINE_H
#define RUN_SERVE_ENGINE_H

#include <pthread.h>

#include "run/serve/job.h"

/* A job in the engine. It must not move. */
typedef struct serve_ticket serve_ticket;
struct serve_ticket {
    serve_job *job;
    pthread_cond_t changed;
    gguf_buffer written; /* These three are under the engine's lock. */
    bool is_done, is_cancelled;
    serve_ticket *next;
};

/* The figures of a model, as of the last pass. */
typedef enum {
    SERVE_PROMPT_TOKENS,
    SERVE_CACHED_TOKENS,
    SERVE_DECODED_TOKENS,
    SERVE_PROMPT_SECONDS,
    SERVE_DECODING_SECONDS,
    SERVE_RUNNING,
    SERVE_WAITING,
    SERVE_CACHE_BYTES,
    SERVE_FIGURE_COUNT
} serve_figure;

typedef double serve_figures[SERVE_FIGURE_COUNT];

typedef struct {
    serve_models *models;
    size_t most_jobs;
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    serve_ticket *arrived; /* Those that the engine has not seen yet, in order. */
    size_t jobs;
    bool is_stopping;
    serve_figures *figures; /* For each model. */
} serve_engine;

bool serve_engine_init(serve_engine *e, serve_models *models, size_t most_jobs, gguf_error *err);
void serve_engine_free(serve_engine *e);
/* Returns after serve_engine_stop(), once no job is left. */
void serve_engine_run(serve_engine *e);

/* The rest is for other threads. */

void serve_engine_stop(serve_engine *e);
/* Copies the figures of each model, and returns the number of jobs. */
size_t serve_engine_figures(serve_engine *e, serve_figures *out);

/* After a success, the job is the engine's until it is done or withdrawn. A failure is the job's fault. */
bool serve_engine_submit(serve_engine *e, serve_ticket *ticket, serve_job *job);
/* Waits at most that long for output, which it swaps with the empty buffer `out`. Output comes before the end
 * only if the job streams. Returns whether the job is done. */
bool serve_engine_receive(serve_engine *e, serve_ticket *ticket, double seconds, gguf_buffer *out);
/* Must follow every submission. It cancels a job that is not done, which takes at most a pass. */
void serve_engine_withdraw(serve_engine *e, serve_ticket *ticket);

#endif
