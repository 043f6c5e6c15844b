/* Rounding with error feedback, a tile of rows for each thread. */
#include <stdatomic.h>

#include "libgguf/support/memory.h"
#include "quant/compute/cpu/queue.h"
#include "quant/encode/feedback_round.h"

typedef struct {
    quant_feedback factor;
    const quant_format *format;
    quant_buffer x;
    const quant_rounded *out;
    atomic_bool fits;
} rounding_job;

static bool round_tile(void *context, size_t tile, unsigned worker, gguf_error *err) {
    rounding_job *job = context;
    size_t first = tile * QUANT_FEEDBACK_ROWS, columns = job->x.columns;
    float *scratch = gguf_alloc_aligned(quant_feedback_scratch(columns), sizeof(float), err);
    (void)worker;
    if (!scratch) return false;
    if (!quant_feedback_round(&job->factor, job->format, cpu_row(&job->x, first),
                              GGUF_MIN(QUANT_FEEDBACK_ROWS, job->x.rows - first), scratch,
                              (char *)job->out->blocks +
                                  gguf_dtype_bytes(job->format->dtype, first * columns),
                              job->out->losses + first))
        job->fits = false;
    free(scratch);
    return true;
}

static bool round_with_feedback(quant_device *d, quant_rounded *out, quant_buffer x,
                                const quant_rounding *how, gguf_error *err) {
    cpu_flush(d);
    rounding_job job = { { x.columns, (uint32_t *)how->order, (float *)how->weight, cpu_row(&how->feed, 0) },
                         quant_format_of(how->dtype),
                         x,
                         out,
                         true };
    bool ok = gguf_pool_try(how->pool, 0, gguf_div_up(x.rows, QUANT_FEEDBACK_ROWS), round_tile, &job, err);
    out->fits = job.fits;
    return ok;
}

void cpu_add_rounding(quant_device *table) { table->round_with_feedback = round_with_feedback; }
