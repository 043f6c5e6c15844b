/* The one forward pass, a layer at a time. Generation, perplexity, the imatrix and calibration all call it.
 *
 * A state is a row of the residual stream: hp.width floats for one token. In some models a token also carries
 * values from layer to layer. Those follow the last state, so `count` tokens take run_state_floats(). */
#ifndef RUN_MODEL_FORWARD_H
#define RUN_MODEL_FORWARD_H

#include "run/model/cache.h"
#include "run/model/model.h"
#include "run/model/observer.h"
#include "run/model/profile.h"

enum { RUN_BATCH = 512 }; /* Longer sequences pass through a decoder's layer this many tokens at a time. */

static inline size_t run_state_floats(const run_model *model, size_t count) {
    return count * (model->hp.width + model->carried);
}

/* Tokens in a row of one sequence. The spans of a batch share each pass over the weights. */
typedef struct {
    /* Holds the positions before the first, and has been extended by these. NULL for a whole sequence, which
     * needs none. */
    run_cache *cache;
    size_t first_position, tokens;
    bool alone; /* For generated tokens: see quant_inputs. The spans of a batch agree in it. */
} run_span;

/* The working memory for running one model. Unless noted, an array has a row for each token of a batch. */
typedef struct {
    const run_model *model;
    quant_multiplier multiplier;
    run_observer observer; /* Optional. */
    run_profile *profile;  /* Optional. */
    size_t positions;      /* The most in a whole sequence, */
    size_t batch;          /* and in a batch. */
    size_t context;        /* What LongRoPE goes by: `positions`, unless set before the first layer runs. */

    float *normed, *update;
    float *fused, *queries, *mixed;
    float *keys, *values; /* A row for each of `positions`. */
    float *gate, *up, *hidden;
    struct {
        float *gates, *alphas, *betas;
        float *state; /* Of a whole sequence. */
    } delta;
    struct {
        float *inputs, *scores, *shares, *sum;
        run_choice *choices;
        uint32_t *chosen;                 /* Indices of the choices, by expert. */
        float *rows, *gate, *up, *hidden; /* For the tokens of one expert. */
    } experts;
    struct {
        float *gate, *hidden;
    } layer_input;
    struct {
        size_t *positions; /* What the rows of `turns` were last made for. */
        float *turns[GGUF_ROPE_KINDS];
        float *frequencies[GGUF_ROPE_KINDS]; /* One row: radians a position, for each pair. */
        bool has_frequencies;
    } rope;
    float *table_row;   /* One row of an embedding, decoded and then as stored. */
    void *layer_memory; /* For a layer or a part of the head; NULL if the model holds its weights. */
    run_weights layer;
} run_work;

uint64_t run_work_bytes(const run_model *model, size_t positions);
run_work *run_work_create(const run_model *model, size_t positions, quant_precision precision,
                          gguf_error *err);
void run_work_destroy(run_work *work); /* Accepts NULL. */

/* Tells the profile, if there is one, that an operation has ended. */
static inline void run_account(const run_work *work, run_operation operation, int layer, uint64_t flops,
                               uint64_t bytes) {
    if (work->profile) run_profile_add(work->profile, operation, layer, flops, bytes);
}
/* quant_multiply(), accounted for. */
void run_multiply(const run_work *work, run_operation operation, int layer, const quant_inputs *inputs,
                  const quant_product *products, size_t count);

/* Makes the states that enter the first layer, for the tokens of the spans, one span after another. */
bool run_embed(run_work *work, const int32_t *tokens, const run_span *spans, size_t span_count, float *states,
               gguf_error *err);
/* Valid until the next call, or until run_head(). */
const run_weights *run_layer_weights(run_work *work, int layer, gguf_error *err);
/* Takes the states of the spans through a layer. A span alone may be of any length; several must fit one
 * batch. */
void run_layer(run_work *work, int layer, const run_weights *weights, const run_span *spans,
               size_t span_count, float *states);
/* run_embed(), every layer, and run_final_norm(). */
bool run_forward(run_work *work, const int32_t *tokens, const run_span *spans, size_t span_count,
                 float *states, gguf_error *err);
/* Turns the last layer's states into the head's inputs. */
void run_final_norm(run_work *work, float *states, size_t count);
/* A row of hp.vocabulary logits for each of at most RUN_BATCH inputs. `alone` is for tokens that are
 * being generated: see quant_inputs. */
bool run_head(run_work *work, const float *inputs, size_t count, bool alone, float *logits, gguf_error *err);

/* Leaves in work->experts.rows and .hidden what one expert's matrices take in, for at most a batch of
 * `inputs`' rows. `expert` comes from run_expert_weights(). */
void run_expert_inputs(run_work *work, const run_weights *expert, const float *inputs, const uint32_t *rows,
                       size_t count);

/* The head passes through work->layer_memory, this many rows at a time. */
size_t run_head_rows_at_once(const run_model *model);
bool run_head_rows(run_work *work, size_t first_row, quant_matrix *part, gguf_error *err);

#define RUN_DAMAGED_LOGITS                                                                                   \
    "the logits hold NaN or infinity, so the weights are damaged; gguf-inspect --check names the tensor"

#endif
