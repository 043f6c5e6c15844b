#include "convert/hf/family.h"

#define COUNT GGUF_KIND_U32
#define REAL GGUF_KIND_F32

/* clang-format off */
const hf_rule hf_common_rules[] = {
    { "is_causal",           "attends only to earlier tokens", { "true" } },
    { "add_cross_attention", "has no cross-attention",         { "false" } },
    { 0 },
};

static const hf_field llama_fields[] = {
    { "vocab_size",              "vocab_size",                       COUNT },
    { "num_hidden_layers",       "block_count",                      COUNT },
    { "max_position_embeddings", "context_length",                   COUNT },
    { "hidden_size",             "embedding_length",                 COUNT },
    { "intermediate_size",       "feed_forward_length",              COUNT },
    { "num_attention_heads",     "attention.head_count",             COUNT },
    { "num_key_value_heads",     "attention.head_count_kv",          COUNT, 1, "attention.head_count" },
    { "head_dim",                "attention.key_length",             COUNT, 1, "embedding_length", "attention.head_count" },
    { "head_dim",                "attention.value_length",           COUNT, 1, "attention.key_length" },
    { "head_dim",                "rope.dimension_count",             COUNT, 1, "attention.key_length" },
    { "rms_norm_eps",            "attention.layer_norm_rms_epsilon", REAL },
    { 0 },
};

static const hf_rule llama_rules[] = {
    { "hidden_act", "uses SiLU", { "\"silu\"", "\"swish\"" } },
    { 0 },
};

static const hf_default llama_defaults[] = {
    { "vocab_size", 32000 }, { "num_hidden_layers", 32 }, { "max_position_embeddings", 2048 },
    { "hidden_size", 4096 }, { "intermediate_size", 11008 }, { "num_attention_heads", 32 },
    { "rms_norm_eps", 1e-6 }, { "rope_theta", 10000 },
    { 0 },
};

static const hf_default mistral_defaults[] = {
    { "vocab_size", 32000 }, { "num_hidden_layers", 32 }, { "max_position_embeddings", 131072 },
    { "hidden_size", 4096 }, { "intermediate_size", 14336 }, { "num_attention_heads", 32 },
    { "num_key_value_heads", 8 }, { "rms_norm_eps", 1e-6 }, { "rope_theta", 10000 }, { "sliding_window", 4096 },
    { 0 },
};

static const hf_field gpt2_fields[] = {
    { "vocab_size",         "vocab_size",                   COUNT },
    { "n_layer",            "block_count",                  COUNT, .alias = "num_hidden_layers" },
    { "n_positions",        "context_length",               COUNT, .alias = "max_position_embeddings" },
    { "n_embd",             "embedding_length",             COUNT, .alias = "hidden_size" },
    { "n_inner",            "feed_forward_length",          COUNT, 4, "embedding_length" },
    { "n_head",             "attention.head_count",         COUNT, .alias = "num_attention_heads" },
    { "layer_norm_epsilon", "attention.layer_norm_epsilon", REAL },
    { 0 },
};

static const hf_rule gpt2_rules[] = {
    { "activation_function", "uses the tanh form of GELU",
      { "\"gelu_new\"", "\"gelu_pytorch_tanh\"", "\"gelu_python_tanh\"", "\"gelu_fast\"", "\"gelu_accurate\"" },
      { "\"gelu\"", "\"gelu_python\"" } },
    { "scale_attn_weights",              "divides attention scores by the root of the head size", { "true" } },
    { "scale_attn_by_inverse_layer_idx", "scales attention alike in every layer",                 { "false" } },
    { 0 },
};

static const hf_default gpt2_defaults[] = {
    { "vocab_size", 50257 }, { "n_layer", 12 }, { "n_positions", 1024 }, { "n_embd", 768 }, { "n_head", 12 },
    { "layer_norm_epsilon", 1e-5 }, { "tie_word_embeddings", true },
    { 0 },
};
/* clang-format on */

const hf_family hf_families[] = {
    {
        .model_type = "llama",
        .arch = "llama",
        .classes = { "LlamaForCausalLM", "LLaMAForCausalLM", "LlamaModel" },
        .fields = llama_fields,
        .defaults = llama_defaults,
        .rules = llama_rules,
        .bias_flags = { { "attention_bias", GGUF_ROLE_ATTN_Q, GGUF_ROLE_ATTN_OUTPUT },
                        { "mlp_bias", GGUF_ROLE_FFN_GATE, GGUF_ROLE_FFN_DOWN } },
        .buffers = { "rotary_emb.inv_freq" },
    },
    {
        .model_type = "mistral",
        .arch = "llama",
        .classes = { "MistralForCausalLM", "MistralModel" },
        .fields = llama_fields,
        .defaults = mistral_defaults,
        .rules = llama_rules,
        .buffers = { "rotary_emb.inv_freq" },
        .ignored_window = "sliding_window",
    },
    {
        .model_type = "gpt2",
        .arch = "gpt2",
        .classes = { "GPT2LMHeadModel", "GPT2Model" },
        .fields = gpt2_fields,
        .defaults = gpt2_defaults,
        .rules = gpt2_rules,
        .buffers = { ".attn.bias", ".attn.masked_bias" },
    },
    { 0 },
};
