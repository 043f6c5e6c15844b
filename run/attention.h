/* Rotary positions, and the whole rows of attention weights that the backward pass needs. */
#ifndef RUN_ATTENTION_H
#define RUN_ATTENTION_H

#include "run/forward.h"

/* Fills a row of hp.rope_size for each position: the cosine and sine of each pair's angle. */
void run_set_turns(const run_model *model, size_t positions, float *turns);
/* Turns the pairs of every head in a row; with a `direction` of -1, back. */
void run_rotate(const run_work *work, size_t position, float direction, float *row, size_t heads);

enum { RUN_QUERY_BLOCK = 96 }; /* Whole strips of the GEMM kernel. */

/* For one head's `count` queries, the last of `seen` positions: a row of `seen` weights each, and its total.
 */
void run_attention_weights(const gguf_hparams *hp, const float *queries, size_t count, const float *keys,
                           size_t seen, float *weights, float *totals);

/* The floats that each thread needs. */
size_t run_attention_scratch(size_t positions);

#endif
