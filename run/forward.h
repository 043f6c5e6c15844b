/* The one forward pass, a layer at a time. Generation, perplexity, the imatrix and calibration all call it.
 * A state is a row of the residual stream: hp.width floats for one token. */
#ifndef RUN_FORWARD_H
#define RUN_FORWARD_H

#include "run/model.h"

enum { RUN_BATCH = 512 }; /* Longer sequences pass through a layer this many tokens at a time. */

/* The distinct inputs of a layer's matrices, in order. */
typedef enum {
    RUN_INPUT_ATTENTION, /* Of Q, K and V. */
    RUN_INPUT_MIXED,     /* Of the attention output. */
    RUN_INPUT_FFN,       /* Of gate and up. */
    RUN_INPUT_HIDDEN,    /* Of down. */
    RUN_INPUT_COUNT
} run_input;

/* RUN_INPUT_COUNT for a role that is not a matrix in a layer. */
run_input run_input_of(gguf_role role);
size_t run_input_columns(const gguf_hparams *hp, run_input input);
size_t run_widest_input(const gguf_hparams *hp);

typedef struct {
    int layer;
    run_input input;
    const float *values; /* A row of `columns` for each token. */
    size_t tokens, columns;
    const float *states; /* After the product, if that was added to them. */
} run_sighting;

/* Called on the caller's thread, so it may use the pool. */
typedef struct {
    void (*see)(void *context, const run_sighting *sighting);
    void *context;
} run_observer;

/* One layer's keys and values: a row for each position. */
typedef struct {
    float *keys, *values;
} run_cache;

/* The working memory for running one model on sequences of up to `positions` tokens. */
typedef struct {
    const run_model *model;
    quant_multiplier multiplier;
    run_observer observer; /* Optional. */
    size_t positions, batch;
    float *normed, *queries, *mixed, *fused, *gate, *up, *hidden, *update, *turns;
    run_cache cache;    /* For whole sequences, which need none afterwards. */
    void *layer_memory; /* For a layer or a part of the head; NULL if the model holds its weights. */
    run_weights layer;
} run_work;

uint64_t run_work_bytes(const run_model *model, size_t positions);
run_work *run_work_create(const run_model *model, size_t positions, quant_precision precision,
                          gguf_error *err);
void run_work_destroy(run_work *work); /* Accepts NULL. */

/* The states that enter the first layer. */
bool run_embed(run_work *work, const int32_t *tokens, size_t count, size_t first_position, float *states,
               gguf_error *err);
/* Valid until the next call, or until run_head(). */
const run_weights *run_layer_weights(run_work *work, int layer, gguf_error *err);
/* Takes `count` states through a layer. `cache` holds the positions before the first, and gains these. */
void run_layer(run_work *work, int layer, const run_weights *weights, run_cache cache, size_t first_position,
               float *states, size_t count);
/* Turns the last layer's states into the head's inputs. */
void run_final_norm(const run_work *work, float *states, size_t count);
/* A row of hp.vocabulary logits for each of at most RUN_BATCH inputs. `alone` is for one token that is
 * being generated: see quant_matvec(). */
bool run_head(run_work *work, const float *inputs, size_t count, bool alone, float *logits, gguf_error *err);

/* The head passes through work->layer_memory, this many rows at a time. */
size_t run_head_rows_at_once(const run_model *model);
bool run_head_rows(run_work *work, size_t first_row, quant_matrix *part, gguf_error *err);

#define RUN_DAMAGED_LOGITS                                                                                   \
    "the logits hold NaN or infinity, so the weights are damaged; gguf-inspect --check names the tensor"

#endif
