/* The tables of rotary positions for a batch. They are made on the host, in doubles. */
#ifndef RUN_MODEL_ROPE_H
#define RUN_MODEL_ROPE_H

#include "run/model/cache.h"
#include "run/model/model.h"

/* In time, and among an image's lines and columns. The three differ only with M-RoPE. */
typedef struct {
    size_t axis[3];
} run_position;

typedef struct {
    const run_model *model;
    size_t context;                 /* What LongRoPE goes by. */
    float *tables[GGUF_ROPE_KINDS]; /* For each token, the cosine and sine of each pair's angle. */
    size_t rows;
    run_position *positions;             /* What each row was last made for. */
    float *frequencies[GGUF_ROPE_KINDS]; /* Radians a position, for each pair. */
    bool has_frequencies;
    size_t first; /* The row of the batch's first token. */
    quant_device *device;
    quant_buffer attached[GGUF_ROPE_KINDS];
} run_rope;

void run_rope_lay_out(run_rope *rope, const run_model *model, size_t rows, size_t context,
                      gguf_carver *carver);
/* LongRoPE has one set of frequencies for sequences that may outgrow the original context, and one for the
 * rest. */
bool run_rope_is_long(const run_model *model, size_t context);
void run_rope_set_context(run_rope *rope, size_t context);
void run_rope_attach(run_rope *rope, quant_device *device);
void run_rope_detach(const run_rope *rope); /* Also if it is not attached. */
/* Rows of earlier batches are kept if they still hold, as they do from one layer to the next. */
void run_rope_update(run_rope *rope, const run_span *spans, size_t count);
/* Gives the device rows of the tables that have changed. */
void run_rope_send(const run_rope *rope, size_t first, size_t count);

static inline quant_buffer run_rope_table(const run_rope *rope, size_t kind, size_t tokens) {
    return quant_buffer_rows(rope->attached[kind], rope->first, tokens);
}

#endif
