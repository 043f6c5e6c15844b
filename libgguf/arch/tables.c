/* Every fact about an architecture. In a table of tensors, the entries of the layers stand together. */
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
#define PROJECTIONS(bias, output_bias, layout) \
    { GGUF_ROLE_ATTN_Q,             "self_attn.q_proj.",               REQUIRED, bias,     GGUF_LAYOUT_##layout }, \
    { GGUF_ROLE_ATTN_K,             "self_attn.k_proj.",               REQUIRED, bias,     GGUF_LAYOUT_##layout }, \
    { GGUF_ROLE_ATTN_V,             "self_attn.v_proj.",               REQUIRED, bias }, \
    { GGUF_ROLE_ATTN_OUTPUT,        "self_attn.o_proj.",               REQUIRED, output_bias }
#define ATTENTION(...) \
    { GGUF_ROLE_ATTN_NORM,          "input_layernorm.",                REQUIRED }, \
    PROJECTIONS(__VA_ARGS__)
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
    { GGUF_ROLE_ATTN_GATE,          "linear_attn.in_proj_z.",          REQUIRED, NEVER,    GGUF_LAYOUT_VALUE_HEAD_ROWS }, \
    { GGUF_ROLE_SSM_ALPHA,          "linear_attn.in_proj_a.",          REQUIRED, NEVER,    GGUF_LAYOUT_VALUE_HEAD_ROWS }, \
    { GGUF_ROLE_SSM_BETA,           "linear_attn.in_proj_b.",          REQUIRED, NEVER,    GGUF_LAYOUT_VALUE_HEAD_ROWS }, \
    { GGUF_ROLE_SSM_CONV,           "linear_attn.conv1d.",             REQUIRED, NEVER,    GGUF_LAYOUT_VALUE_HEAD_ROWS }, \
    { GGUF_ROLE_SSM_A,              "linear_attn.A_log",               REQUIRED, NEVER,    GGUF_LAYOUT_VALUE_HEAD_ROWS, \
      .hf_is_log = true }, \
    { GGUF_ROLE_SSM_DT,             "linear_attn.dt_bias",             REQUIRED, NEVER,    GGUF_LAYOUT_VALUE_HEAD_ROWS }, \
    { GGUF_ROLE_SSM_NORM,           "linear_attn.norm.",               REQUIRED, .hf_is_plain_norm = true }, \
    { GGUF_ROLE_SSM_OUT,            "linear_attn.out_proj.",           REQUIRED, NEVER,    GGUF_LAYOUT_VALUE_HEAD_COLUMNS }
#define DRAFT_HEAD \
    { GGUF_ROLE_DRAFT_PROJ,         "fc.",                             REQUIRED, .hf_has_no_layer = true }, \
    { GGUF_ROLE_DRAFT_EMBD_NORM,    "pre_fc_norm_embedding.",          REQUIRED, .hf_has_no_layer = true }, \
    { GGUF_ROLE_DRAFT_STATE_NORM,   "pre_fc_norm_hidden.",             REQUIRED, .hf_has_no_layer = true }, \
    { GGUF_ROLE_DRAFT_OUTPUT_NORM,  "norm.",                           OPTIONAL, .hf_has_no_layer = true }
#define HEAD(presence) \
    { GGUF_ROLE_OUTPUT_NORM,        "norm.",                           REQUIRED }, \
    { GGUF_ROLE_OUTPUT,             "lm_head.",                        presence }, \
    { GGUF_ROLE_OTHER }

#define LLAMA_START \
    EMBEDDING, ROPE_DIVISORS, LONG_ROPE, ATTENTION(OPTIONAL, OPTIONAL, INTERLEAVE_HALVES), SECOND_NORM(FFN_NORM)

static const gguf_arch_tensor llama[] = {
    LLAMA_START, FEED_FORWARD(OPTIONAL),
    { GGUF_ROLE_FFN_ROUTER,         "block_sparse_moe.gate.",          REQUIRED },
    { GGUF_ROLE_FFN_ROUTER,         "mlp.gate.",                       REQUIRED },
    EXPERTS("block_sparse_moe", "w1", "w3", "w2"),
    HEAD(OPTIONAL),
};

static const gguf_arch_tensor granite[] = {
    LLAMA_START,
    { GGUF_ROLE_FFN_GATE,           "mlp.gate_proj.",                  REQUIRED, OPTIONAL },
    { GGUF_ROLE_FFN_GATE,           "shared_mlp.input_linear.",        REQUIRED, NEVER,    GGUF_LAYOUT_FIRST_HALF },
    { GGUF_ROLE_FFN_UP,             "mlp.up_proj.",                    REQUIRED, OPTIONAL },
    { GGUF_ROLE_FFN_UP,             "shared_mlp.input_linear.",        REQUIRED, NEVER,    GGUF_LAYOUT_SECOND_HALF },
    { GGUF_ROLE_FFN_DOWN,           "mlp.down_proj.",                  REQUIRED, OPTIONAL },
    { GGUF_ROLE_FFN_DOWN,           "shared_mlp.output_linear.",       REQUIRED },
    { GGUF_ROLE_FFN_ROUTER,         "block_sparse_moe.router.layer.",  REQUIRED },
    { GGUF_ROLE_FFN_ROUTER,         "block_sparse_moe.router.",        REQUIRED },
    { GGUF_ROLE_FFN_GATE_EXPERTS,   "block_sparse_moe.input_linear.",  REQUIRED, NEVER,    GGUF_LAYOUT_FIRST_HALF },
    { GGUF_ROLE_FFN_GATE_EXPERTS,   "block_sparse_moe.experts.gate_up_proj", REQUIRED, NEVER, GGUF_LAYOUT_FIRST_HALF },
    { GGUF_ROLE_FFN_UP_EXPERTS,     "block_sparse_moe.input_linear.",  REQUIRED, NEVER,    GGUF_LAYOUT_SECOND_HALF },
    { GGUF_ROLE_FFN_UP_EXPERTS,     "block_sparse_moe.experts.gate_up_proj", REQUIRED, NEVER, GGUF_LAYOUT_SECOND_HALF },
    { GGUF_ROLE_FFN_DOWN_EXPERTS,   "block_sparse_moe.output_linear.", REQUIRED },
    { GGUF_ROLE_FFN_DOWN_EXPERTS,   "block_sparse_moe.experts.down_proj", REQUIRED },
    HEAD(OPTIONAL),
};

static const gguf_arch_tensor smollm3[] = {
    EMBEDDING, ATTENTION(NEVER, NEVER, INTERLEAVE_HALVES), SECOND_NORM(FFN_NORM), FEED_FORWARD(NEVER), HEAD(OPTIONAL),
};

static const gguf_arch_tensor olmo2[] = {
    EMBEDDING, PROJECTIONS(NEVER, NEVER, AS_IS), HEAD_NORMS, SECOND_NORM(ATTN_POST_NORM), FEED_FORWARD(NEVER),
    { GGUF_ROLE_FFN_POST_NORM,      "post_feedforward_layernorm.",     REQUIRED },
    HEAD(REQUIRED),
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

#define ARCH(...) &(const gguf_arch){ .name = __VA_ARGS__ }
#define RECENT(...) ARCH(__VA_ARGS__, .loader.is_recent = true)
#define WITH(kind) .blocks[GGUF_BLOCK_##kind] = true
#define EITHER_QKV .loader.takes_either_qkv = true
#define DECODER(rope) \
    WITH(ATTENTION), .positions = GGUF_POSITIONS_ROPE_##rope, .hf_body_prefix = "model.", .hf_layer_prefix = "layers."
#define LLAMA DECODER(PAIRS), WITH(DENSE), WITH(EXPERTS), EITHER_QKV, .experts_use_ffn_length = true
#define GRANITE LLAMA, .has_multipliers = true, .rope_is_optional = true, \
    .loader.also_reads = "expert_shared_feed_forward_length", \
    .loader.also_takes = "ffn_gate_shexp.weight ffn_up_shexp.weight ffn_down_shexp.weight"
#define QWEN35 DECODER(HALVES), WITH(DELTA_NET), WITH(DRAFT), .attention_period = 4, .ffn_norm = GGUF_ROLE_ATTN_POST_NORM, \
    .has_partial_rope = true, .has_rope_sections = true, .gates_attention = true, .hf_norms_less_one = true, \
    .loader.needs = "rope.dimension_sections", \
    .loader.also_takes = "attn_q.bias attn_k.bias attn_v.bias nextn.embed_tokens.weight nextn.shared_head_head.weight"
#define GEMMA DECODER(HALVES), WITH(DENSE), .ffn = GGUF_FFN_GEGLU, .scales_embedding = true, .caps_logits = true
#define CLASSIC WITH(ATTENTION), WITH(DENSE), .norm = GGUF_NORM_LAYER, .ffn = GGUF_FFN_GELU, .positions = GGUF_POSITIONS_LEARNED

const gguf_arch *const gguf_archs[] = {
    ARCH("llama", llama, LLAMA, .loader.also_reads = "vocab_size"),
    ARCH("gpt2", gpt2, CLASSIC, .hf_body_prefix = "transformer.", .hf_layer_prefix = "h."),
    ARCH("granite", granite, GRANITE),
    ARCH("granitemoe", granite, GRANITE),
    ARCH("smollm3", smollm3, DECODER(PAIRS), WITH(DENSE), EITHER_QKV, .no_rope_period = 4),
    ARCH("olmo2", olmo2, DECODER(HALVES), WITH(DENSE), EITHER_QKV, .heads_span_width = true,
         .norms_whole_projections = true, .window = { 4 }, .has_unscaled_local_rope = true),
    ARCH("qwen2", qwen2, DECODER(HALVES), WITH(DENSE), EITHER_QKV, .heads_span_width = true,
         .loader.also_takes = "output.bias"),
    ARCH("qwen3", qwen3, DECODER(HALVES), WITH(DENSE), EITHER_QKV, .loader.also_takes = "cls.output.weight"),
    ARCH("qwen3moe", qwen3moe, DECODER(HALVES), WITH(EXPERTS), EITHER_QKV),
    ARCH("qwen35", qwen35, QWEN35, WITH(DENSE)),
    ARCH("qwen35moe", qwen35moe, QWEN35, WITH(EXPERTS)),
    ARCH("gemma2", gemma2, GEMMA, EITHER_QKV, .hf_norms_less_one = true, .window = { 2, .usual_size = 4096 },
         .wide_scale_layers = 46, .attention_cap = 50, .logit_cap = 30),
    ARCH("gemma3", gemma3, GEMMA, EITHER_QKV, .hf_norms_less_one = true, .window = { 6 }, .has_local_rope = true,
         .wide_scale_layers = 62, .loader.also_takes = "dense_2.weight dense_3.weight"),
    ARCH("gemma4", gemma4, GEMMA, WITH(EXPERTS), WITH(LAYER_INPUT), .window = { .is_listed = true },
         .has_local_rope = true, .rope_is_proportional = true, .has_local_heads = true, .shares_kv_cache = true,
         .norms_values = true, .has_unscaled_scores = true, .fuses_experts = true, .has_dense_beside_experts = true,
         .loader.needs = "attention.sliding_window embedding_length_per_layer_input rope.dimension_count_swa"),
    ARCH("phi3", phi3, DECODER(HALVES), WITH(DENSE), EITHER_QKV, .heads_span_width = true, .has_partial_rope = true,
         .fuses_gate = true, .loader.also_reads = "attention.sliding_window"),
    ARCH("gpt-oss", gpt_oss, DECODER(HALVES), WITH(EXPERTS), EITHER_QKV, .ffn = GGUF_FFN_CLAMPED_SWIGLU,
         .ffn_norm = GGUF_ROLE_ATTN_POST_NORM, .window = { 2 }, .loader.needs = "attention.sliding_window"),
    ARCH("bert", bert, CLASSIC, EITHER_QKV, .is_encoder = true, .heads_span_width = true,
         .hf_body_prefix = "bert.", .hf_layer_prefix = "encoder.layer.",
         .loader.also_takes = "cls.weight cls.bias cls.output.weight cls.output.bias"),

    /* The rest cannot be run. Of these, memory estimates, pruning or the checks need a fact, */
    ARCH("afmoe", .window = { 4 }, .no_rope_period = 4),
    ARCH("arwkv7", .loader.needs_first_layer = true),
    ARCH("baichuan", .loader.by_depth = { "the kind of positions" }),
    ARCH("cohere2", .window = { 4 }),
    RECENT("cohere2moe", .window = { 4, .full_is_first = true }),
    ARCH("deepseek2", .loader.by_depth = { "the kind of queries", { 26, 27 } }),
    ARCH("exaone-moe", .window = { 4, .usual_size = 128 }),
    ARCH("exaone4", .window = { 4 }, .loader.by_depth = { "the sliding window", { 64 } }),
    ARCH("gemma-embedding", .window = { 6 }),
    ARCH("gemma3n", .window = { 5 }),
    ARCH("hunyuan-dense", .loader.ignores_experts = true),
    ARCH("hunyuan_vl", .loader.ignores_experts = true),
    RECENT("laguna", .window = { 4, .full_is_first = true }),
    ARCH("llama4", .window = { 4, .usual_size = 8192 }, .no_rope_period = 4),
    RECENT("mellum", .window = { 4 }),
    ARCH("minicpm3", .loader.by_depth = { "the residual scale" }),
    RECENT("minimax-01", .attention_period = 4, .loader.by_depth = { "the decay of each layer" }),
    ARCH("modern-bert", .window = { 3, .full_is_first = true }),
    RECENT("muse-glimmer", .window = { 4 }),
    ARCH("plamo3", .window = { 8 }),
    ARCH("qwen3next", .attention_period = 4),
    ARCH("rwkv7", .loader.needs_first_layer = true),
    ARCH("smallthinker", .window = { 4, .full_is_first = true }),
    /* and of these only the name. */
    ARCH("apertus"), ARCH("arcee"), ARCH("arctic"), ARCH("bailingmoe"), ARCH("bailingmoe2"), ARCH("bitnet"),
    ARCH("bloom"), ARCH("chameleon"), ARCH("chatglm"), ARCH("codeshell"), ARCH("cogvlm"), ARCH("command-r"),
    ARCH("dbrx"), ARCH("deci"), ARCH("deepseek"), ARCH("deepseek2-ocr"), ARCH("dots1"), ARCH("dream"),
    ARCH("ernie4_5"), ARCH("ernie4_5-moe"), ARCH("eurobert"), ARCH("exaone"), ARCH("falcon"), ARCH("falcon-h1"),
    ARCH("gemma"), ARCH("glm-dsa"), ARCH("glm4"), ARCH("glm4moe"), ARCH("gptneox"), ARCH("granitehybrid"),
    ARCH("grok"), ARCH("grovemoe"), ARCH("hunyuan-moe"), ARCH("internlm2"), ARCH("jais"),
    ARCH("jais2"), ARCH("jamba"), ARCH("jina-bert-v2"), ARCH("jina-bert-v3"), ARCH("kimi-linear"), ARCH("lfm2"),
    ARCH("lfm2moe"), ARCH("llada"), ARCH("llada-moe"), ARCH("llama-embed"), ARCH("maincoder"), ARCH("mamba"),
    ARCH("mamba2"), ARCH("mimo2"), ARCH("minicpm"), ARCH("minimax-m2"), ARCH("mistral3"), ARCH("mistral4"),
    ARCH("mpt"), ARCH("nemotron"), ARCH("nemotron_h"), ARCH("nemotron_h_moe"), ARCH("neo-bert"), ARCH("nomic-bert"),
    ARCH("nomic-bert-moe"), ARCH("olmo"), ARCH("olmoe"), ARCH("openelm"), ARCH("orion"), ARCH("paddleocr"),
    ARCH("pangu-embedded"), ARCH("phi2"), ARCH("phimoe"), ARCH("plamo"), ARCH("plamo2"), ARCH("plm"), ARCH("qwen"),
    ARCH("qwen2moe"), ARCH("qwen2vl"), ARCH("qwen3vl"), ARCH("qwen3vlmoe"), ARCH("refact"), ARCH("rnd1"),
    ARCH("rwkv6"), ARCH("rwkv6qwen2"), ARCH("seed_oss"), ARCH("stablelm"), ARCH("starcoder"), ARCH("starcoder2"),
    ARCH("step35"), ARCH("t5"), ARCH("t5encoder"), ARCH("wavtokenizer-dec"), ARCH("xverse"),
    RECENT("bailingmoe3"), RECENT("deepseek32"), RECENT("deepseek4"), RECENT("dflash"), RECENT("dots3note"),
    RECENT("eagle3"), RECENT("gemma4-assistant"), RECENT("granite_swa"), RECENT("graniteswitch"), RECENT("hy_v3"),
    RECENT("kimi-k3"), RECENT("minimax-m3"), RECENT("nanbeige"), RECENT("pockettts"), RECENT("qwen3tts"),
    RECENT("talkie"),
    NULL,
};
/* clang-format on */
