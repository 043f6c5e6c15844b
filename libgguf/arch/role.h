/* What a tensor does. GGUF names tensors by role in the same way for every architecture. */
#ifndef LIBGGUF_ARCH_ROLE_H
#define LIBGGUF_ARCH_ROLE_H

#include "libgguf/source.h"

/* What a tensor's sizes are counted in. libgguf/arch/shapes.c gives each its value in a layer. */
typedef enum {
    GGUF_SIZE_NONE,
    GGUF_SIZE_ONE,
    GGUF_SIZE_WIDTH,
    GGUF_SIZE_TWO_WIDTHS,
    GGUF_SIZE_VOCABULARY,
    GGUF_SIZE_CONTEXT,
    GGUF_SIZE_TOKEN_TYPES,
    GGUF_SIZE_ROPE_PAIRS,
    GGUF_SIZE_HEADS,
    GGUF_SIZE_HEAD,
    GGUF_SIZE_QUERIES, /* With their gates, if they have any. */
    GGUF_SIZE_KEYS,
    GGUF_SIZE_FUSED, /* Queries, keys and values. */
    GGUF_SIZE_MIXED, /* What attention or DeltaNet puts out. */
    GGUF_SIZE_DELTA_HEADS,
    GGUF_SIZE_DELTA_HEAD,
    GGUF_SIZE_TAPS,
    GGUF_SIZE_HIDDEN,
    GGUF_SIZE_UP, /* Twice that where the gate is fused with it. */
    GGUF_SIZE_EXPERTS,
    GGUF_SIZE_EXPERT,
    GGUF_SIZE_TWO_EXPERTS,
    GGUF_SIZE_LAYER_INPUT,
    GGUF_SIZE_LAYER_INPUTS,
} gguf_size;

/* Which layers have a tensor, if its architecture has it at all. */
typedef enum {
    GGUF_PART_ANY,
    GGUF_PART_ATTENTION,
    GGUF_PART_FUSED, /* DeltaNet layers if the model has any, or else all. */
    GGUF_PART_DELTA,
    GGUF_PART_DENSE,
    GGUF_PART_EXPERTS,
    GGUF_PART_LAYER_INPUT,
    GGUF_PART_DRAFT,
} gguf_part;

/* X(role, name, part, columns, rows, stack). A tensor is NAME.weight or NAME.bias, but for the few whose
 * names are whole: see role.c. */
