/* What a tensor does. GGUF names tensors by role in the same way for every architecture. */
#ifndef LIBGGUF_ARCH_ROLE_H
#define LIBGGUF_ARCH_ROLE_H

#include "libgguf/source.h"

typedef enum {
    GGUF_ROLE_OTHER,
    /* Once in a model. */
    GGUF_ROLE_TOKEN_EMBD,
    GGUF_ROLE_POSITION_EMBD,
    GGUF_ROLE_TOKEN_TYPES,
    GGUF_ROLE_ROPE_FREQS,
    GGUF_ROLE_OUTPUT_NORM,
    GGUF_ROLE_OUTPUT,
    /* In each layer, as blk.N.NAME. */
    GGUF_ROLE_ATTN_NORM,
    GGUF_ROLE_ATTN_Q,
    GGUF_ROLE_ATTN_K,
    GGUF_ROLE_ATTN_V,
    GGUF_ROLE_ATTN_QKV,
    GGUF_ROLE_ATTN_OUTPUT,
    GGUF_ROLE_FFN_NORM,
    GGUF_ROLE_FFN_GATE,
    GGUF_ROLE_FFN_UP,
    GGUF_ROLE_FFN_DOWN,
    GGUF_ROLE_FFN_ROUTER,
    GGUF_ROLE_FFN_GATE_EXPERTS,
    GGUF_ROLE_FFN_UP_EXPERTS,
    GGUF_ROLE_FFN_DOWN_EXPERTS,
    GGUF_ROLE_FFN_DOWN_SHARED,
    GGUF_ROLE_COUNT
} gguf_role;

enum { GGUF_NO_LAYER = -1 };

/* "attn_q", "token_embd", ...; "other" for GGUF_ROLE_OTHER. */
const char *gguf_role_name(gguf_role role);
static inline bool gguf_role_in_layer(gguf_role role) { return role >= GGUF_ROLE_ATTN_NORM; }

/* A tensor's name, taken apart. */
typedef struct {
    gguf_role role;
    int layer; /* Or GGUF_NO_LAYER. Known even where the role is not. */
    bool is_bias;
} gguf_slot;

typedef struct {
    char text[64];
} gguf_slot_text;

gguf_slot gguf_slot_of(const char *name);
/* gguf_slot_name(slot).text is "blk.3.attn_q.weight". */
gguf_slot_text gguf_slot_name(gguf_slot slot);
/* The tensor in that slot, or NULL. */
const gguf_tensor *gguf_slot_tensor(const gguf_source *source, gguf_slot slot);

/* Whether llama.cpp can take the tensor in a type other than F32: the weight matrices, but not routers,
 * position tables and the like. */
bool gguf_tensor_is_quantizable(const gguf_tensor *tensor);

#endif
