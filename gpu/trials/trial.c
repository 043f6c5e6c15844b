#include "gpu/trials/trial.h"

#include <math.h>
#include <setjmp.h>
#include <string.h>

#include "libgguf/support/random.h"
#include "quant/compute/cpu/device.h"

enum { GAP = 3 };

typedef struct item {
    struct item *older;
    quant_memory *memory; /* NULL for a result on the host. */
    float *values;        /* NULL for what is not compared. */
    size_t count;
} item;

typedef struct trial_record {
    gguf_arena arena;
    item *newest;
    jmp_buf out_of_memory;
    gguf_error *err;
} record;

void *trial_alloc(trial *t, size_t count, size_t size) {
    void *items = gguf_arena_alloc(&t->record->arena, count, size, t->record->err);
    if (!items) longjmp(t->record->out_of_memory, 1);
    return items;
}

/* Nearly: it is the sum of four uniform numbers. */
float trial_normal(trial *t) {
    uint64_t bits = gguf_random(&t->random);
    int sum = (uint16_t)bits + (uint16_t)(bits >> 16) + (uint16_t)(bits >> 32) + (uint16_t)(bits >> 48);
    return (float)(sum - 2 * UINT16_MAX) * (1.7320508f / UINT16_MAX);
}

float *trial_floats(trial *t, size_t count, float deviation) {
    float *x = trial_alloc(t, count, sizeof *x);
    for (size_t i = 0; i < count; i++) x[i] = deviation * trial_normal(t);
    return x;
}

static item *add_item(trial *t, float *values, size_t count) {
    item *added = trial_alloc(t, 1, sizeof *added);
    added->older = t->record->newest;
    added->values = values;
    added->count = count;
    return t->record->newest = added;
}

static quant_memory *attach_compared(trial *t, float *values, size_t count) {
    item *added = add_item(t, values, count);
    return added->memory = t->device->attach(t->device, values, count * sizeof *values);
}

static void *copy_of(trial *t, const void *host, size_t bytes) {
    return memcpy(trial_alloc(t, bytes, 1), host, bytes);
}

quant_buffer trial_rows(trial *t, size_t rows, size_t columns, float deviation) {
    size_t count = GAP + rows * (columns + GAP);
    return (quant_buffer){ attach_compared(t, trial_floats(t, count, deviation), count), GAP, rows, columns,
                           columns + GAP };
}

quant_buffer trial_packed(trial *t, size_t rows, size_t columns, float deviation) {
    size_t count = rows * columns + 2 * GAP;
    return (quant_buffer){ attach_compared(t, trial_floats(t, count, deviation), count), GAP, rows, columns,
                           columns };
}

quant_buffer trial_copy(trial *t, const void *host, size_t rows, size_t columns) {
    size_t count = rows * columns;
    return quant_buffer_of(attach_compared(t, copy_of(t, host, count * sizeof(float)), count), rows, columns);
}

quant_memory *trial_attach(trial *t, const void *host, size_t bytes) {
    item *added = add_item(t, NULL, 0);
    return added->memory = t->device->attach(t->device, copy_of(t, host, bytes), bytes);
}

void trial_keep(trial *t, const float *values, size_t count) {
    add_item(t, copy_of(t, values, count * sizeof *values), count);
}

static bool run_whole(const gpu_trial *which, trial *t) {
    if (setjmp(t->record->out_of_memory)) return false;
    which->run(t);
    return true;
}

/* Leaves all the results on the host, and destroys the device. */
static bool run_on(quant_device *d, const gpu_trial *which, trial t) {
    if (!(t.device = d)) return false;
    bool ok = run_whole(which, &t);
    for (const item *i = t.record->newest; i; i = i->older)
        if (i->memory && i->values) d->read(d, i->values, quant_buffer_of(i->memory, 1, i->count));
    ok = d->finish(d, t.record->err) && ok;
    for (const item *i = t.record->newest; i; i = i->older)
        if (i->memory) d->detach(d, i->memory);
    d->destroy(d);
    return ok;
}

static float finite_rms(const float *x, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += isfinite(x[i]) ? (double)x[i] * x[i] : 0;
    return (float)sqrt(sum / (double)GGUF_MAX(count, 1));
}

/* `count` if there is none. */
static size_t first_difference(const float *got, const float *wanted, size_t count, float tolerance) {
    float rms = finite_rms(wanted, count);
    size_t i = 0;
    while (i < count && (got[i] == wanted[i] || (isnan(got[i]) && isnan(wanted[i])) ||
                         fabsf(got[i] - wanted[i]) / (fabsf(wanted[i]) + rms) < tolerance))
        i++;
    return i;
}

static bool compare(const gguf_gpu *gpu, const gpu_trial *which, const item *got, const item *wanted,
                    gguf_error *err) {
    for (; got && wanted && got->count == wanted->count; got = got->older, wanted = wanted->older) {
        size_t i = first_difference(got->values, wanted->values, got->count, which->tolerance);
        if (i < got->count)
            return gguf_fail(
                err, GGUF_ERR_UNSUPPORTED,
                "%s failed the check of \"%s\": value %zu of %zu is %g, and on the CPU %g; update "
                "its driver, or use --device cpu",
                gpu_info_of(gpu)->name, which->name, i, got->count, (double)got->values[i],
                (double)wanted->values[i]);
    }
    return (!got && !wanted) ||
           gguf_fail(err, GGUF_ERR_UNSUPPORTED,
                     "%s failed the check of \"%s\": its results differ in size from the CPU's; update its "
                     "driver, or use --device cpu",
                     gpu_info_of(gpu)->name, which->name);
}

bool gpu_trial_run(gguf_gpu *gpu, const gpu_trial *which, unsigned variant, uint64_t seed, gguf_error *err) {
    record wanted = { .err = err }, got = { .err = err };
    bool ok =
        run_on(quant_cpu_device_create(NULL, which->precision, TRIAL_MOST_TOKENS, TRIAL_MOST_COLUMNS, err),
               which, (trial){ NULL, variant, seed, &wanted }) &&
        run_on(gpu_device_create(gpu, which->precision, err), which, (trial){ NULL, variant, seed, &got }) &&
        compare(gpu, which, got.newest, wanted.newest, err);
    gguf_arena_free(&wanted.arena);
    gguf_arena_free(&got.arena);
    return ok;
}
