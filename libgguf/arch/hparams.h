/* A model's sizes and settings as llama.cpp reads them from its keys, and the tensors that they call for. */
#ifndef LIBGGUF_ARCH_HPARAMS_H
#define LIBGGUF_ARCH_HPARAMS_H

#include "libgguf/arch/arch.h"

enum { GGUF_MAX_LAYERS = 512 };

typedef struct {
    const gguf_arch *arch;
    uint32_t layers, context, vocabulary;
    uint32_t width, ffn_width;
    uint32_t heads, kv_heads, head_size;
    float norm_epsilon;
    uint32_t rope_size; /* The elements of a head that turn; 0 without RoPE. */
    float rope_base;
    float rope_factor; /* Positions are divided by it. */
} gguf_hparams;

/* Applies llama.cpp's defaults, and refuses values that are missing, absurd or beyond the forward pass.
 * The vocabulary's size is that of the token list, or failing that of the embedding. */
bool gguf_hparams_read(const gguf_source *source, gguf_hparams *out, gguf_error *err);

/* The rank and shape that the tensor in `slot` must have. The name is NULL and the type F32. */
gguf_tensor gguf_hparams_shape(const gguf_hparams *hp, gguf_slot slot);

/* Called with each tensor that is missing, misshapen or of no use. Returns whether to go on. */
typedef bool gguf_fault_handler(void *context, const gguf_error *fault);

/* Whether the source has just the tensors that `hp` calls for. `err` gets the last fault reported: without
 * a handler, that is the first. */
bool gguf_hparams_check_tensors(const gguf_hparams *hp, const gguf_source *source,
                                gguf_fault_handler *handler, void *context, gguf_error *err);

#endif
