/* To be deleted when run/ has stopped using them. */
#ifndef LIBGGUF_ARCH_OLD_NAMES_H
#define LIBGGUF_ARCH_OLD_NAMES_H

#define GGUF_ROLE_DELTA_GATE GGUF_ROLE_ATTN_GATE
#define GGUF_ROLE_DELTA_ALPHA GGUF_ROLE_SSM_ALPHA
#define GGUF_ROLE_DELTA_BETA GGUF_ROLE_SSM_BETA
#define GGUF_ROLE_DELTA_CONV GGUF_ROLE_SSM_CONV
#define GGUF_ROLE_DELTA_DECAY GGUF_ROLE_SSM_A
#define GGUF_ROLE_DELTA_STEP GGUF_ROLE_SSM_DT
#define GGUF_ROLE_DELTA_NORM GGUF_ROLE_SSM_NORM
#define GGUF_ROLE_DELTA_OUTPUT GGUF_ROLE_SSM_OUT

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

static inline uint64_t gguf_hparams_size(const gguf_hparams *hp, int layer, gguf_size size) {
    const gguf_layer *l = &hp->layer[layer];
    uint64_t head = l->is_delta ? hp->delta.head_size : l->head_size;
    uint64_t mixed = head * (l->is_delta ? hp->delta.value_heads : hp->heads);
    uint64_t keys = head * (l->is_delta ? hp->delta.key_heads : l->kv_heads);
    switch (size) {
    case GGUF_SIZE_NONE: return 0;
    case GGUF_SIZE_ONE: return 1;
    case GGUF_SIZE_WIDTH: return hp->width;
    case GGUF_SIZE_TWO_WIDTHS: return 2 * (uint64_t)hp->width;
    case GGUF_SIZE_VOCABULARY: return hp->vocabulary;
    case GGUF_SIZE_CONTEXT: return hp->context;
    case GGUF_SIZE_TOKEN_TYPES: return hp->token_types;
    case GGUF_SIZE_ROPE_PAIRS: return hp->rope[GGUF_ROPE_GLOBAL].size / 2;
    case GGUF_SIZE_HEADS: return hp->heads;
    case GGUF_SIZE_HEAD:
    case GGUF_SIZE_DELTA_HEAD: return head;
    case GGUF_SIZE_QUERIES: return hp->arch->gates_attention ? 2 * mixed : mixed;
    case GGUF_SIZE_KEYS: return keys;
    case GGUF_SIZE_FUSED: return mixed + 2 * keys;
    case GGUF_SIZE_MIXED: return mixed;
    case GGUF_SIZE_DELTA_HEADS: return hp->delta.value_heads;
    case GGUF_SIZE_TAPS: return hp->delta.taps;
    case GGUF_SIZE_HIDDEN: return l->ffn_width;
    case GGUF_SIZE_UP: return (uint64_t)l->ffn_width * (hp->arch->fuses_gate ? 2 : 1);
    case GGUF_SIZE_EXPERTS: return hp->experts;
    case GGUF_SIZE_EXPERT: return hp->expert_width;
    case GGUF_SIZE_TWO_EXPERTS: return 2 * (uint64_t)hp->expert_width;
    case GGUF_SIZE_LAYER_INPUT: return hp->layer_input;
    case GGUF_SIZE_LAYER_INPUTS: return (uint64_t)hp->layer_input * hp->layers;
    }
    return 0;
}

static inline uint64_t gguf_hparams_largest(const gguf_hparams *hp, gguf_size size) {
    uint64_t largest = 0;
    for (int layer = 0; layer < (int)hp->layers; layer++)
        largest = GGUF_MAX(largest, gguf_hparams_size(hp, layer, size));
    return largest;
}

static inline uint64_t gguf_hparams_delta_floats(const gguf_hparams *hp) {
    uint64_t size = hp->delta.head_size, channels = size * (2 * hp->delta.key_heads + hp->delta.value_heads);
    return size ? (hp->delta.taps - 1) * channels + hp->delta.value_heads * size * size : 0;
}

#endif
