/* Choosing the next token. */
#ifndef RUN_SAMPLE_H
#define RUN_SAMPLE_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    float temperature; /* 0 takes the likeliest token. */
    uint64_t state;    /* Start it at the seed. */
} run_sampler;

/* Overwrites the logits, which must be finite. */
int32_t run_sample(run_sampler *sampler, float *logits, size_t count);

#endif
