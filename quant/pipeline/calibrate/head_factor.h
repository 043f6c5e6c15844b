/* From the statistics G of one head's outputs to the feedback between its rows.
 *
 * The rows are put in an order, and that is cut into steps, of which the last is rounded first. */
#ifndef QUANT_PIPELINE_CALIBRATE_HEAD_FACTOR_H
#define QUANT_PIPELINE_CALIBRATE_HEAD_FACTOR_H

#include "libgguf/support/memory.h"

/* For one matrix: a square of `size` rows for each `size` of its rows. */
typedef struct {
    size_t size; /* 0 if it has none. */
    size_t tokens;
    float *sums;
} head_sums;

/* The positions in a step. */
static inline size_t head_step(size_t size) { return gguf_div_up(size, 8); }

typedef struct {
    uint32_t *order; /* The row at each position. */
    /* For each position, a factor for each row: 1 for its own weights, the feedback for the errors of the
     * rows in later steps, and else 0. */
    float *feeds;
    float *scratch;  /* As large. */
    float *energies; /* The squared length of each row, which the caller fills in. */
} head_factor;

static inline size_t head_factor_floats(size_t size) { return size * (2 * size + 2); }
static inline head_factor head_factor_at(float *memory, size_t size) {
    return (head_factor){ (uint32_t *)memory, memory + size, memory + size + size * size,
                          memory + size + 2 * size * size };
}

/* The loss that is expected, in any one unit. */
typedef struct {
    double without_feedback, with_feedback;
} head_loss;

/* The optional `divisors` are those by which folding has divided the head's rows. */
head_loss head_factor_init(head_factor factor, const head_sums *heads, size_t head, const float *divisors);

#endif
