/* A trial runs some operations on seeded inputs. It is run on the CPU and on a GPU, and all its buffers are
 * compared, the gaps between their rows too. Opening a GPU runs each once, and the tests run more variants.
 */
#ifndef GPU_TRIALS_TRIAL_H
#define GPU_TRIALS_TRIAL_H

#include "gpu/gpu.h"
#include "libgguf/support/memory.h"

enum { TRIAL_MOST_TOKENS = 1024, TRIAL_MOST_COLUMNS = 2048 }; /* Of products and symmetric matrices. */

typedef struct {
    quant_device *device;
    /* 0 is tiny, but launches every kernel of the trial. The others are larger, and of awkward sizes. */
    unsigned variant;
    uint64_t random;
    struct trial_record *record;
} trial;

typedef struct {
    const char *name; /* NULL ends a list. */
    void (*run)(trial *t);
    /* Of a value, relative to its size plus its buffer's RMS. With 0 the bits must be the same. */
    float tolerance;
    unsigned variants; /* Beside 0. */
    quant_precision precision;
} gpu_trial;

/* All that these give lasts until the trial ends. If memory runs out they do not return. */
void *trial_alloc(trial *t, size_t count, size_t size); /* Zeroed, on the host. */
float trial_normal(trial *t);
float *trial_floats(trial *t, size_t count, float deviation);
/* Random rows, for an input or an output. They have an offset, and a gap after each. */
quant_buffer trial_rows(trial *t, size_t rows, size_t columns, float deviation);
/* The same with no gaps. */
quant_buffer trial_packed(trial *t, size_t rows, size_t columns, float deviation);
/* These values, with no gaps. */
quant_buffer trial_copy(trial *t, const void *host, size_t rows, size_t columns);
/* Memory that is not compared: weights, pages or scratch. */
quant_memory *trial_attach(trial *t, const void *host, size_t bytes);
/* For a backward operation. The CPU runs trials on one thread. */
static inline quant_buffer trial_scratch(trial *t, size_t floats) {
    return quant_buffer_of(trial_attach(t, trial_alloc(t, floats, sizeof(float)), floats * sizeof(float)), 1,
                           floats);
}
/* A result on the host. */
void trial_keep(trial *t, const float *values, size_t count);

/* Fails, with the trial's name, if the GPU's results differ from the CPU's. */
bool gpu_trial_run(gguf_gpu *gpu, const gpu_trial *which, unsigned variant, uint64_t seed, gguf_error *err);

#endif