/* clang-format off */
#define GGUF_ROLES(X) \
    X(OTHER,               "other",                  ANY,         NONE,         NONE,         NONE)    \
    /* Once in a model. */                                                                             \
    X(TOKEN_EMBD,          "token_embd",             ANY,         WIDTH,        VOCABULARY,   NONE)    \
    X(POSITION_EMBD,       "position_embd",          ANY,         WIDTH,        CONTEXT,      NONE)    \
    X(TOKEN_TYPES,         "token_types",            ANY,         WIDTH,        TOKEN_TYPES,  NONE)    \
    X(TOKEN_EMBD_NORM,     "token_embd_norm",        ANY,         WIDTH,        NONE,         NONE)    \
    X(ROPE_FREQS,          "rope_freqs",             ANY,         ROPE_PAIRS,   NONE,         NONE)    \
    X(ROPE_LONG,           "rope_factors_long",      ANY,         ROPE_PAIRS,   NONE,         NONE)    \
    X(ROPE_SHORT,          "rope_factors_short",     ANY,         ROPE_PAIRS,   NONE,         NONE)    \
    X(LAYER_INPUTS_EMBD,   "per_layer_token_embd",   LAYER_INPUT, LAYER_INPUTS, VOCABULARY,   NONE)    \
    X(LAYER_INPUTS_PROJ,   "per_layer_model_proj",   LAYER_INPUT, WIDTH,        LAYER_INPUTS, NONE)    \
    X(LAYER_INPUTS_NORM,   "per_layer_proj_norm",    LAYER_INPUT, LAYER_INPUT,  NONE,         NONE)    \
    X(OUTPUT_NORM,         "output_norm",            ANY,         WIDTH,        NONE,         NONE)    \
    X(OUTPUT,              "output",                 ANY,         WIDTH,        VOCABULARY,   NONE)    \
    /* In each layer, as blk.N.NAME. */                                                                \
    X(ATTN_NORM,           "attn_norm",              ANY,         WIDTH,        NONE,         NONE)    \
    X(ATTN_Q,              "attn_q",                 ATTENTION,   WIDTH,        QUERIES,      NONE)    \
    X(ATTN_K,              "attn_k",                 ATTENTION,   WIDTH,        KEYS,         NONE)    \
    X(ATTN_V,              "attn_v",                 ATTENTION,   WIDTH,        KEYS,         NONE)    \
    X(ATTN_QKV,            "attn_qkv",               FUSED,       WIDTH,        FUSED,        NONE)    \
    X(ATTN_OUTPUT,         "attn_output",            ATTENTION,   MIXED,        WIDTH,        NONE)    \
    X(ATTN_Q_NORM,         "attn_q_norm",            ATTENTION,   HEAD,         NONE,         NONE)    \
    X(ATTN_K_NORM,         "attn_k_norm",            ATTENTION,   HEAD,         NONE,         NONE)    \
    X(ATTN_SINKS,          "attn_sinks",             ATTENTION,   HEADS,        NONE,         NONE)    \
    X(DELTA_GATE,          "attn_gate",              DELTA,       WIDTH,        MIXED,        NONE)    \
    X(DELTA_ALPHA,         "ssm_alpha",              DELTA,       WIDTH,        DELTA_HEADS,  NONE)    \
    X(DELTA_BETA,          "ssm_beta",               DELTA,       WIDTH,        DELTA_HEADS,  NONE)    \
    X(DELTA_CONV,          "ssm_conv1d",             DELTA,       TAPS,         FUSED,        NONE)    \
    X(DELTA_DECAY,         "ssm_a",                  DELTA,       DELTA_HEADS,  NONE,         NONE)    \
    X(DELTA_STEP,          "ssm_dt.bias",            DELTA,       DELTA_HEADS,  NONE,         NONE)    \
    X(DELTA_NORM,          "ssm_norm",               DELTA,       DELTA_HEAD,   NONE,         NONE)    \
    X(DELTA_OUTPUT,        "ssm_out",                DELTA,       MIXED,        WIDTH,        NONE)    \
    X(ATTN_POST_NORM,      "post_attention_norm",    ANY,         WIDTH,        NONE,         NONE)    \
    X(ATTN_OUTPUT_NORM,    "attn_output_norm",       ANY,         WIDTH,        NONE,         NONE)    \
    X(FFN_NORM,            "ffn_norm",               ANY,         WIDTH,        NONE,         NONE)    \
    X(FFN_GATE,            "ffn_gate",               DENSE,       WIDTH,        HIDDEN,       NONE)    \
    X(FFN_UP,              "ffn_up",                 DENSE,       WIDTH,        UP,           NONE)    \
    X(FFN_DOWN,            "ffn_down",               DENSE,       HIDDEN,       WIDTH,        NONE)    \
    X(FFN_ROUTER,          "ffn_gate_inp",           EXPERTS,     WIDTH,        EXPERTS,      NONE)    \
    X(FFN_ROUTER_SCALE,    "ffn_gate_inp.scale",     EXPERTS,     WIDTH,        NONE,         NONE)    \
    X(FFN_GATE_EXPERTS,    "ffn_gate_exps",          EXPERTS,     WIDTH,        EXPERT,       EXPERTS) \
    X(FFN_UP_EXPERTS,      "ffn_up_exps",            EXPERTS,     WIDTH,        EXPERT,       EXPERTS) \
    X(FFN_GATE_UP_EXPERTS, "ffn_gate_up_exps",       EXPERTS,     WIDTH,        TWO_EXPERTS,  EXPERTS) \
    X(FFN_DOWN_EXPERTS,    "ffn_down_exps",          EXPERTS,     EXPERT,       WIDTH,        EXPERTS) \
    X(FFN_EXPERT_SCALE,    "ffn_down_exps.scale",    EXPERTS,     EXPERTS,      NONE,         NONE)    \
    X(FFN_ROUTER_SHARED,   "ffn_gate_inp_shexp",     DENSE,       WIDTH,        ONE,          NONE)    \
    X(FFN_GATE_SHARED,     "ffn_gate_shexp",         DENSE,       WIDTH,        HIDDEN,       NONE)    \
    X(FFN_UP_SHARED,       "ffn_up_shexp",           DENSE,       WIDTH,        HIDDEN,       NONE)    \
    X(FFN_DOWN_SHARED,     "ffn_down_shexp",         DENSE,       HIDDEN,       WIDTH,        NONE)    \
    X(EXPERTS_NORM,        "pre_ffw_norm_2",         EXPERTS,     WIDTH,        NONE,         NONE)    \
    X(EXPERTS_POST_NORM,   "post_ffw_norm_2",        EXPERTS,     WIDTH,        NONE,         NONE)    \
    X(DENSE_POST_NORM,     "post_ffw_norm_1",        EXPERTS,     WIDTH,        NONE,         NONE)    \
    X(FFN_POST_NORM,       "post_ffw_norm",          ANY,         WIDTH,        NONE,         NONE)    \
    X(FFN_OUTPUT_NORM,     "layer_output_norm",      ANY,         WIDTH,        NONE,         NONE)    \
    X(LAYER_INPUT_GATE,    "inp_gate",               LAYER_INPUT, WIDTH,        LAYER_INPUT,  NONE)    \
    X(LAYER_INPUT_PROJ,    "proj",                   LAYER_INPUT, LAYER_INPUT,  WIDTH,        NONE)    \
    X(LAYER_INPUT_NORM,    "post_norm",              LAYER_INPUT, WIDTH,        NONE,         NONE)    \
    X(LAYER_SCALE,         "layer_output_scale",     ANY,         ONE,          NONE,         NONE)    \
    X(DRAFT_PROJ,          "nextn.eh_proj",          DRAFT,       TWO_WIDTHS,   WIDTH,        NONE)    \
    X(DRAFT_EMBD_NORM,     "nextn.enorm",            DRAFT,       WIDTH,        NONE,         NONE)    \
    X(DRAFT_STATE_NORM,    "nextn.hnorm",            DRAFT,       WIDTH,        NONE,         NONE)    \
    X(DRAFT_OUTPUT_NORM,   "nextn.shared_head_norm", DRAFT,       WIDTH,        NONE,         NONE)
/* clang-format on */

#define GGUF_ROLE_ID(role, name, part, columns, rows, stack) GGUF_ROLE_##role,
typedef enum { GGUF_ROLES(GGUF_ROLE_ID) GGUF_ROLE_COUNT } gguf_role;

typedef struct {
    const char *name;
    gguf_part part;
    gguf_size columns, rows, stack; /* No rows: a vector. A stack has a matrix for each expert. */
} gguf_role_info;

extern const gguf_role_info gguf_roles[GGUF_ROLE_COUNT];

enum { GGUF_NO_LAYER = -1 };

/* "attn_q", "token_embd", ...; "other" for GGUF_ROLE_OTHER. */
const char *gguf_role_name(gguf_role role);
static inline bool gguf_role_is_stacked(gguf_role role) { return gguf_roles[role].stack != GGUF_SIZE_NONE; }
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
 * position tables, tables of integers and the like. */
bool gguf_tensor_is_quantizable(const gguf_tensor *tensor);

#endif
