/* Error feedback between the rows of a head, on top of that between columns.
 *
 * With the head's statistics G, errors E cost trace(E^T G E H). Its rows are rounded in a few steps, the most
 * important first, and each step aims at the values that make up for the errors of those before it. All heads
 * take a step together, so that there are enough rows for the lanes, the threads or a GPU. */
#ifndef QUANT_PIPELINE_CALIBRATE_ROW_FEEDBACK_H
#define QUANT_PIPELINE_CALIBRATE_ROW_FEEDBACK_H

#include "quant/pipeline/calibrate/rounder.h"

typedef struct {
    quant_device *device;
    gguf_pool *pool;
    const rounders *rounders;
    size_t workers;

    size_t most_rows;        /* That are taken at once, in whole heads. */
    char *blocks;            /* The result. */
    float *errors;           /* The weights, until their row is rounded. */
    float *factors;          /* A head_factor for each head. */
    float *targets, *losses; /* Of one step, */
    char *step_blocks;       /* as are these. */
} row_feedback;

uint64_t row_feedback_bytes(const gguf_hparams *hp);
/* The caller has set the first four members. Release with row_feedback_free(), also after a failure. */
bool row_feedback_init(row_feedback *rf, const gguf_hparams *hp, gguf_error *err);
void row_feedback_free(row_feedback *rf);

/* Rounds whole heads of a tensor that has a factor and head sums to a block type, into rf->blocks. `*fits`
 * tells whether no value is too large for it. */
bool row_feedback_round(const row_feedback *rf, const folded *tensor, gguf_range rows, gguf_dtype type,
                        bool *fits, gguf_error *err);

#endif
