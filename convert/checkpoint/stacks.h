/* Gemma 4's experts are stacked, with gate and up as one. Quantizers take them apart into linear layers. */
#ifndef CONVERT_CHECKPOINT_STACKS_H
#define CONVERT_CHECKPOINT_STACKS_H

#include "convert/store/store.h"

/* Takes over `apart`, and returns a store with experts.gate_up_proj and experts.down_proj in place of each
 * expert's own matrices, if it has such. */
hf_store *hf_stack_experts(hf_store *apart, gguf_error *err);

#endif
