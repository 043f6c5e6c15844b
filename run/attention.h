/* Rotary positions and causal attention: the private half of run_layer(). */
#ifndef RUN_ATTENTION_H
#define RUN_ATTENTION_H

#include "run/forward.h"

/* Fills a row of hp.rope_size for each position: the cosine and sine of each pair's angle. */
void run_set_turns(const run_model *model, size_t positions, float *turns);
/* Turns the pairs of every head in a row. */
void run_rotate(const run_work *work, size_t position, float *row, size_t heads);

/* The floats that each thread needs. */
size_t run_attention_scratch(size_t positions);
/* work->mixed from work->queries, for tokens whose own keys and values are in the cache already. */
void run_attend(const run_work *work, run_cache cache, size_t first_position, size_t tokens);

#endif
