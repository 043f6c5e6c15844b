/* Takes the scored positions of a group of chunks through the heads of all models, a tile at a time. */
#ifndef RUN_SCORE_HEADS_H
#define RUN_SCORE_HEADS_H

#include "run/score/outcomes.h"

typedef struct {
    const run_score_request *request;
    quant_device *device;  /* For what outlasts a work. It multiplies nothing. */
    run_work *works[2];    /* The models take turns in the first, and the second is the reference's. */
    run_array states[2];   /* They start with the heads' inputs, of one model after another, */
    size_t input_floats;   /* which are this far apart. */
    size_t cpu_tile;       /* Its positions. */
    run_outcome *outcomes; /* For each model, one for each position of the text. */
} run_scoring;

/* What a group's tiles take of the host's memory. */
uint64_t run_heads_bytes(const run_score_request *request, size_t cpu_tile);
/* The progress that so many positions stand for, where a token through the layers is 1. */
uint64_t run_heads_progress(const run_score_request *request, size_t positions);
/* For chunks `first` to `first + count - 1`. */
bool run_score_heads(run_scoring *scoring, size_t first, size_t count, gguf_error *err);

#endif
