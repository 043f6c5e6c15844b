/* The architectures. In a table, the entries of the layers stand together. */
#include "libgguf/arch/arch.h"

#define REQUIRED GGUF_REQUIRED
#define OPTIONAL GGUF_OPTIONAL
#define NEVER GGUF_NEVER

/* clang-format off */
/*    Role                          Hugging Face name                  Weight    Bias      Layout */
#define EMBEDDING \
    { GGUF_ROLE_TOKEN_EMBD,         "embed_tokens.",                   REQUIRED }
#define ROPE_DIVISORS \
    { GGUF_ROLE_ROPE_FREQS,         NULL,                              OPTIONAL }
#define LONG_ROPE \
    { GGUF_ROLE_ROPE_LONG,          NULL,                              OPTIONAL }, \
    { GGUF_ROLE_ROPE_SHORT,         NULL,                              OPTIONAL }
#define ATTENTION(bias, output_bias, layout) \
    { GGUF_ROLE_ATTN_NORM,          "input_layernorm.",                REQUIRED }, \
    { GGUF_ROLE_ATTN_Q,             "self_attn.q_proj.",               REQUIRED, bias,     GGUF_LAYOUT_##layout }, \
    { GGUF_ROLE_ATTN_K,             "self_attn.k_proj.",               REQUIRED, bias,     GGUF_LAYOUT_##layout }, \
    { GGUF_ROLE_ATTN_V,             "self_attn.v_proj.",               REQUIRED, bias }, \
    { GGUF_ROLE_ATTN_OUTPUT,        "self_attn.o_proj.",               REQUIRED, output_bias }
#define HEAD_NORMS \
    { GGUF_ROLE_ATTN_Q_NORM,        "self_attn.q_norm.",               REQUIRED }, \
    { GGUF_ROLE_ATTN_K_NORM,        "self_attn.k_norm.",               REQUIRED }
#define SECOND_NORM(role) \
    { GGUF_ROLE_##role,             "post_attention_layernorm.",       REQUIRED }
#define GEMMA_NORMS \
    SECOND_NORM(ATTN_POST_NORM), \
    { GGUF_ROLE_FFN_NORM,           "pre_feedforward_layernorm.",      REQUIRED }, \
    { GGUF_ROLE_FFN_POST_NORM,      "post_feedforward_layernorm.",     REQUIRED }
#define FEED_FORWARD(bias) \
    { GGUF_ROLE_FFN_GATE,           "mlp.gate_proj.",                  REQUIRED, bias }, \
    { GGUF_ROLE_FFN_UP,             "mlp.up_proj.",                    REQUIRED, bias }, \
    { GGUF_ROLE_FFN_DOWN,           "mlp.down_proj.",                  REQUIRED, bias }
#define EXPERTS(block, gate, up, down) \
    { GGUF_ROLE_FFN_GATE_EXPERTS,   block ".experts.#." gate ".",      REQUIRED }, \
    { GGUF_ROLE_FFN_GATE_EXPERTS,   "mlp.experts.gate_up_proj",        REQUIRED, NEVER,    GGUF_LAYOUT_FIRST_HALF }, \
    { GGUF_ROLE_FFN_UP_EXPERTS,     block ".experts.#." up ".",        REQUIRED }, \
    { GGUF_ROLE_FFN_UP_EXPERTS,     "mlp.experts.gate_up_proj",        REQUIRED, NEVER,    GGUF_LAYOUT_SECOND_HALF }, \
    { GGUF_ROLE_FFN_DOWN_EXPERTS,   block ".experts.#." down ".",      REQUIRED }, \
    { GGUF_ROLE_FFN_DOWN_EXPERTS,   "mlp.experts.down_proj",           REQUIRED }
#define QWEN_EXPERTS \
    { GGUF_ROLE_FFN_ROUTER,         "mlp.gate.",                       REQUIRED }, \
    EXPERTS("mlp", "gate_proj", "up_proj", "down_proj")
#define DELTA_NET \
    { GGUF_ROLE_ATTN_QKV,           "linear_attn.in_proj_qkv.",        REQUIRED, NEVER,    GGUF_LAYOUT_VALUE_HEAD_ROWS }, \
    { GGUF_ROLE_DELTA_GATE,         "linear_attn.in_proj_z.",          REQUIRED, NEVER,    GGUF_LAYOUT_VALUE_HEAD_ROWS }, \
    { GGUF_ROLE_DELTA_ALPHA,        "linear_attn.in_proj_a.",          REQUIRED, NEVER,    GGUF_LAYOUT_VALUE_HEAD_ROWS }, \
    { GGUF_ROLE_DELTA_BETA,         "linear_attn.in_proj_b.",          REQUIRED, NEVER,    GGUF_LAYOUT_VALUE_HEAD_ROWS }, \
    { GGUF_ROLE_DELTA_CONV,         "linear_attn.conv1d.",             REQUIRED, NEVER,    GGUF_LAYOUT_VALUE_HEAD_ROWS }, \
    { GGUF_ROLE_DELTA_DECAY,        "linear_attn.A_log",               REQUIRED, NEVER,    GGUF_LAYOUT_VALUE_HEAD_ROWS }, \
    { GGUF_ROLE_DELTA_STEP,         "linear_attn.dt_bias",             REQUIRED, NEVER,    GGUF_LAYOUT_VALUE_HEAD_ROWS }, \
    { GGUF_ROLE_DELTA_NORM,         "linear_attn.norm.",               REQUIRED }, \
    { GGUF_ROLE_DELTA_OUTPUT,       "linear_attn.out_proj.",           REQUIRED, NEVER,    GGUF_LAYOUT_VALUE_HEAD_COLUMNS }
#define DRAFT_HEAD \
    { GGUF_ROLE_DRAFT_PROJ,         "fc.",                             REQUIRED }, \
    { GGUF_ROLE_DRAFT_EMBD_NORM,    "pre_fc_norm_embedding.",          REQUIRED }, \
    { GGUF_ROLE_DRAFT_STATE_NORM,   "pre_fc_norm_hidden.",             REQUIRED }, \
    { GGUF_ROLE_DRAFT_OUTPUT_NORM,  "norm.",                           OPTIONAL }
#define HEAD(presence) \
    { GGUF_ROLE_OUTPUT_NORM,        "norm.",                           REQUIRED }, \
    { GGUF_ROLE_OUTPUT,             "lm_head.",                        presence }, \
    { GGUF_ROLE_OTHER }

static const gguf_arch_tensor llama[] = {
    EMBEDDING, ROPE_DIVISORS, LONG_ROPE,
    ATTENTION(OPTIONAL, OPTIONAL, INTERLEAVE_HALVES), SECOND_NORM(FFN_NORM), FEED_FORWARD(OPTIONAL),
    { GGUF_ROLE_FFN_ROUTER,         "block_sparse_moe.gate.",          REQUIRED },
    { GGUF_ROLE_FFN_ROUTER,         "mlp.gate.",                       REQUIRED },
    EXPERTS("block_sparse_moe", "w1", "w3", "w2"),
    HEAD(OPTIONAL),
};

static const gguf_arch_tensor smollm3[] = {
    EMBEDDING, ATTENTION(NEVER, NEVER, INTERLEAVE_HALVES), SECOND_NORM(FFN_NORM), FEED_FORWARD(NEVER), HEAD(OPTIONAL),
};

static const gguf_arch_tensor qwen2[] = {
    EMBEDDING, ATTENTION(OPTIONAL, NEVER, AS_IS), SECOND_NORM(FFN_NORM), FEED_FORWARD(NEVER), HEAD(OPTIONAL),
};

static const gguf_arch_tensor qwen3[] = {
    EMBEDDING, ATTENTION(NEVER, NEVER, AS_IS), HEAD_NORMS, SECOND_NORM(FFN_NORM), FEED_FORWARD(NEVER), HEAD(OPTIONAL),
};

static const gguf_arch_tensor qwen3moe[] = {
    EMBEDDING, ATTENTION(NEVER, NEVER, AS_IS), HEAD_NORMS, SECOND_NORM(FFN_NORM), QWEN_EXPERTS, HEAD(OPTIONAL),
};

static const gguf_arch_tensor qwen35[] = {
    EMBEDDING, ATTENTION(NEVER, NEVER, AS_IS), HEAD_NORMS, DELTA_NET, SECOND_NORM(ATTN_POST_NORM), FEED_FORWARD(NEVER),
    DRAFT_HEAD, HEAD(OPTIONAL),
};

static const gguf_arch_tensor qwen35moe[] = {
    EMBEDDING, ATTENTION(NEVER, NEVER, AS_IS), HEAD_NORMS, DELTA_NET, SECOND_NORM(ATTN_POST_NORM), QWEN_EXPERTS,
    { GGUF_ROLE_FFN_GATE_UP_EXPERTS, "mlp.experts.gate_up_proj",       REQUIRED },
    { GGUF_ROLE_FFN_ROUTER_SHARED,  "mlp.shared_expert_gate.",         REQUIRED },
    { GGUF_ROLE_FFN_GATE_SHARED,    "mlp.shared_expert.gate_proj.",    REQUIRED },
    { GGUF_ROLE_FFN_UP_SHARED,      "mlp.shared_expert.up_proj.",      REQUIRED },
    { GGUF_ROLE_FFN_DOWN_SHARED,    "mlp.shared_expert.down_proj.",    REQUIRED },
    DRAFT_HEAD, HEAD(OPTIONAL),
};

static const gguf_arch_tensor gemma2[] = {
    EMBEDDING, ATTENTION(NEVER, NEVER, AS_IS), GEMMA_NORMS, FEED_FORWARD(NEVER), HEAD(NEVER),
};

static const gguf_arch_tensor gemma3[] = {
    EMBEDDING, ATTENTION(NEVER, NEVER, AS_IS), HEAD_NORMS, GEMMA_NORMS, FEED_FORWARD(NEVER), HEAD(OPTIONAL),
};

static const gguf_arch_tensor gemma4[] = {
    EMBEDDING,
    { GGUF_ROLE_ROPE_FREQS,         NULL,                              REQUIRED },
    { GGUF_ROLE_LAYER_INPUTS_EMBD,  "embed_tokens_per_layer.",         REQUIRED },
    { GGUF_ROLE_LAYER_INPUTS_PROJ,  "per_layer_model_projection.",     REQUIRED },
    { GGUF_ROLE_LAYER_INPUTS_NORM,  "per_layer_projection_norm.",      REQUIRED },
    { GGUF_ROLE_ATTN_NORM,          "input_layernorm.",                REQUIRED },
    { GGUF_ROLE_ATTN_Q,             "self_attn.q_proj.",               REQUIRED },
    { GGUF_ROLE_ATTN_K,             "self_attn.k_proj.",               REQUIRED },
    { GGUF_ROLE_ATTN_V,             "self_attn.v_proj.",               OPTIONAL },
    { GGUF_ROLE_ATTN_OUTPUT,        "self_attn.o_proj.",               REQUIRED },
    HEAD_NORMS, GEMMA_NORMS, FEED_FORWARD(NEVER),
    { GGUF_ROLE_FFN_ROUTER,         "router.proj.",                    REQUIRED },
    { GGUF_ROLE_FFN_ROUTER_SCALE,   "router.scale",                    REQUIRED },
    { GGUF_ROLE_FFN_EXPERT_SCALE,   "router.per_expert_scale",         REQUIRED },
    { GGUF_ROLE_FFN_GATE_UP_EXPERTS, "experts.gate_up_proj",           REQUIRED },
    { GGUF_ROLE_FFN_GATE_EXPERTS,   "experts.gate_up_proj",            REQUIRED, NEVER,    GGUF_LAYOUT_FIRST_HALF },
    { GGUF_ROLE_FFN_UP_EXPERTS,     "experts.gate_up_proj",            REQUIRED, NEVER,    GGUF_LAYOUT_SECOND_HALF },
    { GGUF_ROLE_FFN_DOWN_EXPERTS,   "experts.down_proj",               REQUIRED },
    { GGUF_ROLE_EXPERTS_NORM,       "pre_feedforward_layernorm_2.",    REQUIRED },
    { GGUF_ROLE_EXPERTS_POST_NORM,  "post_feedforward_layernorm_2.",   REQUIRED },
    { GGUF_ROLE_DENSE_POST_NORM,    "post_feedforward_layernorm_1.",   REQUIRED },
    { GGUF_ROLE_LAYER_INPUT_GATE,   "per_layer_input_gate.",           REQUIRED },
    { GGUF_ROLE_LAYER_INPUT_PROJ,   "per_layer_projection.",           REQUIRED },
    { GGUF_ROLE_LAYER_INPUT_NORM,   "post_per_layer_input_norm.",      REQUIRED },
    { GGUF_ROLE_LAYER_SCALE,        "layer_scalar",                    OPTIONAL },
    HEAD(OPTIONAL),
};

static const gguf_arch_tensor phi3[] = {
    EMBEDDING, LONG_ROPE,
    { GGUF_ROLE_ATTN_NORM,          "input_layernorm.",                REQUIRED },
    { GGUF_ROLE_ATTN_QKV,           "self_attn.qkv_proj.",             REQUIRED },
    { GGUF_ROLE_ATTN_OUTPUT,        "self_attn.o_proj.",               REQUIRED },
    SECOND_NORM(FFN_NORM),
    { GGUF_ROLE_FFN_UP,             "mlp.gate_up_proj.",               REQUIRED },
    { GGUF_ROLE_FFN_DOWN,           "mlp.down_proj.",                  REQUIRED },
    HEAD(OPTIONAL),
};

static const gguf_arch_tensor gpt_oss[] = {
    EMBEDDING, ATTENTION(OPTIONAL, REQUIRED, AS_IS),
    { GGUF_ROLE_ATTN_SINKS,         "self_attn.sinks",                 REQUIRED },
    SECOND_NORM(ATTN_POST_NORM),
    { GGUF_ROLE_FFN_ROUTER,         "mlp.router.",                     REQUIRED, REQUIRED },
    { GGUF_ROLE_FFN_GATE_EXPERTS,   "mlp.experts.gate_up_proj",        REQUIRED, REQUIRED, GGUF_LAYOUT_EVEN_ROWS },
    { GGUF_ROLE_FFN_UP_EXPERTS,     "mlp.experts.gate_up_proj",        REQUIRED, REQUIRED, GGUF_LAYOUT_ODD_ROWS },
    { GGUF_ROLE_FFN_DOWN_EXPERTS,   "mlp.experts.down_proj",           REQUIRED, REQUIRED, GGUF_LAYOUT_ALL_ROWS },
    HEAD(REQUIRED),
};

static const gguf_arch_tensor gpt2[] = {
    { GGUF_ROLE_TOKEN_EMBD,         "wte.",                            REQUIRED },
    { GGUF_ROLE_POSITION_EMBD,      "wpe.",                            REQUIRED },
    { GGUF_ROLE_ATTN_NORM,          "ln_1.",                           REQUIRED, REQUIRED },
    { GGUF_ROLE_ATTN_QKV,           "attn.c_attn.",                    REQUIRED, REQUIRED, GGUF_LAYOUT_TRANSPOSE },
    { GGUF_ROLE_ATTN_OUTPUT,        "attn.c_proj.",                    REQUIRED, REQUIRED, GGUF_LAYOUT_TRANSPOSE },
    { GGUF_ROLE_FFN_NORM,           "ln_2.",                           REQUIRED, REQUIRED },
    { GGUF_ROLE_FFN_UP,             "mlp.c_fc.",                       REQUIRED, REQUIRED, GGUF_LAYOUT_TRANSPOSE },
    { GGUF_ROLE_FFN_DOWN,           "mlp.c_proj.",                     REQUIRED, REQUIRED, GGUF_LAYOUT_TRANSPOSE },
    { GGUF_ROLE_OUTPUT_NORM,        "ln_f.",                           REQUIRED, REQUIRED },
    { GGUF_ROLE_OUTPUT,             "lm_head.",                        OPTIONAL },
    { GGUF_ROLE_OTHER },
};

static const gguf_arch_tensor bert[] = {
    { GGUF_ROLE_TOKEN_EMBD,         "embeddings.word_embeddings.",     REQUIRED },
    { GGUF_ROLE_POSITION_EMBD,      "embeddings.position_embeddings.", REQUIRED },
    { GGUF_ROLE_TOKEN_TYPES,        "embeddings.token_type_embeddings.", OPTIONAL },
    { GGUF_ROLE_TOKEN_EMBD_NORM,    "embeddings.LayerNorm.",           REQUIRED, REQUIRED },
    { GGUF_ROLE_ATTN_Q,             "attention.self.query.",           REQUIRED, REQUIRED },
    { GGUF_ROLE_ATTN_K,             "attention.self.key.",             REQUIRED, REQUIRED },
    { GGUF_ROLE_ATTN_V,             "attention.self.value.",           REQUIRED, REQUIRED },
    { GGUF_ROLE_ATTN_OUTPUT,        "attention.output.dense.",         REQUIRED, REQUIRED },
    { GGUF_ROLE_ATTN_OUTPUT_NORM,   "attention.output.LayerNorm.",     REQUIRED, REQUIRED },
    { GGUF_ROLE_FFN_UP,             "intermediate.dense.",             REQUIRED, REQUIRED },
    { GGUF_ROLE_FFN_DOWN,           "output.dense.",                   REQUIRED, REQUIRED },
    { GGUF_ROLE_FFN_OUTPUT_NORM,    "output.LayerNorm.",               REQUIRED, REQUIRED },
    { GGUF_ROLE_OTHER },
};

#define DECODER(rope) \
    .positions = GGUF_POSITIONS_ROPE_##rope, .hf_body_prefix = "model.", .hf_layer_prefix = "layers."
#define QWEN35 DECODER(HALVES), .turns_part = true, .gates_attention = true, .hf_norms_less_one = true
#define GEMMA DECODER(HALVES), .ffn = GGUF_FFN_GEGLU, .scales_embedding = true, .caps_logits = true
#define CLASSIC .norm = GGUF_NORM_LAYER, .ffn = GGUF_FFN_GELU, .positions = GGUF_POSITIONS_LEARNED

const gguf_arch *const gguf_archs[] = {
    &(const gguf_arch){ "llama", llama, DECODER(PAIRS) },
    &(const gguf_arch){ "gpt2", gpt2, CLASSIC, .hf_body_prefix = "transformer.", .hf_layer_prefix = "h." },
    &(const gguf_arch){ "granite", llama, DECODER(PAIRS), .has_multipliers = true },
    &(const gguf_arch){ "smollm3", smollm3, DECODER(PAIRS), .no_rope_period = 4 },
    &(const gguf_arch){ "qwen2", qwen2, DECODER(HALVES), .heads_span_width = true },
    &(const gguf_arch){ "qwen3", qwen3, DECODER(HALVES) },
    &(const gguf_arch){ "qwen3moe", qwen3moe, DECODER(HALVES) },
    &(const gguf_arch){ "qwen35", qwen35, QWEN35 },
    &(const gguf_arch){ "qwen35moe", qwen35moe, QWEN35 },
    &(const gguf_arch){ "gemma2", gemma2, GEMMA, .hf_norms_less_one = true, .window_period = 2, .usual_window = 4096,
                        .wide_scale_layers = 46, .attention_cap = 50, .logit_cap = 30 },
    &(const gguf_arch){ "gemma3", gemma3, GEMMA, .hf_norms_less_one = true, .window_period = 6,
                        .wide_scale_layers = 62, .has_local_rope = true },
    &(const gguf_arch){ "gemma4", gemma4, GEMMA, .window_period = 6, .has_local_rope = true, .lists_layers = true,
                        .norms_values = true, .fuses_experts = true },
    &(const gguf_arch){ "phi3", phi3, DECODER(HALVES), .heads_span_width = true, .turns_part = true, .fuses_gate = true },
    &(const gguf_arch){ "gpt-oss", gpt_oss, DECODER(HALVES), .ffn = GGUF_FFN_CLAMPED_SWIGLU, .window_period = 2 },
    &(const gguf_arch){ "bert", bert, CLASSIC, .is_encoder = true, .heads_span_width = true, .hf_body_prefix = "bert.",
                        .hf_layer_prefix = "encoder.layer." },
    NULL,
};
/* clang-format on */
