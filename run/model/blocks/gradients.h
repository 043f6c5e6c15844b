/* The gradients of a batch, and the reverse of the steps in batch.h. The batch is one whole sequence. */
#ifndef RUN_MODEL_BLOCKS_GRADIENTS_H
#define RUN_MODEL_BLOCKS_GRADIENTS_H

#include "run/model/blocks/batch.h"

typedef struct {
    quant_buffer states, carried;
    /* Of the block's input after its norm, and of its output. Without the first, attention stops at the
     * outputs of its first matrices. */
    quant_buffer normed, update;
    quant_carver scratch;           /* For one block. */
    run_gradient_observer observer; /* Optional. */
    float *const *table_squares;    /* See run_backward_tables(). */
} gradients;

/* A buffer with a row for each token, and one with a row for each thread. */
quant_buffer backward_buffer(const batch *b, gradients *g, size_t columns);
quant_buffer backward_thread_buffer(const batch *b, gradients *g, size_t columns);

/* d_x = d_out W, or with `add` d_x += d_out W, if the layer has the matrix. Shows `d_out`. */
void backward_multiply(const batch *b, const gradients *g, gguf_role role, quant_buffer d_x,
                       quant_buffer d_out, bool add);
/* Takes `d_x` back through batch_norm() of `x`, in place. */
void backward_norm(const batch *b, gguf_role role, quant_buffer d_x, quant_buffer x);
/* For rows of a table that were added with a factor of `scale`. */
void backward_look_up(const batch *b, const gradients *g, gguf_role table, quant_buffer d_out, float scale);

/* Fills g->update, for batch_add_update(). */
void backward_update(const batch *b, const gradients *g, quant_buffer update);
/* Takes g->normed back through a norm of the states, and adds it to g->states. */
void backward_input(const batch *b, const gradients *g, gguf_role norm);

#endif
