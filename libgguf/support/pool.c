#include "libgguf/support/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "libgguf/support/memory.h"
#include "libgguf/support/platform.h"

enum { STACK_BYTES = 1 << 20 }; /* The default of 8 MiB per thread would count against a data limit. */

/* A forward pass starts a loop every few microseconds, far less than a sleep and a wake-up take, so a thread
 * first waits by spinning. Each wait that outlasts the longest spin halves its spin limit. So on a CPU that
 * is shared or throttled, and between long tasks, it soon sleeps at once. */
static const double MAX_SPIN = 200e-6, MIN_SPIN = 3e-6;

typedef struct {
    gguf_pool *pool;
    pthread_t thread;
    unsigned number;
} helper;

struct gguf_pool {
    alignas(64) atomic_size_t next; /* The first task that nobody has taken. */
    alignas(64) atomic_uint round;  /* Odd while a loop is open to helpers. */
    alignas(64) atomic_uint active; /* Helpers that may be reading the loop below. */
    alignas(64) atomic_uint sleepers;
    gguf_task *task; /* NULL tells the helpers to end. */
    void *context;
    size_t count;
    unsigned workers, threads;
    bool is_oversubscribed; /* More threads than cores: spinning would keep a working thread off its core. */
    double spin_limit;      /* The calling thread's, in seconds. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    helper *helpers;
};

static bool round_opened(gguf_pool *pool, unsigned last_round) {
    unsigned round = atomic_load(&pool->round);
    return round != last_round && round % 2;
}

static bool helpers_left(gguf_pool *pool, unsigned unused) {
    (void)unused;
    return atomic_load(&pool->active) == 0;
}

static void cpu_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void await(gguf_pool *pool, bool (*ready)(gguf_pool *, unsigned), unsigned argument,
                  double *spin_limit) {
    if (ready(pool, argument)) return;
    double start = gguf_platform_seconds();
    while (!pool->is_oversubscribed && gguf_platform_seconds() - start < *spin_limit) {
        for (int i = 0; i < 64; i++, cpu_relax()) {
            if (!ready(pool, argument)) continue;
            *spin_limit = MAX_SPIN;
            return;
        }
        sched_yield(); /* On a shared core, let the thread that we wait for run. */
    }
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleepers, 1);
    while (!ready(pool, argument)) pthread_cond_wait(&pool->changed, &pool->lock);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->lock);
    *spin_limit = gguf_platform_seconds() - start < MAX_SPIN ? MAX_SPIN : GGUF_MAX(*spin_limit / 2, MIN_SPIN);
}

static void wake_sleepers(gguf_pool *pool) {
    if (!atomic_load(&pool->sleepers)) return;
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
}

static void take_tasks(gguf_pool *pool, unsigned worker) {
    if (worker >= pool->workers) return;
    for (size_t index; (index = atomic_fetch_add(&pool->next, 1)) < pool->count;)
        pool->task(pool->context, index, worker);
}

/* A helper counts itself as active and then checks whether the loop is still open, so the caller never waits
 * for one that was too late to take a task. */
static void *helper_main(void *argument) {
    const helper *self = argument;
    gguf_pool *pool = self->pool;
    double spin_limit = 0;
    for (unsigned round = 0;;) {
        await(pool, round_opened, round, &spin_limit);
        atomic_fetch_add(&pool->active, 1);
        round = atomic_load(&pool->round);
        if (round % 2 && !pool->task) return NULL;
        if (round % 2) take_tasks(pool, self->number);
        if (atomic_fetch_sub(&pool->active, 1) == 1 && atomic_load(&pool->round) % 2 == 0)
            wake_sleepers(pool);
    }
}

static void open_round(gguf_pool *pool, unsigned workers, size_t count, gguf_task *task, void *context) {
    pool->task = task;
    pool->context = context;
    pool->count = count;
    pool->workers = workers ? workers : pool->threads;
    atomic_store(&pool->next, 0);
    atomic_fetch_add(&pool->round, 1);
    wake_sleepers(pool);
}

