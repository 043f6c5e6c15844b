/* The CPU device's state. Row-wise operations wait in a queue, and then run a token at a time: inside the
 * next product, just before that token's inputs are rounded, or else in one loop of the pool. So a norm or an
 * activation costs neither a pass over memory nor a barrier of its own. Private to quant/compute/cpu/. */
#ifndef QUANT_COMPUTE_CPU_QUEUE_H
#define QUANT_COMPUTE_CPU_QUEUE_H

#include "libgguf/support/pool.h"
#include "quant/compute/ops.h"

/* A row-wise operation and its operands. */
typedef struct cpu_step cpu_step;
struct cpu_step {
    void (*run)(const cpu_step *step, size_t row);
    quant_buffer out, x, y;
    union {
        float factor;
        float bounds[2];
        size_t size;
        bool is_weighted;
        quant_norm norm;
        quant_rope rope;
        quant_routing routing;
        struct {
            quant_activation kind;
            quant_buffer d_gate, d_out;
        } activation;
    };
};

enum { CPU_MOST_STEPS = 24 };

typedef struct {
    quant_device table;
    gguf_pool *pool;
    quant_precision precision;
    void *scratch; /* For one operation at a time. */
    size_t rows, step_count;
    cpu_step steps[CPU_MOST_STEPS];
} cpu_device;

static inline cpu_device *cpu_of(quant_device *d) { return (cpu_device *)d; }

static inline float *cpu_row(const quant_buffer *x, size_t row) {
    return (float *)x->memory + x->offset + row * x->stride;
}

/* The first row, or NULL for an operand that is absent. */
static inline const float *cpu_optional(const quant_buffer *x) { return x->memory ? cpu_row(x, 0) : NULL; }

void cpu_enqueue(quant_device *d, size_t rows, const cpu_step *step);
/* Takes one row through all the steps that wait. `device` is a cpu_device. */
void cpu_run_row(const void *device, size_t row);
/* Runs and empties the queue. Every operation that is not row-wise starts with this. */
cpu_device *cpu_flush(quant_device *d);

/* Each file fills its own entries of the table. */
void cpu_add_rows(quant_device *table);
void cpu_add_activations(quant_device *table);
void cpu_add_products(quant_device *table);
void cpu_add_least_squares(quant_device *table);
void cpu_add_attention(quant_device *table);
void cpu_add_attention_backward(quant_device *table);
void cpu_add_convolution(quant_device *table);
void cpu_add_delta_rule(quant_device *table);
void cpu_add_scan(quant_device *table);
void cpu_add_routing(quant_device *table);
void cpu_add_scores(quant_device *table);
void cpu_add_rounding(quant_device *table);
void cpu_add_statistics(quant_device *table);

#endif
