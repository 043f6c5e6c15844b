/* An architecture is data: its tensors, their names in a Hugging Face checkpoint, and the few choices that
 * steer the one forward pass. The converter, the runner and the checks all read these tables. */
#ifndef LIBGGUF_ARCH_ARCH_H
#define LIBGGUF_ARCH_ARCH_H

#include "libgguf/arch/role.h"

typedef enum { GGUF_NORM_RMS, GGUF_NORM_LAYER } gguf_norm;
typedef enum {
    GGUF_FFN_SWIGLU,
    GGUF_FFN_GELU, /* The only one without a gate. */
    GGUF_FFN_GEGLU,
    GGUF_FFN_CLAMPED_SWIGLU,
} gguf_ffn;
typedef enum {
    GGUF_POSITIONS_LEARNED,     /* A table, added to the embedding. */
    GGUF_POSITIONS_ROPE_PAIRS,  /* Elements 2i and 2i + 1 of each query and key turn together, */
    GGUF_POSITIONS_ROPE_HALVES, /* or i and i + n/2, of the n that turn. */
} gguf_positions;

/* Where a checkpoint keeps a tensor's rows. convert/hf/layout.h turns these into index maps. */
typedef enum {
    GGUF_LAYOUT_AS_IS,
    /* In each head of d rows, row 2j is the source's j, and 2j + 1 its j + d/2. */
    GGUF_LAYOUT_INTERLEAVE_HALVES,
    GGUF_LAYOUT_TRANSPOSE, /* The weight only, not the bias. */
    /* Gate and up are stored as one: one after the other, */
    GGUF_LAYOUT_FIRST_HALF,
    GGUF_LAYOUT_SECOND_HALF,
    /* or by turns. These two, and the down matrix that goes with them, are also transposed unless packed. */
    GGUF_LAYOUT_EVEN_ROWS,
    GGUF_LAYOUT_ODD_ROWS,
    GGUF_LAYOUT_ALL_ROWS,
    /* DeltaNet's value heads, which come last. Those that share a key head are stored side by side; in GGUF
     * the key heads take turns. */
    GGUF_LAYOUT_VALUE_HEAD_ROWS,
    GGUF_LAYOUT_VALUE_HEAD_COLUMNS,
} gguf_layout;

typedef enum { GGUF_NEVER, GGUF_OPTIONAL, GGUF_REQUIRED } gguf_presence;

/* Entries in a row with one role are other spellings of it. The first is the usual one. */
typedef struct {
    gguf_role role;
    /* Without prefixes. A final dot is followed by "weight" or "bias"; without one the weight's name is
     * whole, and the bias adds "_bias". A # is the number of an expert. NULL if the converter computes the
     * tensor. */
    const char *hf_name;
    gguf_presence weight, bias;
    gguf_layout layout;
} gguf_arch_tensor;

/* What is left at zero is as in llama. Much else follows from which tensors there are. */
typedef struct {
    const char *name;                /* general.architecture, and the prefix of its keys. */
    const gguf_arch_tensor *tensors; /* Ends with GGUF_ROLE_OTHER. */
    gguf_norm norm;
    gguf_ffn ffn;
    gguf_positions positions;
    bool is_encoder;       /* It gives embeddings, and has no head. */
    bool heads_span_width; /* Their size is the width over their number. */
    bool turns_part;       /* RoPE may leave the end of each head alone. */
    bool fuses_gate;       /* ffn_up holds the gate's rows, and then its own. */
    bool fuses_experts; /* Usually ffn_gate_up_exps holds both. A table with both forms lets a file choose. */
    bool gates_attention;  /* Each head's rows in attn_q are followed by as many for a gate on its output. */
    bool scales_embedding; /* By the root of the width. */
    bool has_multipliers;  /* Keys scale the embedding, attention, each update and the logits. */
    bool norms_values;     /* Value heads are normalized too, and scores are not scaled. */
    bool has_local_rope;   /* Layers with a window have their own base, and no scaling. */
    bool lists_layers;     /* Keys tell each layer's window and head size, and which share a cache. */
    uint32_t no_rope_period;    /* The last of every so many layers has no positions. */
    uint32_t window_period;     /* The last of every so many layers has no window. 0: none has one. */
    uint32_t usual_window;      /* Without a key. */
    uint32_t wide_scale_layers; /* With just so many, scores are scaled as if the heads spanned the width. */
    float attention_cap,
        logit_cap; /* Soft caps without a key. Only one above 0 here can be set for attention. */
    bool caps_logits;

    const char *hf_body_prefix;  /* Before every name but the head's, unless the body was saved alone. */
    const char *hf_layer_prefix; /* Before the layer's number. */
    bool hf_norms_less_one;      /* A checkpoint stores its norms' weights so, but for DeltaNet's. */
} gguf_arch;

/* Ends with NULL. */
extern const gguf_arch *const gguf_archs[];

/* NULL if there is none. */
const gguf_arch *gguf_arch_named(const char *name);
const gguf_arch_tensor *gguf_arch_tensor_for(const gguf_arch *arch, gguf_role role);
static inline bool gguf_arch_has(const gguf_arch *arch, gguf_role role) {
    return gguf_arch_tensor_for(arch, role);
}

typedef struct {
    char text[128];
} gguf_key_text;

/* gguf_arch_key(keys, "block_count").text is "llama.block_count", by general.architecture. */
gguf_key_text gguf_arch_key(const gguf_keys *keys, const char *suffix);

#endif
