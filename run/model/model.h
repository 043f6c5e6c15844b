/* A source that has been checked to be a whole model, and the loading of its weights. */
#ifndef RUN_MODEL_MODEL_H
#define RUN_MODEL_MODEL_H

#include <math.h>

#include "libgguf/arch/hparams.h"
#include "libgguf/support/env.h"
#include "libgguf/support/shard.h"
#include "quant/compute/buffer.h"
#include "run/model/images.h"

/* The tensors of one layer, by role. A norm's weight is a matrix of one row. The experts' matrices
 * are stacked into one. What is not multiplied as a matrix is F32, and `data` is
 * NULL where there is no tensor. */
typedef struct {
    quant_matrix weight[GGUF_ROLE_COUNT];
    const float *bias[GGUF_ROLE_COUNT];
    size_t bias_floats[GGUF_ROLE_COUNT];
    uint64_t bytes; /* As the source stores them. */
} run_weights;

static inline size_t run_matrix_bytes(const quant_matrix *w) {
    return w->rows * gguf_dtype_bytes(w->dtype, w->columns);
}

/* Sets the matrices and biases of the experts' roles in `out` to those of some experts, and out->bytes to the
 * size of the matrices. */
void run_experts_weights(const gguf_hparams *hp, const run_weights *layer, gguf_range experts,
                         run_weights *out);
static inline void run_expert_weights(const gguf_hparams *hp, const run_weights *layer, size_t expert,
                                      run_weights *out) {
    run_experts_weights(hp, layer, (gguf_range){ expert, 1 }, out);
}

/* A token carries each layer's own input, and then the keys and values of each layer that lends them. */
size_t run_carried_before(const gguf_hparams *hp, uint32_t layer);

/* What the states are multiplied by after the layer's last block. */
static inline float run_layer_scale(const run_weights *layer) {
    const float *scale = layer->weight[GGUF_ROLE_LAYER_SCALE].data;
    return scale ? *scale : 1;
}

typedef struct {
    gguf_source *source;
    const gguf_env *env;
    gguf_hparams hp;
    const gguf_tensor *embedding, *head; /* One tensor if they are tied. */
    run_weights outer;                   /* What lies outside the layers, but for the tables and the head. */
    size_t carried;                      /* The floats that a token takes along beside its state. */
    uint64_t layer_bytes;                /* The most that loading one layer takes. */
    run_weights *resident_layers;        /* NULL until run_model_hold(). */
    const void *resident_head;
    /* Optional, and not owned: what the tokens below 0 stand for. A work's batches have room for the tiles
     * that it had when the work was made. */
    const run_images *images;
    gguf_arena memory;
} run_model;

static inline size_t run_least_batch(const run_model *model) {
    return model->images ? model->images->least_batch : 0;
}

/* Reads next to nothing: layers are loaded as they are needed. The source must outlive the model. */
run_model *run_model_open(gguf_source *source, const gguf_env *env, gguf_error *err);
void run_model_close(run_model *model); /* Accepts NULL. */

/* A view of the model that gives no notes and shows no progress. It refers to `env`, which this fills. */
static inline run_model run_model_quiet(const run_model *model, gguf_env *env) {
    run_model quiet = *model;
    *env = *model->env;
    env->listener = NULL;
    quiet.env = env;
    return quiet;
}

/* Fails if the model has a table of positions, and that is shorter. */
bool run_model_check_positions(const run_model *model, size_t positions, gguf_error *err);
/* Fails for a model that only embeds. */
bool run_model_check_head(const run_model *model, gguf_error *err);
bool run_model_check_tokens(const run_model *model, const int32_t *tokens, size_t count, gguf_error *err);

/* Keeps all the weights at hand, mapped where the source allows. Generation meets each for every token. */
bool run_model_hold(run_model *model, gguf_error *err);
uint64_t run_model_held_bytes(const run_model *model);

/* Reads a layer into `memory`, which has model->layer_bytes. */
bool run_model_load_layer(const run_model *model, int layer, void *memory, run_weights *out, gguf_error *err);
/* gguf_source_read_ahead() for its tensors. */
void run_model_read_ahead(const run_model *model, int layer);
/* gguf_source_read() on all threads. */
bool run_model_read(const run_model *model, const gguf_tensor *tensor, uint64_t first_row, uint64_t rows,
                    void *out, gguf_error *err);

#endif
