/* An architecture is data: its tensors, their names in a Hugging Face checkpoint, and the few choices that
 * steer the one forward pass. The converter, the runner and the checks all read these tables. */
#ifndef LIBGGUF_ARCH_ARCH_H
#define LIBGGUF_ARCH_ARCH_H

#include "libgguf/arch/role.h"

typedef enum { GGUF_NORM_RMS, GGUF_NORM_LAYER } gguf_norm;
typedef enum { GGUF_FFN_SWIGLU, GGUF_FFN_GELU } gguf_ffn;
typedef enum {
    GGUF_POSITIONS_LEARNED,    /* A table, added to the embedding. */
    GGUF_POSITIONS_ROPE_PAIRS, /* Elements 2i and 2i + 1 of each query and key turn together. */
} gguf_positions;

/* From the checkpoint's layout to GGUF's. Each can be undone. */
typedef enum {
    GGUF_LAYOUT_AS_IS,
    GGUF_LAYOUT_INTERLEAVE_HALVES, /* In each head of d rows, row 2j is the source's j, and 2j + 1 its j +
                                      d/2. */
    GGUF_LAYOUT_TRANSPOSE,         /* The weight only, not the bias. */
} gguf_layout;

typedef enum { GGUF_NEVER, GGUF_OPTIONAL, GGUF_REQUIRED } gguf_presence;

typedef struct {
    gguf_role role;
    const char
        *hf_name; /* Without prefixes and without .weight or .bias. NULL if the converter computes it. */
    gguf_presence weight, bias;
    gguf_layout layout;
} gguf_arch_tensor;

typedef struct {
    const char *name; /* general.architecture, and the prefix of its keys. */
    gguf_norm norm;
    gguf_ffn ffn;
    gguf_positions positions;
    const gguf_arch_tensor *tensors; /* Ends with GGUF_ROLE_OTHER. */
    const char *hf_body_prefix;      /* Before every name but the head's, unless the body was saved alone. */
    const char *hf_layer_prefix;     /* Before the layer's number. */
} gguf_arch;

/* Ends with NULL. */
extern const gguf_arch *const gguf_archs[];

/* NULL if there is none. */
const gguf_arch *gguf_arch_named(const char *name);
const gguf_arch_tensor *gguf_arch_tensor_for(const gguf_arch *arch, gguf_role role);

typedef struct {
    char text[128];
} gguf_key_text;

/* gguf_arch_key(keys, "block_count").text is "llama.block_count", by general.architecture. */
gguf_key_text gguf_arch_key(const gguf_keys *keys, const char *suffix);

#endif
