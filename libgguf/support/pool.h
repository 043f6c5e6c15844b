/* A thread pool for loops. Tasks go to whichever worker is free, so results must not depend on which. */
#ifndef LIBGGUF_SUPPORT_POOL_H
#define LIBGGUF_SUPPORT_POOL_H

#include "libgguf/error.h"

typedef struct gguf_pool gguf_pool;

/* `threads` counts the caller, which works too. Wherever a pool is taken, NULL means the caller alone. */
gguf_pool *gguf_pool_create(unsigned threads, gguf_error *err);
void gguf_pool_destroy(gguf_pool *pool); /* Waits for a loop that was started. */
unsigned gguf_pool_threads(const gguf_pool *pool);
/* Those of them that can compute at once: at most the cores that the process may use. */
unsigned gguf_pool_cores(const gguf_pool *pool);

/* `worker` is below gguf_pool_threads(), and no two running tasks share one: it indexes scratch memory. */
typedef void gguf_task(void *context, size_t index, unsigned worker);
typedef bool gguf_fallible_task(void *context, size_t index, unsigned worker, gguf_error *err);

/* Runs tasks 0 to count - 1, handed out in that order, and waits for them. They only compute, so just
 * gguf_pool_cores() threads take them. A task may not use the pool. */
void gguf_pool_run(gguf_pool *pool, size_t count, gguf_task *task, void *context);
/* A loop on all the threads, in two halves, between which the caller does other work, but not with this pool,
 * which is not NULL. It takes the tasks that are left when it waits. Waiting with nothing started does
 * nothing. */
void gguf_pool_start(gguf_pool *pool, size_t count, gguf_task *task, void *context);
void gguf_pool_wait(gguf_pool *pool);
/* For tasks that may wait for a disk or the network: a loop on at most `workers` threads (0 for all),
 * stopping soon after a failure. The error is that of the lowest task that fails, as with one thread. */
bool gguf_pool_try(gguf_pool *pool, unsigned workers, size_t count, gguf_fallible_task *task, void *context,
                   gguf_error *err);

#endif
