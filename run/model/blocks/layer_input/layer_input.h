/* Per-layer embeddings: each token carries an input for each layer, which the states gate. It is half a
 * projection of the embedding, and half a row of a table of its own. */
#ifndef RUN_MODEL_BLOCKS_LAYER_INPUT_LAYER_INPUT_H
#define RUN_MODEL_BLOCKS_LAYER_INPUT_LAYER_INPUT_H

#include "run/model/blocks/block.h"

extern const run_block layer_input_block;

typedef struct {
    quant_buffer gate, hidden, update;
} layer_input_buffers;

layer_input_buffers layer_input_carve(batch *b);
/* From the embedding to the inputs of all layers, as they are before their norm. Returns those. */
quant_buffer layer_input_project(const batch *b);

static inline quant_buffer layer_input_own(const batch *b, quant_buffer carried) {
    return quant_buffer_columns(carried, (size_t)b->layer * b->hp->layer_input, b->hp->layer_input);
}

static inline float layer_input_table_scale(const batch *b) {
    return sqrtf(0.5f * (float)b->hp->layer_input);
}

void layer_input_reserve_backward(const batch *b, gradients *g);
void layer_input_backward(batch *b, gradients *g);
void layer_input_embed_backward(batch *b, gradients *g);

#endif
