#include "libgguf/support/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>

#include "libgguf/support/memory.h"
#include "libgguf/support/platform.h"

#ifdef __SANITIZE_THREAD__
enum { STACK_BYTES = 2 << 20 }; /* Its own state takes most of a MiB. */
#else
enum { STACK_BYTES = 1 << 20 }; /* The default of 8 MiB per thread would count against a data limit. */
#endif
enum { CHILDREN = 4 };
enum { CLAIMS_A_THREAD = 64 }; /* At most, so that many short tasks do not queue up at the counter. */

/* A forward pass starts a loop every few microseconds, far less than a sleep and a wake-up take, so a thread
 * first waits by spinning. Each wait that outlasts the longest spin halves its spin limit. So on a CPU that
 * is shared or throttled, and between long tasks, it soon sleeps at once. */
static const double MAX_SPIN = 200e-6, MIN_SPIN = 3e-6;

/* Thread 0 is the caller. Each sleeps by itself, so that a loop wakes only those that it needs. */
typedef struct {
    alignas(64) atomic_bool is_asleep;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    gguf_pool *pool;
    pthread_t thread;
    unsigned number;
} member;

struct gguf_pool {
    alignas(64) atomic_size_t next; /* The first task that nobody has taken. */
    alignas(64) atomic_uint active; /* Helpers that may be reading the loop below. */
    alignas(64) atomic_uint round;  /* Odd while a loop is open to the helpers below `workers`. */
    atomic_uint workers;
    gguf_task *task; /* NULL tells the helpers to end. */
    void *context;
    size_t count, claim; /* A thread takes `claim` tasks at once. */
    unsigned threads, cores;
    alignas(64) double spin_limit; /* The calling thread's, in seconds. */
    member *members;
};

static bool round_opened(const member *self, unsigned last_round) {
    unsigned round = atomic_load(&self->pool->round);
    return round != last_round && round % 2 && self->number < atomic_load(&self->pool->workers);
}

static bool helpers_left(const member *self, unsigned unused) {
    (void)unused;
    return atomic_load(&self->pool->active) == 0;
}

static void cpu_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* A thread beyond the cores never spins, which would keep a working one off its core. */
static void await(member *self, bool (*ready)(const member *, unsigned), unsigned argument,
                  double *spin_limit) {
    if (ready(self, argument)) return;
    double start = gguf_platform_seconds();
    while (self->number < self->pool->cores && gguf_platform_seconds() - start < *spin_limit) {
        for (int i = 0; i < 64; i++, cpu_relax()) {
            if (!ready(self, argument)) continue;
            *spin_limit = MAX_SPIN;
            return;
        }
        sched_yield(); /* On a shared core, let the thread that we wait for run. */
    }
    pthread_mutex_lock(&self->lock);
    atomic_store(&self->is_asleep, true);
    while (!ready(self, argument)) pthread_cond_wait(&self->changed, &self->lock);
    atomic_store(&self->is_asleep, false);
    pthread_mutex_unlock(&self->lock);
    *spin_limit = gguf_platform_seconds() - start < MAX_SPIN ? MAX_SPIN : GGUF_MAX(*spin_limit / 2, MIN_SPIN);
}

static void wake(member *m) {
    if (!atomic_load(&m->is_asleep)) return;
    pthread_mutex_lock(&m->lock);
    pthread_mutex_unlock(&m->lock);
    pthread_cond_signal(&m->changed);
}

/* The threads wake each other as a tree, so that none makes a system call for each of the others. */
static void wake_children(gguf_pool *pool, unsigned parent) {
    unsigned first = parent * CHILDREN + 1, workers = atomic_load(&pool->workers);
    for (unsigned i = first; i < first + CHILDREN && i < workers; i++) wake(&pool->members[i]);
}

static void take_tasks(gguf_pool *pool, unsigned worker) {
    for (size_t first; (first = atomic_fetch_add(&pool->next, pool->claim)) < pool->count;)
        for (size_t index = first; index < GGUF_MIN(first + pool->claim, pool->count); index++)
            pool->task(pool->context, index, worker);
}

