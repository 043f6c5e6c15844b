#include "libgguf/support/env.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "libgguf/support/memory.h"
#include "libgguf/support/platform.h"

void gguf_env_release(gguf_env *env) {
    if (env->provider) env->release_provider(env->provider);
    gguf_pool_destroy(env->pool);
    free(env->inputs);
    *env = (gguf_env){ 0 };
}

bool gguf_env_is_input(const gguf_env *env, const struct stat *file) {
    for (size_t i = 0; i < env->input_count; i++)
        if (env->inputs[i].device == file->st_dev && env->inputs[i].inode == file->st_ino) return true;
    return false;
}

void gguf_note(const gguf_env *env, const char *format, ...) {
    if (!env->listener) return;
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    env->listener->note(env->listener, text);
}

bool gguf_inexact(const gguf_env *env, gguf_inexactness kind, gguf_error *err, const char *format, ...) {
    char text[sizeof err->what - 64]; /* So that the remedy is never cut off. */
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (env->refused & kind)
        return gguf_fail(err, GGUF_ERR_UNSUPPORTED, "%s; --allow-inexact goes on all the same", text);
    gguf_note(env, "%s", text);
    return true;
}

void gguf_progress_begin(const gguf_env *env, const char *label, uint64_t total, const char *unit) {
    if (!env->listener) return;
    env->listener->has_begun = true;
    env->listener->begin(env->listener, label, total, unit);
}

void gguf_progress_advance(const gguf_env *env, uint64_t amount, const char *detail) {
    if (env->listener) env->listener->advance(env->listener, amount, detail);
}

void gguf_progress_end(const gguf_env *env) {
    if (env->listener) env->listener->end(env->listener);
}

size_t gguf_env_fit(const gguf_env *env, uint64_t fixed, uint64_t each, size_t wanted, gguf_error *err) {
    /* Stacks, code that is not paged in yet, and small allocations. */
    uint64_t slack = 4 * GGUF_MIB + gguf_pool_threads(env->pool) * (GGUF_MIB / 4);
    uint64_t taken = gguf_platform_resident() + slack + fixed;
    uint64_t most = env->max_memory ? env->max_memory : gguf_platform_memory(), least = taken + each;
    /* Steps that do not ask, such as building a tokenizer, may have passed the limit already. Once work has
     * begun, refusing for that would only waste it. */
    uint64_t peak = env->max_memory ? gguf_platform_peak_resident() : 0;
    if (least <= most && (peak <= most || !env->listener || env->listener->has_begun)) {
        uint64_t limit = env->max_memory ? most : GGUF_MAX(most / 2, least);
        return (size_t)GGUF_MIN((limit - taken) / GGUF_MAX(each, 1), wanted);
    }
    gguf_error_set(err, GGUF_ERR_MEMORY,
                   "this step needs more memory than %s; give it at least %" PRIu64 "MiB",
                   env->max_memory ? "--max-memory allows" : "there is",
                   gguf_div_up(GGUF_MAX(least, peak + GGUF_MIB), GGUF_MIB) + 1);
    return 0;
}

/* A small file fits in the slack, and refusing it would hide the larger need of the step that follows. */
bool gguf_env_may_load(const gguf_env *env, uint64_t file_bytes, gguf_error *err) {
    return !env->max_memory || file_bytes <= GGUF_MIB || gguf_env_has_room(env, 4 * file_bytes, err);
}
