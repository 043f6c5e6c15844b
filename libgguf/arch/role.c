#include "libgguf/arch/role.h"

#include <stdio.h>

static const char *const names[GGUF_ROLE_COUNT] = {
    [GGUF_ROLE_OTHER] = "other",
    [GGUF_ROLE_TOKEN_EMBD] = "token_embd",
    [GGUF_ROLE_POSITION_EMBD] = "position_embd",
    [GGUF_ROLE_TOKEN_TYPES] = "token_types",
    [GGUF_ROLE_ROPE_FREQS] = "rope_freqs",
    [GGUF_ROLE_OUTPUT_NORM] = "output_norm",
    [GGUF_ROLE_OUTPUT] = "output",
    [GGUF_ROLE_ATTN_NORM] = "attn_norm",
    [GGUF_ROLE_ATTN_Q] = "attn_q",
    [GGUF_ROLE_ATTN_K] = "attn_k",
    [GGUF_ROLE_ATTN_V] = "attn_v",
    [GGUF_ROLE_ATTN_QKV] = "attn_qkv",
    [GGUF_ROLE_ATTN_OUTPUT] = "attn_output",
    [GGUF_ROLE_FFN_NORM] = "ffn_norm",
    [GGUF_ROLE_FFN_GATE] = "ffn_gate",
    [GGUF_ROLE_FFN_UP] = "ffn_up",
    [GGUF_ROLE_FFN_DOWN] = "ffn_down",
    [GGUF_ROLE_FFN_ROUTER] = "ffn_gate_inp",
    [GGUF_ROLE_FFN_GATE_EXPERTS] = "ffn_gate_exps",
    [GGUF_ROLE_FFN_UP_EXPERTS] = "ffn_up_exps",
    [GGUF_ROLE_FFN_DOWN_EXPERTS] = "ffn_down_exps",
    [GGUF_ROLE_FFN_DOWN_SHARED] = "ffn_down_shexp",
};

const char *gguf_role_name(gguf_role role) { return names[role]; }

gguf_slot gguf_slot_of(const char *name) {
    gguf_slot slot = { GGUF_ROLE_OTHER, GGUF_NO_LAYER, gguf_ends_with(name, ".bias") };
    size_t digits = gguf_starts_with(name, "blk.") ? strspn(name + 4, "0123456789") : 0;
    if (digits > 0 && digits < 8 && name[4 + digits] == '.') {
        slot.layer = (int)strtol(name + 4, NULL, 10);
        name += 4 + digits + 1;
    }
    for (gguf_role role = GGUF_ROLE_OTHER + 1; role < GGUF_ROLE_COUNT; role++)
        if (gguf_role_in_layer(role) == (slot.layer != GGUF_NO_LAYER) &&
            gguf_starts_with(name, names[role]) &&
            strcmp(name + strlen(names[role]), slot.is_bias ? ".bias" : ".weight") == 0)
            slot.role = role;
    return slot;
}

gguf_slot_text gguf_slot_name(gguf_slot slot) {
    gguf_slot_text name;
    const char *suffix = slot.is_bias ? "bias" : "weight";
    if (gguf_role_in_layer(slot.role))
        snprintf(name.text, sizeof name.text, "blk.%d.%s.%s", slot.layer, names[slot.role], suffix);
    else
        snprintf(name.text, sizeof name.text, "%s.%s", names[slot.role], suffix);
    return name;
}

const gguf_tensor *gguf_slot_tensor(const gguf_source *source, gguf_slot slot) {
    return gguf_source_tensor(source, gguf_slot_name(slot).text);
}

bool gguf_tensor_is_quantizable(const gguf_tensor *tensor) {
    /* Parts of the names of tensors that llama.cpp uses element by element, in any architecture. */
    static const char *const elementwise[] = {
        "_norm.weight",   "ffn_gate_inp",   "position_embd", "token_types",          "ssm_conv1d",
        "shortconv.conv", "time_mix_first", "time_mix_w0",   "time_mix_w1",          "time_mix_w2",
        "time_mix_v0",    "time_mix_v1",    "time_mix_v2",   "time_mix_a0",          "time_mix_a1",
        "time_mix_a2",    "time_mix_g1",    "time_mix_g2",   "time_mix_decay_w",     "time_mix_lerp_fused",
        "attn_rel_b",     "altup",          "laurel",        "per_layer_model_proj", "patch_embd",
        "rel_pos",
    };
    if (gguf_tensor_rows(tensor) < 2 || !gguf_ends_with(tensor->name, "weight")) return false;
    for (size_t i = 0; i < GGUF_COUNT_OF(elementwise); i++)
        if (strstr(tensor->name, elementwise[i])) return false;
    return true;
}
