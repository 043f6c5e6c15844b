/* The thread pool. Tasks write plain memory, so ThreadSanitizer sees any ordering that the pool fails to
 * give. */
#include <sched.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "libgguf/support/pool.h"
#include "tests/unit/check.h"

enum { MOST_THREADS = 7, MOST_TASKS = 40, MANY_TASKS = 1000 };

typedef struct {
    unsigned workers;
    unsigned runs[MANY_TASKS];
    bool fails[MANY_TASKS];
    bool yields; /* Lets tasks overlap even on one core. */
    atomic_bool busy[MOST_THREADS];
    size_t tasks_of_worker[MOST_THREADS];
    atomic_uint bad_workers;
} loop;

static void count_task(void *context, size_t index, unsigned worker) {
    loop *l = context;
    l->runs[index]++;
    if (worker >= l->workers || atomic_exchange_explicit(&l->busy[worker], true, memory_order_relaxed)) {
        l->bad_workers++;
        return;
    }
    l->tasks_of_worker[worker]++;
    if (l->yields) sched_yield();
    atomic_store_explicit(&l->busy[worker], false, memory_order_relaxed);
}

static bool fallible_task(void *context, size_t index, unsigned worker, gguf_error *err) {
    count_task(context, index, worker);
    return !((const loop *)context)->fails[index] || gguf_fail(err, GGUF_ERR_FORMAT, "task %zu", index);
}

/* Tasks below `needed` ran once, those below `count` at most once, and no other. */
static void check_runs(check *t, const loop *l, size_t needed, size_t count) {
    size_t wrong = 0, total = 0, by_worker = 0;
    for (size_t i = 0; i < MANY_TASKS; i++) {
        wrong += l->runs[i] < (i < needed) || l->runs[i] > (i < count);
        total += l->runs[i];
    }
    for (size_t i = 0; i < MOST_THREADS; i++) by_worker += l->tasks_of_worker[i];
    check_that(t, !wrong, "%zu tasks ran too often or not at all", wrong);
    check_that(t, !l->bad_workers && by_worker == total, "a worker number was shared or out of range");
}

static void check_short_rounds(check *t, gguf_pool *pool) {
    for (int round = 0; round < 5000; round++) {
        bool computes = check_below(t, 2);
        loop l = { .workers = computes ? gguf_pool_cores(pool) : gguf_pool_threads(pool),
                   .yields = round % 500 == 1 };
        size_t count = check_below(t, (round % 16 ? MOST_TASKS : MANY_TASKS) + 1);
        if (round % 500 == 0)
            nanosleep(&(struct timespec){ .tv_nsec = 1000000 }, NULL); /* Helpers fall asleep. */
        if (computes)
            gguf_pool_run(pool, count, count_task, &l);
        else
            gguf_pool_try(pool, 0, count, fallible_task, &l, &(gguf_error){ 0 });
        check_runs(t, &l, count, count);
    }
}

static void check_failures(check *t, gguf_pool *pool, unsigned limit, size_t failures) {
    unsigned threads = gguf_pool_threads(pool);
    loop l = { .workers = limit ? GGUF_MIN(limit, threads) : threads, .yields = threads > 1 };
    size_t first = MOST_TASKS;
    for (size_t i = 0; i < failures; i++) {
        size_t index = check_below(t, MOST_TASKS);
        l.fails[index] = true;
        first = GGUF_MIN(first, index);
    }
    gguf_error err = { 0 }, wanted = { 0 };
    if (failures) gguf_error_set(&wanted, GGUF_ERR_FORMAT, "task %zu", first);
    bool ok = gguf_pool_try(pool, limit, MOST_TASKS, fallible_task, &l, &err);
    check_that(t, ok == !failures && err.status == wanted.status && strcmp(err.what, wanted.what) == 0,
               "on %u workers the error is \"%s\", not \"%s\"", l.workers, err.what, wanted.what);
    size_t needed = GGUF_MIN(first + 1, MOST_TASKS);
    check_runs(t, &l, needed, l.workers == 1 ? needed : MOST_TASKS);
}

typedef struct {
    unsigned threads;
    atomic_uint arrived, workers_seen;
} meeting;

/* Ends only once every thread is inside a task, so a helper that is never woken hangs the test. */
static void meet(void *context, size_t index, unsigned worker) {
    meeting *m = context;
    (void)index;
    m->workers_seen |= 1u << worker;
    for (m->arrived++; m->arrived < m->threads;) sched_yield();
}

static bool try_to_meet(void *context, size_t index, unsigned worker, gguf_error *err) {
    (void)err;
    meet(context, index, worker);
    return true;
}

static void check_pool_of(check *t, gguf_pool *pool, unsigned threads) {
    check_subject(t, "%s of %u", pool ? "a pool" : "no pool", threads);
    check_that(t, gguf_pool_threads(pool) == threads, "it has %u threads", gguf_pool_threads(pool));
    check_short_rounds(t, pool);
    for (unsigned limit = 0; limit <= threads + 1; limit++)
        for (size_t failures = 0; failures <= 12; failures += 4) check_failures(t, pool, limit, failures);
    meeting m = { .threads = threads };
    gguf_pool_try(pool, 0, threads, try_to_meet, &m, &(gguf_error){ 0 });
    check_that(t, m.workers_seen == (1u << threads) - 1, "not every worker took a task");
    m = (meeting){ .threads = gguf_pool_cores(pool) };
    gguf_pool_run(pool, m.threads, meet, &m);
    check_that(t, m.workers_seen == (1u << m.threads) - 1, "not every core took a task");
}

static void check_pools(check *t) {
    static const unsigned sizes[] = { 1, 2, MOST_THREADS };
    check_pool_of(t, NULL, 1);
    for (size_t i = 0; i < GGUF_COUNT_OF(sizes); i++) {
        gguf_error err;
        gguf_pool_destroy(gguf_pool_create(sizes[i], &err)); /* Before its helpers have even started. */
        gguf_pool *pool = gguf_pool_create(sizes[i], &err);
        check_require(pool, "no threads");
        check_pool_of(t, pool, sizes[i]);
        gguf_pool_destroy(pool);
    }
}

int main(int argc, char **argv) {
    alarm(300); /* A lost wake-up would hang. */
    static check_suite *const suites[] = { check_pools };
    return check_main(argc, argv, suites, GGUF_COUNT_OF(suites));
}
