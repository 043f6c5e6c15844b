/* With GGUF_GPU_PROFILE set, every step is waited for, and closing notes where the time went. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "gpu/state.h"
#include "libgguf/support/platform.h"

enum { MOST_NOTES = 80 };

typedef struct {
    char name[96];
    uint64_t calls;
    double seconds, host_seconds; /* The latter passed since the step before. */
} step;

struct gpu_profile {
    gpu_registry steps;
    double begun, ended;
};

bool gpu_profile_init(gguf_gpu *gpu, gguf_error *err) {
    const char *setting = getenv("GGUF_GPU_PROFILE");
    if (!setting || !*setting || strcmp(setting, "0") == 0) return true;
    gpu->profile = gguf_alloc(1, sizeof *gpu->profile, err);
    if (gpu->profile) gpu->profile->ended = gguf_platform_seconds();
    return gpu->profile;
}

void gpu_profile_begin(gguf_gpu *gpu) {
    if (gpu->profile) gpu->profile->begun = gguf_platform_seconds();
}

static step *find_step(gpu_profile *profile, const char *name) {
    gguf_error ignored;
    void **place = gpu_registry_at(&profile->steps, name, &ignored);
    if (!place) return NULL;
    if (!*place && (*place = gguf_arena_alloc(&profile->steps.names, 1, sizeof(step), &ignored)))
        memcpy(((step *)*place)->name, name, strlen(name));
    return *place;
}

void gpu_profile_end(gguf_gpu *gpu, const char *format, ...) {
    gpu_profile *profile = gpu->profile;
    if (!profile) return;
    char name[sizeof(step){ 0 }.name];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    bool had_failed = gpu_has_failed(gpu);
    gpu_drain(gpu);
    if (gpu_has_failed(gpu) && !had_failed) gpu_name_kernel(gpu, name);
    double now = gguf_platform_seconds();
    step *s = find_step(profile, name);
    if (s) {
        s->calls++;
        s->seconds += now - profile->begun;
        s->host_seconds += profile->begun - profile->ended;
    }
    profile->ended = now;
}

static double cost_of(const step *s) { return s ? s->seconds + s->host_seconds : 0; }

static int costliest_first(const void *a, const void *b) {
    double x = cost_of(*(void *const *)a), y = cost_of(*(void *const *)b);
    return (x < y) - (x > y);
}

static void note(const gguf_gpu *gpu, const step *s) {
    gguf_note(gpu->env, "%9.3f %9.3f %9" PRIu64 "  %s", s->seconds, s->host_seconds, s->calls, s->name);
}

void gpu_profile_close(gguf_gpu *gpu) {
    if (!gpu->profile) return;
    gpu_profile_begin(gpu);
    gpu_profile_end(gpu, "(close)");
    gpu_registry *steps = &gpu->profile->steps;
    if (steps->count) qsort(steps->items, steps->count, sizeof *steps->items, costliest_first);
    gguf_note(gpu->env, "%9s %9s %9s  %s", "seconds", "host", "calls",
              "step, and the host's seconds before it");
    step all = { "in all" };
    for (size_t i = 0; i < steps->count; i++) {
        const step *s = steps->items[i];
        if (!s) continue;
        if (i < MOST_NOTES) note(gpu, s);
        all.calls += s->calls, all.seconds += s->seconds, all.host_seconds += s->host_seconds;
    }
    note(gpu, &all);
    gpu_registry_free(steps);
    free(gpu->profile);
}
