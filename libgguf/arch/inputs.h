/* The inputs of a layer's matrices, and what produces them, from the blocks' descriptors. */
#ifndef LIBGGUF_ARCH_INPUTS_H
#define LIBGGUF_ARCH_INPUTS_H

#include "libgguf/arch/blocks/block.h"

/* GGUF_INPUT_COUNT for a role that is not a matrix of a block that is run. */
gguf_input gguf_input_of(gguf_role role);
/* Routers and experts mostly read the very values of GGUF_INPUT_FFN. Any other input is its own origin. */
gguf_input gguf_input_origin(const gguf_hparams *hp, gguf_input input);
/* 0 if the layer has no such input. */
size_t gguf_input_columns(const gguf_hparams *hp, int layer, gguf_input input);
/* The most in any layer. */
size_t gguf_most_columns(const gguf_hparams *hp, gguf_input input);
/* No input and no table's row is longer, and no vector of the model more than three times as long. */
size_t gguf_widest_input(const gguf_hparams *hp);

/* The tensor whose last rows make an input, each in proportion: a norm, or a matrix with its bias. It makes
 * `heads` runs of `head_size` values, and each run stands `repeats` times in a row in the input. */
typedef struct {
    gguf_role role; /* GGUF_ROLE_OTHER if there is none. */
    size_t heads, head_size, repeats;
} gguf_producer;

gguf_producer gguf_producer_of(const gguf_hparams *hp, int layer, gguf_input input);
/* An input that lists the role among its producers, in any kind of block, or NULL. */
const gguf_block_input *gguf_input_made_by(gguf_role role);

#endif
