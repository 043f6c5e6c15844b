/* Floats that a device works on again and again, such as the states of many chunks. They have a place on the
 * host, and a GPU with room keeps them instead. Where they are changes no result. */
#ifndef RUN_MODEL_ARRAY_H
#define RUN_MODEL_ARRAY_H

#include "quant/compute/ops.h"

/* A view from some float on. */
typedef struct {
    float *host;        /* While the device keeps them, this is stale until run_array_fetch(). */
    quant_memory *kept; /* Or NULL. */
    size_t offset;      /* In `kept`. */
} run_array;

static inline run_array run_on_host(float *host) { return (run_array){ host }; }

static inline run_array run_array_at(run_array x, size_t first) {
    return (run_array){ x.host + first, x.kept, x.offset + first };
}

/* The first rows as a buffer. It ends with run_array_detach(), or if operations have changed it, with
 * run_array_store(). Rows that the device does not keep cross the bus, so take a batch at a time. */
quant_buffer run_array_attach(quant_device *d, run_array x, size_t rows, size_t columns);
void run_array_detach(quant_device *d, run_array x, quant_buffer rows);
void run_array_store(quant_device *d, run_array x, quant_buffer rows);

/* Copy between the start of an array and a buffer. */
void run_array_get(quant_device *d, quant_buffer out, run_array x);
void run_array_set(quant_device *d, run_array x, quant_buffer rows);

/* These take the first `floats`. Fetching waits, and fails if the device has. */
bool run_array_fetch(quant_device *d, run_array x, size_t floats, gguf_error *err);
void run_array_send(quant_device *d, run_array x, size_t floats); /* After the host has filled x.host. */
void run_array_clear(quant_device *d, run_array x, size_t floats);
/* The two are the same, or do not overlap. */
void run_array_copy(quant_device *d, run_array out, run_array x, size_t floats);

#endif
