/* Takes the place of the thread pool, to tell what a program would gain from cores that the machine lacks:
 *
 *     make build/traced/gguf-run && build/traced/gguf-run model.gguf -f prompt.txt -n 1 -t 32
 *
 * It runs every task on the calling thread, and gives its CPU time to the one of the -t workers that is free
 * first. So it finds serial stretches and uneven loops, but knows nothing of memory bandwidth or of the cost
 * of a wake-up. `addr2line -fe PROGRAM ADDRESS` names a loop's task. What comes before the first loop and
 * after the last is left out. */
#include <stdio.h>
#include <stdlib.h>

#include "libgguf/support/memory.h"
#include "libgguf/support/platform.h"
#include "libgguf/support/pool.h"

enum { MOST_SITES = 256, SHOWN_SITES = 12 };

struct gguf_pool {
    unsigned threads;
    double busy[]; /* Each worker's seconds in the loop at hand. */
};

/* The loops of one task. In seconds: the serial work before them, all their tasks, and their longest worker.
 */
typedef struct {
    uintptr_t task;
    size_t loops, tasks;
    double before, work, span;
} site;

static site sites[MOST_SITES];
static double last_end;
static gguf_pool *traced; /* The first, which is the program's. Others run beside it, and do not count. */

static site *site_of(uintptr_t task) {
    site *s = sites;
    while (s < sites + MOST_SITES - 1 && s->task && s->task != task) s++;
    s->task = task;
    return s;
}

static bool run_task(gguf_task *task, gguf_fallible_task *fallible, void *context, size_t index,
                     gguf_error *err) {
    if (!task) return fallible(context, index, 0, err);
    task(context, index, 0);
    return true;
}

static bool run_loop(gguf_pool *pool, unsigned workers, size_t count, gguf_task *task,
                     gguf_fallible_task *fallible, void *context, gguf_error *err) {
    bool ok = true;
    if (!pool || pool != traced) {
        for (size_t i = 0; ok && i < count; i++) ok = run_task(task, fallible, context, i, err);
        return ok;
    }
    site *s = site_of(task ? (uintptr_t)task : (uintptr_t)fallible);
    double start = gguf_platform_thread_seconds(), span = 0;
    if (last_end > 0) s->before += start - last_end;
    workers = workers ? GGUF_MIN(workers, pool->threads) : pool->threads;
    for (unsigned w = 0; w < workers; w++) pool->busy[w] = 0;
    for (size_t i = 0; ok && i < count; i++) {
        unsigned first_free = 0;
        for (unsigned w = 1; w < workers; w++)
            if (pool->busy[w] < pool->busy[first_free]) first_free = w;
        ok = run_task(task, fallible, context, i, err);
        double end = gguf_platform_thread_seconds();
        pool->busy[first_free] += end - start;
        span = GGUF_MAX(span, pool->busy[first_free]);
        s->work += end - start;
        start = end;
    }
    s->loops++, s->tasks += count, s->span += span;
    last_end = start;
    return ok;
}

static double seconds_lost(const site *s) { return s->before + s->span - s->work / traced->threads; }

static int most_lost_first(const void *a, const void *b) {
    return (seconds_lost(a) < seconds_lost(b)) - (seconds_lost(a) > seconds_lost(b));
}

static void report(void) {
    site all = { 0 };
    qsort(sites, MOST_SITES, sizeof *sites, most_lost_first);
    fprintf(stderr, "%10s %8s %8s %10s %10s %10s\n", "task", "loops", "tasks", "before, ms", "work, ms",
            "span, ms");
    for (const site *s = sites; s < sites + MOST_SITES; s++) {
        all.before += s->before, all.work += s->work, all.span += s->span;
        if (s < sites + SHOWN_SITES && s->loops)
            fprintf(stderr, "%#10zx %8zu %8zu %10.1f %10.1f %10.1f\n", (size_t)s->task, s->loops,
                    s->tasks / s->loops, 1e3 * s->before, 1e3 * s->work, 1e3 * s->span);
    }
    double total = all.before + all.work;
    fprintf(stderr,
            "%.2f s of CPU time, of which %.2f%% is serial: %u cores could be %.1f times as fast as one\n",
            total, 100 * all.before / total, traced->threads, total / (all.before + all.span));
}

gguf_pool *gguf_pool_create(unsigned threads, gguf_error *err) {
    gguf_pool *pool = gguf_alloc(1, sizeof *pool + threads * sizeof *pool->busy, err);
    if (pool) pool->threads = threads;
    if (!traced) traced = pool;
    return pool;
}

void gguf_pool_destroy(gguf_pool *pool) {
    if (pool && pool == traced) report();
    free(pool);
}

unsigned gguf_pool_threads(const gguf_pool *pool) { return pool ? pool->threads : 1; }

unsigned gguf_pool_cores(const gguf_pool *pool) { return gguf_pool_threads(pool); }

void gguf_pool_run(gguf_pool *pool, size_t count, gguf_task *task, void *context) {
    run_loop(pool, 0, count, task, NULL, context, NULL);
}

void gguf_pool_start(gguf_pool *pool, size_t count, gguf_task *task, void *context) {
    double start = gguf_platform_thread_seconds();
    run_loop(NULL, 0, count, task, NULL, context, NULL);
    if (last_end > 0) last_end += gguf_platform_thread_seconds() - start;
    (void)pool;
}

void gguf_pool_wait(gguf_pool *pool) { (void)pool; }

bool gguf_pool_try(gguf_pool *pool, unsigned workers, size_t count, gguf_fallible_task *task, void *context,
                   gguf_error *err) {
    return run_loop(pool, workers, count, NULL, task, context, err);
}
