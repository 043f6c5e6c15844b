/* The random gradients that a backward pass starts from: see backward.h. They are drawn on the host. */
#ifndef RUN_MODEL_SEEDS_H
#define RUN_MODEL_SEEDS_H

#include "run/model/model.h"

enum { RUN_SEEDED_ROWS = 64 };

/* Replaces at most RUN_SEEDED_ROWS rows of logits by gradients, and adds to `*logit_variance`. Row t draws
 * from `seed` + t. */
void run_seed_logits(const run_model *model, float *logits, size_t rows, uint64_t seed,
                     double *logit_variance);
/* Rows of random signs, with a length of 1. */
void run_seed_directions(float *out, size_t rows, size_t width, uint64_t seed);

#endif
