/* What the operations in gpu/ops/ are written with: launches of the kernels in the .cl files, and products.
 * dialect.cl has the kernels' side. After a failure these do nothing, and finish() reports it. */
#ifndef GPU_LAUNCH_H
#define GPU_LAUNCH_H

#include "libgguf/support/embed.h"
#include "libgguf/support/env.h"
#include "libgguf/support/memory.h"
#include "quant/compute/ops.h"

gguf_gpu *gpu_of(const quant_device *d);
quant_precision gpu_precision(const quant_device *d);

/* Kernels that are compiled together, when one is first launched. Their source is dialect.cl,
 * quant/compute/scalars.h and then `parts`. A module is known by its name. */
typedef struct {
    const char *name;
    const char *parts[12];
} gpu_module;

typedef struct {
    enum { GPU_ROWS, GPU_BYTES, GPU_SIZE, GPU_FLOAT, GPU_STRUCT } kind;
    quant_buffer rows; /* For GPU_BYTES, the memory and an offset in bytes. */
    uint64_t size;
    float number;
    const void *fields;
} gpu_argument;

/* For a parameter that is declared ROWS(x), */
static inline gpu_argument gpu_rows(quant_buffer x) { return (gpu_argument){ GPU_ROWS, x }; }
/* BYTES(x), */
static inline gpu_argument gpu_bytes(quant_memory *memory, size_t offset) {
    return (gpu_argument){ GPU_BYTES, { memory, offset } };
}
/* uint64_t, which also serves for flags and enums, */
static inline gpu_argument gpu_size(uint64_t size) { return (gpu_argument){ GPU_SIZE, .size = size }; }
/* float, */
static inline gpu_argument gpu_float(float number) { return (gpu_argument){ GPU_FLOAT, .number = number }; }
/* or a struct of 32-bit fields. */
static inline gpu_argument gpu_struct(const void *fields, size_t bytes) {
    return (gpu_argument){ GPU_STRUCT, .size = bytes, .fields = fields };
}

/* Work-groups, and the threads in each. A kernel keeps to one number of threads, since some drivers compile
 * it anew for each. */
typedef struct {
    size_t groups, threads;
} gpu_grid;

enum { GPU_THREADS = 256 }; /* The most, and what group_sum() and group_max() need. */

static inline gpu_grid gpu_groups(size_t count) { return (gpu_grid){ count, GPU_THREADS }; }
/* At least `count` threads. */
static inline gpu_grid gpu_each(size_t count) { return gpu_groups(gguf_div_up(count, GPU_THREADS)); }

static inline gpu_grid gpu_each_value(quant_buffer x) { return gpu_each(x.rows * x.columns); }

/* `kernel` is a string literal. An empty grid does nothing. */
void gpu_launch(quant_device *d, const gpu_module *module, const char *kernel, gpu_grid grid,
                const gpu_argument *arguments, size_t count);
#define GPU_LAUNCH(d, module, kernel, grid, ...)                                                             \
    gpu_launch(d, module, kernel, grid, (const gpu_argument[]){ __VA_ARGS__ },                               \
               GGUF_COUNT_OF(((const gpu_argument[]){ __VA_ARGS__ })))

typedef struct {
    quant_buffer x;
    bool is_transposed;
    size_t step; /* The floats from one matrix of a batch to the next. */
} gpu_operand;

/* out = factor a b, or with `adds`, out += factor a b. The same sizes give the same bits on every run. */
typedef struct {
    gpu_operand out, a, b; /* `out` is not transposed. */
    float factor;
    bool adds;
    bool is_rough; /* The operands may be rounded to 10 bits, where that is faster. */
    size_t batch;  /* 0 is one. */
} gpu_product;

void gpu_multiply(quant_device *d, const gpu_product *product);

/* Rows for the time of one operation. Their memory is NULL after a failure. Give it to d->release(), which
 * does not wait: memory is reused in the order of the queue. */
quant_buffer gpu_temporary(quant_device *d, size_t rows, size_t columns);

static inline void gpu_release(quant_device *d, const quant_buffer *temporaries, size_t count) {
    for (size_t i = 0; i < count; i++) d->release(d, temporaries[i].memory);
}
#define GPU_RELEASE(d, ...)                                                                                  \
    gpu_release(d, (const quant_buffer[]){ __VA_ARGS__ },                                                    \
                GGUF_COUNT_OF(((const quant_buffer[]){ __VA_ARGS__ })))

/* A table that never changes. It is copied once, and stays until the GPU is closed. */
quant_memory *gpu_constant(quant_device *d, const void *host, size_t bytes);
/* True once for each key and GPU. */
bool gpu_is_first_use(quant_device *d, const void *key);
/* Makes this the GPU's failure, unless it has one. */
void gpu_set_failure(quant_device *d, const gguf_error *cause);

#endif
