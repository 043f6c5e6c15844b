#include "quant/pipeline/calibrate/progress.h"

#include <stdio.h>
#include <string.h>

#include "libgguf/support/memory.h"
#include "libgguf/support/platform.h"

enum { STEPS = 1000000 };

/* Until this much of a kind is done, the speed of the whole job counts for more than its own. And until this
 * much of the job is, the expected speed counts for more than that. */
static const double TRUSTED_FRACTION = 0.05;

static double fraction_done(const job_progress *p) {
    double all = 0, done = 0, elapsed = 0, left = 0;
    for (work_kind k = 0; k < WORK_KIND_COUNT; k++)
        all += p->cost[k], done += p->done[k], elapsed += p->seconds[k];
    if (!(done > 0 && elapsed > 0)) return 0;
    double trust = p->expected_seconds > 0 ? TRUSTED_FRACTION : 0,
           pace = (elapsed + trust * p->expected_seconds) / (done + trust * all);
    for (work_kind k = 0; k < WORK_KIND_COUNT; k++) {
        double prior = TRUSTED_FRACTION * p->cost[k];
        if (p->cost[k] > p->done[k])
            left += (p->cost[k] - p->done[k]) * (p->seconds[k] + prior * pace) / (p->done[k] + prior);
    }
    return elapsed / (elapsed + left);
}

/* The figure never falls, and only the end completes it. */
static void add(job_progress *p, work_kind kind, double cost, const char *detail) {
    pthread_mutex_lock(&p->lock);
    double now = gguf_platform_seconds();
    p->seconds[kind] += now - p->last_time;
    p->done[kind] += cost;
    p->last_time = now;
    uint64_t steps = GGUF_MAX(p->shown, (uint64_t)(fraction_done(p) * (STEPS - 1)));
    p->outer->advance(p->outer, steps - p->shown, detail);
    p->shown = steps;
    pthread_mutex_unlock(&p->lock);
}

void progress_add(job_progress *p, work_kind kind, double cost) {
    if (p->outer) add(p, kind, cost, NULL);
}

static void pass_note(gguf_listener *self, const char *text) {
    gguf_listener *outer = ((job_progress *)self)->outer;
    outer->note(outer, text);
}

static void begin_stage(gguf_listener *self, const char *label, uint64_t total, const char *unit) {
    job_progress *p = (job_progress *)self;
    (void)unit;
    p->stage_label = strcmp(label, p->label) == 0 ? "" : label;
    p->stage_scale = total ? p->cost[p->stage] / (double)total : 0;
}

static void advance_stage(gguf_listener *self, uint64_t amount, const char *detail) {
    job_progress *p = (job_progress *)self;
    char place[128];
    snprintf(place, sizeof place, "%s%s%s", p->stage_label, *p->stage_label && detail ? ", " : "",
             detail ? detail : "");
    add(p, p->stage, (double)amount * p->stage_scale, place);
}

static void end_stage(gguf_listener *self) { (void)self; }

void progress_open(job_progress *p, const char *label, gguf_env *env) {
    if (!env->listener) return;
    gguf_progress_begin(env, label, STEPS, NULL);
    p->listener = (gguf_listener){
        .note = pass_note, .begin = begin_stage, .advance = advance_stage, .end = end_stage
    };
    p->outer = env->listener;
    p->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    p->last_time = gguf_platform_seconds();
    p->label = label;
    p->stage_label = "";
    env->listener = &p->listener;
}

void progress_close(job_progress *p, bool is_done, gguf_env *env) {
    if (!p->outer) return;
    env->listener = p->outer;
    p->outer = NULL;
    if (is_done) gguf_progress_advance(env, STEPS - p->shown, NULL);
    gguf_progress_end(env);
}
