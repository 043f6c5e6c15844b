#include "libgguf/arch/arch.h"

#include <stdio.h>

/* clang-format off */
static const gguf_arch_tensor llama_tensors[] = {
    /* Role                  Hugging Face name           Weight         Bias           Layout */
    { GGUF_ROLE_TOKEN_EMBD,  "embed_tokens",             GGUF_REQUIRED },
    { GGUF_ROLE_ROPE_FREQS,  NULL,                       GGUF_OPTIONAL },
    { GGUF_ROLE_ATTN_NORM,   "input_layernorm",          GGUF_REQUIRED },
    { GGUF_ROLE_ATTN_Q,      "self_attn.q_proj",         GGUF_REQUIRED, GGUF_OPTIONAL, GGUF_LAYOUT_INTERLEAVE_HALVES },
    { GGUF_ROLE_ATTN_K,      "self_attn.k_proj",         GGUF_REQUIRED, GGUF_OPTIONAL, GGUF_LAYOUT_INTERLEAVE_HALVES },
    { GGUF_ROLE_ATTN_V,      "self_attn.v_proj",         GGUF_REQUIRED, GGUF_OPTIONAL },
    { GGUF_ROLE_ATTN_OUTPUT, "self_attn.o_proj",         GGUF_REQUIRED, GGUF_OPTIONAL },
    { GGUF_ROLE_FFN_NORM,    "post_attention_layernorm", GGUF_REQUIRED },
    { GGUF_ROLE_FFN_GATE,    "mlp.gate_proj",            GGUF_REQUIRED, GGUF_OPTIONAL },
    { GGUF_ROLE_FFN_UP,      "mlp.up_proj",              GGUF_REQUIRED, GGUF_OPTIONAL },
    { GGUF_ROLE_FFN_DOWN,    "mlp.down_proj",            GGUF_REQUIRED, GGUF_OPTIONAL },
    { GGUF_ROLE_OUTPUT_NORM, "norm",                     GGUF_REQUIRED },
    { GGUF_ROLE_OUTPUT,      "lm_head",                  GGUF_OPTIONAL },
    { GGUF_ROLE_OTHER },
};

static const gguf_arch_tensor gpt2_tensors[] = {
    { GGUF_ROLE_TOKEN_EMBD,    "wte",         GGUF_REQUIRED },
    { GGUF_ROLE_POSITION_EMBD, "wpe",         GGUF_REQUIRED },
    { GGUF_ROLE_ATTN_NORM,     "ln_1",        GGUF_REQUIRED, GGUF_REQUIRED },
    { GGUF_ROLE_ATTN_QKV,      "attn.c_attn", GGUF_REQUIRED, GGUF_REQUIRED, GGUF_LAYOUT_TRANSPOSE },
    { GGUF_ROLE_ATTN_OUTPUT,   "attn.c_proj", GGUF_REQUIRED, GGUF_REQUIRED, GGUF_LAYOUT_TRANSPOSE },
    { GGUF_ROLE_FFN_NORM,      "ln_2",        GGUF_REQUIRED, GGUF_REQUIRED },
    { GGUF_ROLE_FFN_UP,        "mlp.c_fc",    GGUF_REQUIRED, GGUF_REQUIRED, GGUF_LAYOUT_TRANSPOSE },
    { GGUF_ROLE_FFN_DOWN,      "mlp.c_proj",  GGUF_REQUIRED, GGUF_REQUIRED, GGUF_LAYOUT_TRANSPOSE },
    { GGUF_ROLE_OUTPUT_NORM,   "ln_f",        GGUF_REQUIRED, GGUF_REQUIRED },
    { GGUF_ROLE_OUTPUT,        "lm_head",     GGUF_OPTIONAL },
    { GGUF_ROLE_OTHER },
};
/* clang-format on */

static const gguf_arch llama = {
    .name = "llama",
    .norm = GGUF_NORM_RMS,
    .ffn = GGUF_FFN_SWIGLU,
    .positions = GGUF_POSITIONS_ROPE_PAIRS,
    .tensors = llama_tensors,
    .hf_body_prefix = "model.",
    .hf_layer_prefix = "layers.",
};

static const gguf_arch gpt2 = {
    .name = "gpt2",
    .norm = GGUF_NORM_LAYER,
    .ffn = GGUF_FFN_GELU,
    .positions = GGUF_POSITIONS_LEARNED,
    .tensors = gpt2_tensors,
    .hf_body_prefix = "transformer.",
    .hf_layer_prefix = "h.",
};

const gguf_arch *const gguf_archs[] = { &llama, &gpt2, NULL };

const gguf_arch *gguf_arch_named(const char *name) {
    for (const gguf_arch *const *arch = gguf_archs; *arch; arch++)
        if (strcmp((*arch)->name, name) == 0) return *arch;
    return NULL;
}

const gguf_arch_tensor *gguf_arch_tensor_for(const gguf_arch *arch, gguf_role role) {
    for (const gguf_arch_tensor *entry = arch->tensors; entry->role != GGUF_ROLE_OTHER; entry++)
        if (entry->role == role) return entry;
    return NULL;
}

gguf_key_text gguf_arch_key(const gguf_keys *keys, const char *suffix) {
    gguf_key_text key;
    snprintf(key.text, sizeof key.text, "%.48s.%s", gguf_keys_text(keys, "general.architecture", ""), suffix);
    return key;
}
