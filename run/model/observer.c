#include "run/model/observer.h"

run_input run_input_of(gguf_role role) {
    switch (role) {
    case GGUF_ROLE_ATTN_Q:
    case GGUF_ROLE_ATTN_K:
    case GGUF_ROLE_ATTN_V:
    case GGUF_ROLE_ATTN_QKV:
    case GGUF_ROLE_DELTA_GATE:
    case GGUF_ROLE_DELTA_ALPHA:
    case GGUF_ROLE_DELTA_BETA: return RUN_INPUT_ATTENTION;
    case GGUF_ROLE_ATTN_OUTPUT:
    case GGUF_ROLE_DELTA_OUTPUT: return RUN_INPUT_MIXED;
    case GGUF_ROLE_FFN_GATE:
    case GGUF_ROLE_FFN_UP:
    case GGUF_ROLE_FFN_GATE_SHARED:
    case GGUF_ROLE_FFN_UP_SHARED: return RUN_INPUT_FFN;
    case GGUF_ROLE_FFN_DOWN:
    case GGUF_ROLE_FFN_DOWN_SHARED: return RUN_INPUT_HIDDEN;
    case GGUF_ROLE_LAYER_INPUT_GATE: return RUN_INPUT_LAYER_GATE;
    case GGUF_ROLE_LAYER_INPUT_PROJ: return RUN_INPUT_LAYER_GATED;
    case GGUF_ROLE_FFN_ROUTER:
    case GGUF_ROLE_FFN_ROUTER_SHARED: return RUN_INPUT_ROUTER;
    case GGUF_ROLE_FFN_GATE_EXPERTS:
    case GGUF_ROLE_FFN_UP_EXPERTS:
    case GGUF_ROLE_FFN_GATE_UP_EXPERTS: return RUN_INPUT_EXPERT;
    case GGUF_ROLE_FFN_DOWN_EXPERTS: return RUN_INPUT_EXPERT_HIDDEN;
    default: return RUN_INPUT_COUNT;
    }
}

run_input run_input_origin(const gguf_hparams *hp, run_input input) {
    if (input == RUN_INPUT_EXPERT) input = RUN_INPUT_ROUTED;
    bool is_routed = input == RUN_INPUT_ROUTER || input == RUN_INPUT_ROUTED;
    return is_routed && !gguf_arch_has(hp->arch, GGUF_ROLE_EXPERTS_NORM) ? RUN_INPUT_FFN : input;
}

size_t run_input_columns(const gguf_hparams *hp, int layer, run_input input) {
    switch (input) {
    case RUN_INPUT_MIXED: return (size_t)gguf_hparams_size(hp, layer, GGUF_SIZE_MIXED);
    case RUN_INPUT_HIDDEN: return hp->layer[layer].ffn_width;
    case RUN_INPUT_LAYER_GATE: return hp->layer_input ? hp->width : 0;
    case RUN_INPUT_LAYER_GATED: return hp->layer_input;
    case RUN_INPUT_ROUTER:
    case RUN_INPUT_ROUTED:
    case RUN_INPUT_EXPERT: return hp->experts ? hp->width : 0;
    case RUN_INPUT_EXPERT_HIDDEN: return hp->expert_width;
    default: return hp->width;
    }
}

size_t run_most_columns(const gguf_hparams *hp, run_input input) {
    size_t most = 0;
    for (int layer = 0; layer < (int)hp->layers; layer++)
        most = GGUF_MAX(most, run_input_columns(hp, layer, input));
    return most;
}

size_t run_widest_input(const gguf_hparams *hp) {
    size_t widest = GGUF_MAX(GGUF_MAX(hp->experts, hp->delta.taps), (size_t)hp->layer_input * hp->layers);
    for (run_input input = 0; input < RUN_INPUT_COUNT; input++)
        widest = GGUF_MAX(widest, run_most_columns(hp, input));
    return widest;
}