void gguf_pool_start(gguf_pool *pool, size_t count, gguf_task *task, void *context) {
    open_round(pool, 0, count, task, context);
}

void gguf_pool_wait(gguf_pool *pool) {
    if (atomic_load(&pool->round) % 2 == 0) return;
    take_tasks(pool, 0);
    atomic_fetch_add(&pool->round, 1);
    await(pool, helpers_left, 0, &pool->spin_limit);
}

static void run_loop(gguf_pool *pool, unsigned workers, size_t count, gguf_task *task, void *context) {
    if (gguf_pool_threads(pool) == 1 || workers == 1 || count <= 1) {
        for (size_t index = 0; index < count; index++) task(context, index, 0);
        return;
    }
    open_round(pool, workers, count, task, context);
    gguf_pool_wait(pool);
}

void gguf_pool_run(gguf_pool *pool, size_t count, gguf_task *task, void *context) {
    run_loop(pool, 0, count, task, context);
}

typedef struct {
    gguf_fallible_task *task;
    void *context;
    atomic_size_t first_failure;
    pthread_mutex_t lock;
    gguf_error *err;
} fallible_loop;

static void try_task(void *context, size_t index, unsigned worker) {
    fallible_loop *loop = context;
    gguf_error err;
    if (index > atomic_load(&loop->first_failure) || loop->task(loop->context, index, worker, &err)) return;
    pthread_mutex_lock(&loop->lock);
    if (index < atomic_load(&loop->first_failure)) {
        atomic_store(&loop->first_failure, index);
        *loop->err = err;
    }
    pthread_mutex_unlock(&loop->lock);
}

bool gguf_pool_try(gguf_pool *pool, unsigned workers, size_t count, gguf_fallible_task *task, void *context,
                   gguf_error *err) {
    fallible_loop loop = { .task = task,
                           .context = context,
                           .first_failure = SIZE_MAX,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .err = err };
    run_loop(pool, workers, count, try_task, &loop);
    pthread_mutex_destroy(&loop.lock);
    return atomic_load(&loop.first_failure) == SIZE_MAX;
}

/* Helpers block signals, so that handlers run on the caller's thread. Only SIGBUS belongs to the thread that
 * touched the page. Returns 0 or an errno value. */
static int start_helpers(gguf_pool *pool, unsigned threads) {
    pthread_attr_t attributes;
    sigset_t all, before;
    int failure = pthread_attr_init(&attributes);
    if (failure) return failure;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigfillset(&all);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (!failure && pool->threads < threads) {
        helper *self = &pool->helpers[pool->threads];
        *self = (helper){ .pool = pool, .number = pool->threads };
        failure = pthread_create(&self->thread, &attributes, helper_main, self);
        if (!failure) pool->threads++;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return failure;
}

gguf_pool *gguf_pool_create(unsigned threads, gguf_error *err) {
    gguf_pool *pool = gguf_alloc_aligned(1, sizeof *pool, err);
    if (!pool) return NULL;
    *pool = (gguf_pool){ .threads = 1,
                         .is_oversubscribed = threads > gguf_platform_cores(),
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .changed = PTHREAD_COND_INITIALIZER };
    pool->helpers = gguf_alloc(threads, sizeof *pool->helpers, err);
    int failure = pool->helpers ? start_helpers(pool, threads) : 0;
    if (failure) gguf_error_set_errno(err, failure, NULL, "start that many threads");
    if (pool->helpers && !failure) return pool;
    gguf_pool_destroy(pool);
    return NULL;
}

void gguf_pool_destroy(gguf_pool *pool) {
    if (!pool) return;
    open_round(pool, 0, 0, NULL, NULL);
    for (unsigned i = 1; i < pool->threads; i++) pthread_join(pool->helpers[i].thread, NULL);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
    free(pool->helpers);
    free(pool);
}

unsigned gguf_pool_threads(const gguf_pool *pool) { return pool ? pool->threads : 1; }
