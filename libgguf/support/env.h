/* What a program gives the libraries for one job: threads, a memory limit, and a listener for notes and
 * progress. */
#ifndef LIBGGUF_SUPPORT_ENV_H
#define LIBGGUF_SUPPORT_ENV_H

#include <stdint.h>
#include <sys/stat.h>

#include "libgguf/support/pool.h"

typedef struct gguf_listener gguf_listener;
struct gguf_listener {
    void (*note)(gguf_listener *self, const char *text);
    void (*begin)(gguf_listener *self, const char *label, uint64_t total, const char *unit);
    void (*advance)(gguf_listener *self, uint64_t amount, const char *detail);
    void (*end)(gguf_listener *self);
    bool has_begun; /* Whether any stage has begun. */
};

typedef struct {
    dev_t device;
    ino_t inode;
} gguf_file_id;

/* Where a result would differ from its source. */
typedef enum {
    GGUF_IN_LLAMA_CPP = 1, /* ggufkit follows the source, but llama.cpp would not follow the GGUF file. */
    GGUF_EVERYWHERE = 2,   /* ggufkit does not follow it either. */
} gguf_inexactness;

/* Opens input files that are remote, or are checked as they are read: see infile.h. */
typedef struct gguf_provider gguf_provider;

typedef struct gguf_gpu gguf_gpu; /* See gpu/gpu.h. */

/* { 0 } is one silent thread with no limit. */
typedef struct {
    gguf_pool *pool;
    gguf_gpu *gpu; /* Where models run; NULL is the CPU. */
    gguf_listener *listener;
    uint64_t max_memory;     /* Peak resident bytes, or 0. */
    bool force;              /* An output may replace a file that exists. */
    bool in_place;           /* The output must replace an input. */
    bool opens_alternatives; /* Outputs may share a name, since only one of them is to be committed. */
    unsigned refused;        /* The kinds of gguf_inexactness that stop the job. */
    const char *encoding;    /* --encoding: iconv's name for that of the user's text files, or NULL. */
    /* Every file that was opened as an input, so that no output replaces one. */
    gguf_file_id *inputs;
    size_t input_count, input_capacity;
    gguf_provider *provider; /* Owned; or NULL. */
    void (*release_provider)(gguf_provider *provider);
} gguf_env;

void gguf_env_release(gguf_env *env); /* Frees the pool, the provider and the list of inputs. */

bool gguf_env_is_input(const gguf_env *env, const struct stat *file);

/* Something that the user should know, though the job goes on. */
void gguf_note(const gguf_env *env, const char *format, ...) GGUF_PRINTF(2);

/* The result will differ from its source as the message says. If the job refuses that kind of difference,
 * this fails, and names --allow-inexact. Otherwise it gives a note. */
bool gguf_inexact(const gguf_env *env, gguf_inexactness kind, gguf_error *err, const char *format, ...)
    GGUF_PRINTF(4);

/* One stage of work at a time. The unit "B" is shown as bytes, and NULL shows no speed. Any thread may
 * advance; `detail` says where the work is, and NULL keeps the last one. */
void gguf_progress_begin(const gguf_env *env, const char *label, uint64_t total, const char *unit);
void gguf_progress_advance(const gguf_env *env, uint64_t amount, const char *detail);
void gguf_progress_end(const gguf_env *env);

/* How many items of `each` bytes, up to `wanted`, a stage may hold beside `fixed` bytes and all that is
 * resident now. Without a limit it keeps to half the machine's memory where it can. 0 is a failure: not
 * even one fits, and the error gives the least that would do for the job so far. */
size_t gguf_env_fit(const gguf_env *env, uint64_t fixed, uint64_t each, size_t wanted, gguf_error *err);
/* The same for one thing that cannot be made smaller. */
static inline bool gguf_env_has_room(const gguf_env *env, uint64_t bytes, gguf_error *err) {
    return gguf_env_fit(env, 0, bytes, 1, err) > 0;
}

/* Whether there is memory to read a file of that size whole, and to decode and parse it. */
bool gguf_env_may_load(const gguf_env *env, uint64_t file_bytes, gguf_error *err);

#endif
