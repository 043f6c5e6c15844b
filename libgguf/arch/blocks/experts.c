/* A mixture of experts: a router chooses a few feed-forwards for each token. A dense one may run beside them,
 * and the two make one update. */
#include "libgguf/arch/blocks/block.h"

static bool has_own_length(const gguf_arch *arch) {
    return arch->blocks[GGUF_BLOCK_EXPERTS] && !arch->experts_use_ffn_length;
}

static bool has_shared_expert(const gguf_arch *arch) { return gguf_arch_has(arch, GGUF_ROLE_FFN_UP_SHARED); }

static const gguf_block_key keys[] = {
    { "expert_count", GGUF_KIND_U32, .is_common = true },
    { "expert_used_count", GGUF_KIND_U32, .is_common = true },
    { "expert_feed_forward_length", GGUF_KIND_U32, .is_read = has_own_length },
    { "expert_shared_feed_forward_length", GGUF_KIND_U32, .is_read = has_shared_expert },
    { 0 },
};

/* No key tells. As in llama.cpp, a layer has the form that its tensors show. */
static bool is_fused(const gguf_source *source, const gguf_arch *arch, int layer) {
    if (!gguf_arch_has(arch, GGUF_ROLE_FFN_GATE_UP_EXPERTS)) return false;
    return gguf_slot_tensor(source, (gguf_slot){ GGUF_ROLE_FFN_GATE_UP_EXPERTS, layer }) ||
           (arch->fuses_experts &&
            !gguf_slot_tensor(source, (gguf_slot){ GGUF_ROLE_FFN_GATE_EXPERTS, layer }));
}

static void read_keys(gguf_settings *s, gguf_hparams *hp) {
    const gguf_arch *arch = hp->arch;
    hp->experts = setting_count(s, "expert_count", arch->blocks[GGUF_BLOCK_DENSE] ? 0 : SETTING_REQUIRED,
                                GGUF_MAX_EXPERTS);
    if (!hp->experts) return;
    hp->experts_used = setting_count(s, "expert_used_count", SETTING_REQUIRED, hp->experts);
    hp->expert_width =
        setting_count(s, has_own_length(arch) ? "expert_feed_forward_length" : "feed_forward_length",
                      SETTING_REQUIRED, SETTING_MAX_SIZE);
    uint32_t shared = has_shared_expert(arch) ? setting_count(s, "expert_shared_feed_forward_length",
                                                              SETTING_REQUIRED, SETTING_MAX_SIZE)
                                              : 0;
    for (uint32_t i = 0; i < gguf_all_layers(hp); i++) {
        gguf_layer_add(s, arch, &hp->layer[i], GGUF_BLOCK_EXPERTS);
        hp->layer[i].ffn_width = shared;
        hp->layer[i].fuses_experts = is_fused(s->source, arch, (int)i);
    }
}

enum { EXPERTS = GGUF_DIM_OWN, USED, HIDDEN, GATE_AND_UP };

static uint64_t dim(const gguf_hparams *hp, const gguf_layer *l, gguf_dim which) {
    (void)l;
    switch (which) {
    case EXPERTS: return hp->experts;
    case USED: return hp->experts_used;
    case HIDDEN: return hp->expert_width;
    case GATE_AND_UP: return 2 * (uint64_t)hp->expert_width;
    default: return 0;
    }
}

static const gguf_block_tensor tensors[] = {
    { GGUF_ROLE_FFN_ROUTER, { GGUF_DIM_WIDTH, EXPERTS } },
    { GGUF_ROLE_FFN_ROUTER_SCALE, { GGUF_DIM_WIDTH } },
    { GGUF_ROLE_FFN_GATE_EXPERTS, { GGUF_DIM_WIDTH, HIDDEN, EXPERTS } },
    { GGUF_ROLE_FFN_UP_EXPERTS, { GGUF_DIM_WIDTH, HIDDEN, EXPERTS } },
    { GGUF_ROLE_FFN_GATE_UP_EXPERTS, { GGUF_DIM_WIDTH, GATE_AND_UP, EXPERTS } },
    { GGUF_ROLE_FFN_DOWN_EXPERTS, { HIDDEN, GGUF_DIM_WIDTH, EXPERTS } },
    { GGUF_ROLE_FFN_EXPERT_SCALE, { EXPERTS } },
    { GGUF_ROLE_EXPERTS_NORM, { GGUF_DIM_WIDTH } },
    { GGUF_ROLE_EXPERTS_POST_NORM, { GGUF_DIM_WIDTH } },
    { GGUF_ROLE_DENSE_POST_NORM, { GGUF_DIM_WIDTH } },
    { 0 },
};

static bool lacks(const gguf_hparams *hp, const gguf_layer *l, gguf_role role) {
    (void)hp;
    return l->fuses_experts ? role == GGUF_ROLE_FFN_GATE_EXPERTS || role == GGUF_ROLE_FFN_UP_EXPERTS
                            : role == GGUF_ROLE_FFN_GATE_UP_EXPERTS;
}

static const gguf_block_input inputs[] = {
    { GGUF_INPUT_ROUTER, GGUF_DIM_WIDTH, .readers = { GGUF_ROLE_FFN_ROUTER, GGUF_ROLE_FFN_ROUTER_SHARED } },
    { GGUF_INPUT_ROUTED, GGUF_DIM_WIDTH, .producers = { GGUF_ROLE_EXPERTS_NORM } },
    { GGUF_INPUT_EXPERT, GGUF_DIM_WIDTH,
      .readers = { GGUF_ROLE_FFN_GATE_EXPERTS, GGUF_ROLE_FFN_UP_EXPERTS, GGUF_ROLE_FFN_GATE_UP_EXPERTS } },
    { GGUF_INPUT_EXPERT_HIDDEN, HIDDEN, .readers = { GGUF_ROLE_FFN_DOWN_EXPERTS },
      .producers = { GGUF_ROLE_FFN_UP_EXPERTS, GGUF_ROLE_FFN_GATE_UP_EXPERTS },
      .can_fold = gguf_ffn_is_linear_in_up },
    { 0 },
};

/* Without norms of their own, the router and the experts read what the dense feed-forward does. */
static gguf_input origin(const gguf_arch *arch, gguf_input input) {
    if (input == GGUF_INPUT_EXPERT) input = GGUF_INPUT_ROUTED;
    bool is_routed = input == GGUF_INPUT_ROUTER || input == GGUF_INPUT_ROUTED;
    return is_routed && !gguf_arch_has(arch, GGUF_ROLE_EXPERTS_NORM) ? GGUF_INPUT_FFN : input;
}

extern const gguf_descriptor gguf_dense;

const gguf_descriptor gguf_experts = {
    .name = "experts",
    .place = GGUF_PLACE_FEED_FORWARD,
    .inner = &gguf_dense,
    .keys = keys,
    .read = read_keys,
    .tensors = tensors,
    .dim = dim,
    .dim_names = { [EXPERTS] = "the number of experts",
                   [USED] = "the number of experts for a token",
                   [HIDDEN] = "an expert's width" },
    .lacks = lacks,
    .inputs = inputs,
    .origin = origin,
};