/* A helper counts itself as active and then checks whether the loop is still open, so the caller never waits
 * for one that was too late to take a task. */
static void *helper_main(void *argument) {
    member *self = argument;
    gguf_pool *pool = self->pool;
    double spin_limit = 0;
    for (unsigned round = 0;;) {
        await(self, round_opened, round, &spin_limit);
        atomic_fetch_add(&pool->active, 1);
        round = atomic_load(&pool->round);
        if (round % 2 && self->number < atomic_load(&pool->workers)) {
            wake_children(pool, self->number);
            if (!pool->task) return NULL;
            take_tasks(pool, self->number);
        }
        if (atomic_fetch_sub(&pool->active, 1) == 1 && atomic_load(&pool->round) % 2 == 0)
            wake(pool->members);
    }
}

static void open_round(gguf_pool *pool, size_t workers, size_t count, size_t claim, gguf_task *task,
                       void *context) {
    pool->task = task;
    pool->context = context;
    pool->count = count;
    pool->claim = claim;
    atomic_store(&pool->workers, (unsigned)GGUF_MIN(workers, pool->threads));
    atomic_store(&pool->next, 0);
    atomic_fetch_add(&pool->round, 1);
    wake_children(pool, 0);
}

void gguf_pool_start(gguf_pool *pool, size_t count, gguf_task *task, void *context) {
    open_round(pool, count + 1, count, 1, task, context);
}

void gguf_pool_wait(gguf_pool *pool) {
    if (atomic_load(&pool->round) % 2 == 0) return;
    take_tasks(pool, 0);
    atomic_fetch_add(&pool->round, 1);
    await(pool->members, helpers_left, 0, &pool->spin_limit);
}

static void run_loop(gguf_pool *pool, unsigned workers, size_t count, size_t claim, gguf_task *task,
                     void *context) {
    if (gguf_pool_threads(pool) == 1 || workers == 1 || count <= 1) {
        for (size_t index = 0; index < count; index++) task(context, index, 0);
        return;
    }
    open_round(pool, GGUF_MIN(workers, count), count, claim, task, context);
    gguf_pool_wait(pool);
}

void gguf_pool_run(gguf_pool *pool, size_t count, gguf_task *task, void *context) {
    unsigned workers = gguf_pool_cores(pool);
    run_loop(pool, workers, count, count / ((size_t)CLAIMS_A_THREAD * workers) + 1, task, context);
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
    run_loop(pool, workers ? workers : gguf_pool_threads(pool), count, 1, try_task, &loop);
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
        member *self = &pool->members[pool->threads];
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
    unsigned cores = gguf_platform_cores();
    *pool = (gguf_pool){ .threads = 1,
                         .cores = GGUF_MIN(threads, cores),
                         .members = gguf_alloc_aligned(threads, sizeof *pool->members, err) };
    if (!pool->members) {
        free(pool);
        return NULL;
    }
    for (unsigned i = 0; i < threads; i++)
        pool->members[i] = (member){
            .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .pool = pool, .number = i
        };
    int failure = start_helpers(pool, threads);
    if (!failure) return pool;
    gguf_error_set_errno(err, failure, NULL, "start that many threads");
    gguf_pool_destroy(pool);
    return NULL;
}

void gguf_pool_destroy(gguf_pool *pool) {
    if (!pool) return;
    gguf_pool_wait(pool);
    open_round(pool, pool->threads, 0, 1, NULL, NULL);
    for (unsigned i = 1; i < pool->threads; i++) pthread_join(pool->members[i].thread, NULL);
    for (unsigned i = 0; i < pool->threads; i++) {
        pthread_cond_destroy(&pool->members[i].changed);
        pthread_mutex_destroy(&pool->members[i].lock);
    }
    free(pool->members);
    free(pool);
}

unsigned gguf_pool_threads(const gguf_pool *pool) { return pool ? pool->threads : 1; }

unsigned gguf_pool_cores(const gguf_pool *pool) { return pool ? pool->cores : 1; }
