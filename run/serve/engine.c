#include "run/serve/engine.h"

#include <time.h>

#define MOST_UNREAD_BYTES (64 * GGUF_MIB)

bool serve_engine_init(serve_engine *e, serve_models *models, size_t most_jobs, gguf_error *err) {
    *e = (serve_engine){ models, most_jobs, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER };
    return (e->figures = gguf_alloc(models->count, sizeof *e->figures, err)) != NULL;
}

void serve_engine_free(serve_engine *e) { free(e->figures); }

static void append(serve_ticket **list, serve_ticket *more) {
    while (*list) list = &(*list)->next;
    *list = more;
}

/* Under the lock. */
static void update_figures(serve_engine *e) {
    for (size_t i = 0; i < e->models->count; i++) {
        const serve_model *m = &e->models->items[i];
        const run_scheduler *s = &m->scheduler;
        double *f = e->figures[i];
        f[SERVE_PROMPT_TOKENS] = (double)(s->throughputs[RUN_PROMPT].tokens + m->embedded_tokens);
        f[SERVE_CACHED_TOKENS] = (double)s->cached_tokens;
        f[SERVE_DECODED_TOKENS] = (double)s->throughputs[RUN_GENERATED].tokens;
        f[SERVE_PROMPT_SECONDS] = s->throughputs[RUN_PROMPT].seconds;
        f[SERVE_DECODING_SECONDS] = s->throughputs[RUN_GENERATED].seconds;
        f[SERVE_RUNNING] = (double)s->admitted;
        f[SERVE_WAITING] = (double)(s->requests - s->admitted);
        f[SERVE_CACHE_BYTES] = m->runner ? (double)(s->room - m->runner->room) : 0;
    }
}

/* Adds the jobs that have arrived to the list. Returns false when it is time to stop. */
static bool wait_for_jobs(serve_engine *e, serve_ticket **list) {
    pthread_mutex_lock(&e->lock);
    update_figures(e);
    while (!e->jobs && !e->is_stopping) pthread_cond_wait(&e->has_work, &e->lock);
    append(list, e->arrived);
    e->arrived = NULL;
    pthread_mutex_unlock(&e->lock);
    return *list != NULL;
}

static bool is_wanted(serve_engine *e, const serve_ticket *t) {
    pthread_mutex_lock(&e->lock);
    bool is_cancelled = t->is_cancelled, is_behind = t->written.size > MOST_UNREAD_BYTES;
    pthread_mutex_unlock(&e->lock);
    return !is_cancelled &&
           (!is_behind ||
            serve_refuse(&t->job->fault, "stream", "the stream is read too slowly; read it as it comes"));
}

static void swap(gguf_buffer *a, gguf_buffer *b) {
    gguf_buffer first = *a;
    *a = *b;
    *b = first;
}

/* Once it is done, the ticket may be gone at any moment. */
static void publish(serve_engine *e, serve_ticket *t, bool is_done) {
    serve_job *job = t->job;
    pthread_mutex_lock(&e->lock);
    if (t->written.size) {
        gguf_buffer_append(&t->written, job->output.data, job->output.size);
        t->written.failed |= job->output.failed;
    } else {
        swap(&t->written, &job->output);
    }
    job->output.size = 0;
    t->is_done = is_done;
    e->jobs -= is_done;
    if (is_done) update_figures(e);
    pthread_cond_signal(&t->changed);
    pthread_mutex_unlock(&e->lock);
}

/* The job that did the long work goes to the end, so that they take turns. */
static void advance_jobs(serve_engine *e, serve_ticket **list) {
    serve_ticket *worker = NULL;
    bool may_work = true;
    for (serve_ticket **link = list, *t; (t = *link);) {
        serve_job *job = t->job;
        bool might_work = may_work, goes_on = is_wanted(e, t) && job->kind->advance(job, &may_work);
        if (!goes_on && job->kind->stop) job->kind->stop(job);
        if (goes_on && might_work && !may_work) worker = t;
        if (goes_on && t != worker)
            link = &t->next;
        else
            *link = t->next, t->next = NULL;
        if (!goes_on || (job->request.streams && job->output.size)) publish(e, t, !goes_on);
    }
    append(list, worker);
}

void serve_engine_run(serve_engine *e) {
    size_t turn = 0, count = e->models->count;
    for (serve_ticket *list = NULL; wait_for_jobs(e, &list);) {
        advance_jobs(e, &list);
        for (size_t tried = 0; tried < count; tried++) {
            serve_model *m = &e->models->items[turn++ % count];
            if (m->runner && run_scheduler_step(&m->scheduler)) break;
        }
    }
}

void serve_engine_stop(serve_engine *e) {
    pthread_mutex_lock(&e->lock);
    e->is_stopping = true;
    pthread_cond_signal(&e->has_work);
    pthread_mutex_unlock(&e->lock);
}

size_t serve_engine_figures(serve_engine *e, serve_figures *out) {
    pthread_mutex_lock(&e->lock);
    memcpy(out, e->figures, e->models->count * sizeof *out);
    size_t jobs = e->jobs;
    pthread_mutex_unlock(&e->lock);
    return jobs;
}

bool serve_engine_submit(serve_engine *e, serve_ticket *t, serve_job *job) {
    *t = (serve_ticket){ job, PTHREAD_COND_INITIALIZER };
    pthread_mutex_lock(&e->lock);
    if (e->is_stopping)
        serve_fail(&job->fault, SERVE_UNAVAILABLE, "shutting_down", NULL, "the server is shutting down");
    else if (e->jobs == e->most_jobs)
        serve_fail(&job->fault, SERVE_TOO_MANY, "queue_full", NULL,
                   "%zu requests are running or waiting already; try again later, or raise --queue", e->jobs);
    bool ok = !job->fault.status;
    if (ok) append(&e->arrived, t);
    e->jobs += ok;
    pthread_cond_signal(&e->has_work);
    pthread_mutex_unlock(&e->lock);
    return ok;
}

bool serve_engine_receive(serve_engine *e, serve_ticket *t, double seconds, gguf_buffer *out) {
    enum { BILLION = 1000000000 };
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t nanoseconds = now.tv_nsec + (int64_t)(seconds * BILLION);
    struct timespec until = { now.tv_sec + nanoseconds / BILLION, nanoseconds % BILLION };
    pthread_mutex_lock(&e->lock);
    if (!t->is_done && !t->written.size) pthread_cond_timedwait(&t->changed, &e->lock, &until);
    swap(out, &t->written);
    bool is_done = t->is_done;
    pthread_mutex_unlock(&e->lock);
    return is_done;
}

void serve_engine_withdraw(serve_engine *e, serve_ticket *t) {
    pthread_mutex_lock(&e->lock);
    t->is_cancelled = true;
    while (!t->is_done) pthread_cond_wait(&t->changed, &e->lock);
    pthread_mutex_unlock(&e->lock);
    pthread_cond_destroy(&t->changed);
    gguf_buffer_free(&t->written);
}
