#include "quant/pipeline/plan/mix.h"

#include <strings.h>

#include "libgguf/arch/arch.h"

#define MIX(label, base)                                                                                     \
    { GGUF_FILE_##label, GGUF_##base }
/* The first mix of each base is the one that labels a file made of it. */
/* clang-format off */
static const mix mixes[] = {
    MIX(Q1_0, Q1_0), MIX(Q2_0, Q2_0), MIX(TQ1_0, TQ1_0), MIX(TQ2_0, TQ2_0), MIX(IQ1_S, IQ1_S), MIX(IQ1_M, IQ1_M),
    MIX(IQ2_XXS, IQ2_XXS), MIX(IQ2_XS, IQ2_XS), MIX(IQ2_S, IQ2_XS), MIX(IQ2_M, IQ2_S), MIX(Q2_K, Q2_K),
    MIX(Q2_K_S, Q2_K), MIX(IQ3_XXS, IQ3_XXS), MIX(IQ3_S, IQ3_S), MIX(IQ3_XS, IQ3_S), MIX(IQ3_M, IQ3_S),
    MIX(Q3_K_S, Q3_K), MIX(Q3_K_M, Q3_K), MIX(Q3_K_L, Q3_K), MIX(MXFP4_MOE, MXFP4), MIX(IQ4_XS, IQ4_XS),
    MIX(IQ4_NL, IQ4_NL), MIX(Q4_0, Q4_0), MIX(Q4_1, Q4_1), MIX(Q4_K_S, Q4_K), MIX(Q4_K_M, Q4_K), MIX(Q5_0, Q5_0),
    MIX(Q5_1, Q5_1), MIX(Q5_K_S, Q5_K), MIX(Q5_K_M, Q5_K), MIX(Q6_K, Q6_K), MIX(Q8_0, Q8_0), MIX(F16, F16),
    MIX(BF16, BF16), MIX(F32, F32),
};
/* clang-format on */

static bool is_called(gguf_file_type label, const char *name) {
    const char *full = gguf_file_type_name(label);
    char *end;
    if (!full) return false;
    if (strtol(name, &end, 10) == (long)label && end != name && !*end) return true;
    bool is_medium = gguf_ends_with(full, "_K_M") && strlen(name) == strlen(full) - 2; /* Q4_K is Q4_K_M. */
    return strncasecmp(full, name, is_medium ? strlen(name) : SIZE_MAX) == 0;
}

bool mix_named(const char *name, mix *out) {
    for (gguf_file_type label = 0; label < GGUF_FILE_TYPE_COUNT; label++) {
        if (!is_called(label, name)) continue;
        *out = (mix){ label, GGUF_DTYPE_COUNT };
        for (size_t i = 0; i < GGUF_COUNT_OF(mixes); i++)
            if (mixes[i].label == label) *out = mixes[i];
        return true;
    }
    return false;
}

void mix_list(gguf_buffer *out) {
    for (size_t i = 0; i < GGUF_COUNT_OF(mixes); i++)
        gguf_buffer_printf(out, "%s%s", i ? ", " : "", gguf_file_type_name(mixes[i].label));
}

gguf_file_type mix_label_for(gguf_dtype base) {
    const mix *m = mixes;
    while (m->base != base && m->base != GGUF_F32) m++;
    return m->label;
}

mix_kind mix_kind_of(const gguf_tensor *tensor) {
    static const struct {
        const char *substring;
        mix_kind kind;
    } patterns[] = {
        { "attn_qkv.weight", MIX_VALUES },
        { "attn_kv_b.weight", MIX_VALUES },
        { "attn_v.weight", MIX_VALUES },
        { "attn_k.weight", MIX_KEYS },
        { "attn_q.weight", MIX_QUERIES },
        { "attn_output.weight", MIX_ATTENTION_OUTPUT },
        { "ffn_up", MIX_UP },
        { "ffn_gate", MIX_GATE },
        { "ffn_down", MIX_DOWN },
    };
    gguf_slot slot = gguf_slot_of(tensor->name);
    if (slot.is_bias) return MIX_OTHER;
    if (slot.role == GGUF_ROLE_OUTPUT) return MIX_OUTPUT;
    if (slot.role == GGUF_ROLE_TOKEN_EMBD || slot.role == GGUF_ROLE_LAYER_INPUTS_EMBD) return MIX_EMBEDDING;
    for (size_t i = 0; i < GGUF_COUNT_OF(patterns); i++)
        if (strstr(tensor->name, patterns[i].substring)) return patterns[i].kind;
    return MIX_OTHER;
}

/* A count, or the first layer's where each layer has its own. */
static int count_of(const gguf_keys *keys, const char *suffix) {
    const gguf_value *value = gguf_keys_find(keys, gguf_arch_key(keys, suffix).text);
    int64_t count;
    return value && gguf_value_int(value, 0, &count) && count > 0 && count < 1 << 24 ? (int)count : 0;
}

/* llama.cpp tells a model's size by its layers. */
static bool is_70b(const char *arch, const mix_model *model) {
    if (strcmp(arch, "jais2") == 0) return model->layers == 68;
    return model->layers == 80 &&
           (strcmp(arch, "qwen2") == 0 || strcmp(arch, "deci") == 0 || strcmp(arch, "olmo") == 0 ||
            (strcmp(arch, "llama") == 0 && model->queries_per_key > 1));
}

mix_model mix_model_of(const gguf_keys *keys, const gguf_tensor *tensors, size_t count, bool has_imatrix) {
    int heads = count_of(keys, "attention.head_count"), kv_heads = count_of(keys, "attention.head_count_kv");
    mix_model model = { .layers = count_of(keys, "block_count"),
                        .queries_per_key = kv_heads ? heads / kv_heads : 1,
                        .experts = count_of(keys, "expert_count"),
                        .is_tied = true,
                        .has_imatrix = has_imatrix };
    for (size_t i = 0; i < count; i++) {
        mix_kind kind = mix_kind_of(&tensors[i]);
        model.layers = GGUF_MAX(model.layers, gguf_slot_of(tensors[i].name).layer + 1);
        model.value_matrices += kind == MIX_VALUES;
        model.is_tied &= kind != MIX_OUTPUT;
    }
    const char *arch = gguf_keys_text(keys, "general.architecture", "");
    model.is_70b = is_70b(arch, &model);
    model.is_falcon = strcmp(arch, "falcon") == 0;
    model.stacks_attention = strcmp(arch, "bailingmoe3") == 0;
    return model;
}

/* The first and last eighth of the layers, and every third one between. */
static bool gets_more_bits(int i, int n) { return i < n / 8 || i >= 7 * n / 8 || (i - n / 8) % 3 == 2; }

static gguf_dtype for_values(mix m, const mix_model *model, int i) {
    bool has_wide_gqa = model->queries_per_key >= 4;
    switch (m.label) {
    case GGUF_FILE_Q2_K: return has_wide_gqa ? GGUF_Q4_K : GGUF_Q3_K;
    case GGUF_FILE_IQ3_XXS: return has_wide_gqa ? GGUF_Q4_K : model->has_imatrix ? m.base : GGUF_IQ3_S;
    case GGUF_FILE_Q2_K_S:
    case GGUF_FILE_IQ3_XS:
    case GGUF_FILE_IQ3_S: return has_wide_gqa ? GGUF_Q4_K : m.base;
    case GGUF_FILE_IQ3_M: return GGUF_Q4_K;
    case GGUF_FILE_Q3_K_M: return i < 2 ? GGUF_Q5_K : GGUF_Q4_K;
    case GGUF_FILE_Q3_K_L: return GGUF_Q5_K;
    case GGUF_FILE_Q4_K_S: return i < 4 ? GGUF_Q5_K : m.base;
    case GGUF_FILE_Q4_K_M:
    case GGUF_FILE_Q5_K_M: return gets_more_bits(i, model->value_matrices) ? GGUF_Q6_K : m.base;
    case GGUF_FILE_IQ4_NL:
    case GGUF_FILE_IQ4_XS: return has_wide_gqa ? GGUF_Q5_K : m.base;
    default: return m.base;
    }
}

static gguf_dtype for_down(mix m, const mix_model *model, int i) {
    bool is_early = i < model->layers / 8;
    switch (m.label) {
    case GGUF_FILE_Q4_0: return is_early && model->has_imatrix ? GGUF_Q4_1 : m.base;
    case GGUF_FILE_Q5_0: return is_early && model->has_imatrix ? GGUF_Q5_1 : m.base;
    case GGUF_FILE_Q2_K: return GGUF_Q3_K;
    case GGUF_FILE_Q2_K_S: return is_early ? GGUF_Q4_K : m.base;
    case GGUF_FILE_IQ3_XXS: return model->has_imatrix ? m.base : is_early ? GGUF_Q4_K : GGUF_Q3_K;
    case GGUF_FILE_IQ3_M:
        return is_early || (model->experts == 8 && gets_more_bits(i, model->layers)) ? GGUF_Q4_K : m.base;
    case GGUF_FILE_Q3_K_M: return i < model->layers / 16 ? GGUF_Q5_K : GGUF_Q4_K;
    case GGUF_FILE_Q3_K_L: return GGUF_Q5_K;
    case GGUF_FILE_Q4_K_S: return is_early ? GGUF_Q5_K : m.base;
    case GGUF_FILE_Q4_K_M:
    case GGUF_FILE_Q5_K_M: return gets_more_bits(i, model->layers) ? GGUF_Q6_K : m.base;
    case GGUF_FILE_IQ4_NL:
    case GGUF_FILE_IQ4_XS: return is_early && !model->has_imatrix ? GGUF_Q5_K : m.base;
    default: return m.base;
    }
}

static gguf_dtype for_falcon_down(mix m, const mix_model *model, int i) {
    bool is_first = i < model->layers / 16, gets_more = gets_more_bits(i, model->layers);
    switch (m.label) {
    case GGUF_FILE_Q3_K_M: return is_first ? GGUF_Q5_K : gets_more ? GGUF_Q4_K : m.base;
    case GGUF_FILE_Q3_K_L:
    case GGUF_FILE_Q4_K_S: return GGUF_Q4_K;
    case GGUF_FILE_Q4_K_M: return is_first ? GGUF_Q6_K : gets_more ? GGUF_Q5_K : m.base;
    default: return for_down(m, model, i);
    }
}

static gguf_dtype for_attention_output(mix m, const mix_model *model) {
    if (model->is_falcon) return m.label == GGUF_FILE_Q3_K_L ? GGUF_Q4_K : m.base;
    if (model->experts == 8) {
        bool is_small = m.label == GGUF_FILE_Q2_K || m.base == GGUF_IQ3_XXS || m.base == GGUF_IQ3_S ||
                        m.base == GGUF_Q3_K || m.base == GGUF_Q4_K || m.base == GGUF_IQ4_NL ||
                        m.base == GGUF_IQ4_XS;
        return is_small && m.label != GGUF_FILE_Q3_K_L ? GGUF_Q5_K : m.base;
    }
    switch (m.label) {
    case GGUF_FILE_Q2_K: return GGUF_Q3_K;
    case GGUF_FILE_IQ3_XXS: return GGUF_IQ3_S;
    case GGUF_FILE_IQ3_M:
    case GGUF_FILE_Q3_K_M: return GGUF_Q4_K;
    case GGUF_FILE_Q3_K_L: return GGUF_Q5_K;
    default: return m.base;
    }
}

static bool is_iq1(mix m) { return m.base == GGUF_IQ1_S || m.base == GGUF_IQ1_M; }

static bool is_iq1_or_iq2(mix m) {
    return is_iq1(m) || m.base == GGUF_IQ2_XXS || m.base == GGUF_IQ2_XS || m.base == GGUF_IQ2_S;
}

/* What those mixes give to the tensors that suffer most. */
static gguf_dtype step_up(mix m) {
    return m.label == GGUF_FILE_IQ2_S || m.label == GGUF_FILE_IQ2_M ? GGUF_IQ3_S : GGUF_Q2_K;
}

static gguf_dtype for_head(mix m, const mix_model *model, const gguf_tensor *tensor) {
    if (m.base == GGUF_Q8_0 || model->is_falcon || !gguf_dtype_fits(m.base, tensor->shape[0]))
        return GGUF_Q8_0;
    return is_iq1_or_iq2(m) || m.base == GGUF_IQ3_XXS ? GGUF_Q5_K : GGUF_Q6_K;
}

static gguf_dtype for_embedding(mix m) {
    if (m.base == GGUF_TQ1_0 || m.base == GGUF_TQ2_0 || m.base == GGUF_Q2_0) return GGUF_Q4_K;
    return is_iq1_or_iq2(m) ? step_up(m) : m.base == GGUF_IQ3_XXS ? GGUF_IQ3_S : m.base;
}

/* These mixes have rules of their own for the layers. */
static gguf_dtype for_iq1_or_iq2(mix m, const mix_model *model, mix_kind kind, int before) {
    if (kind == MIX_VALUES)
        return model->queries_per_key >= 4 || model->experts >= 4 ? GGUF_Q4_K : step_up(m);
    if (kind == MIX_DOWN) return before < model->layers / 8 ? step_up(m) : m.base;
    if (model->experts == 8 && kind == MIX_KEYS) return GGUF_Q4_K;
    if (kind != MIX_ATTENTION_OUTPUT) return m.base;
    if (model->experts == 8) return GGUF_Q5_K;
    return is_iq1(m) ? GGUF_IQ2_XXS : step_up(m) == GGUF_IQ3_S ? GGUF_IQ3_S : m.base;
}

/* `i` is the layer in a model with experts, and otherwise counts the tensors of the kind. */
static gguf_dtype for_feed_forward(mix m, const mix_model *model, mix_kind kind, int i) {
    if (kind == MIX_DOWN) return (model->is_falcon ? for_falcon_down : for_down)(m, model, i);
    bool is_middle = i >= model->layers / 8 && i < 7 * model->layers / 8;
    return m.label == GGUF_FILE_IQ3_XS && is_middle ? GGUF_IQ3_XXS : m.base;
}

gguf_dtype mix_choose(mix m, const mix_model *model, const gguf_tensor *tensor, int before) {
    mix_kind kind = mix_kind_of(tensor);
    bool is_feed_forward = kind == MIX_UP || kind == MIX_GATE || kind == MIX_DOWN;
    if (!gguf_dtype_is_quantized(m.base)) return m.base;
    if (m.label == GGUF_FILE_MXFP4_MOE)
        return tensor->shape[2] > 1 && (is_feed_forward || !model->stacks_attention) ? m.base : GGUF_Q8_0;
    if (mix_is_head(model, kind)) return for_head(m, model, tensor);
    if (kind == MIX_EMBEDDING) return for_embedding(m);
    if (is_iq1_or_iq2(m)) return for_iq1_or_iq2(m, model, kind, before);
    if (model->experts == 8 && (kind == MIX_VALUES || kind == MIX_KEYS)) return GGUF_Q8_0;
    if (kind == MIX_VALUES) {
        gguf_dtype type = for_values(m, model, before);
        return model->is_70b && (type == GGUF_Q3_K || type == GGUF_Q4_K) ? GGUF_Q5_K : type;
    }
    if (kind == MIX_QUERIES || kind == MIX_KEYS)
        return m.label == GGUF_FILE_IQ3_XS    ? GGUF_IQ3_XXS
               : m.label == GGUF_FILE_IQ3_XXS ? GGUF_IQ2_S
                                              : m.base;
    if (kind == MIX_ATTENTION_OUTPUT) return for_attention_output(m, model);
    if (!is_feed_forward) return m.base;
    return for_feed_forward(m, model, kind, model->experts > 1 ? gguf_slot_of(tensor->name).layer : before);
}

gguf_dtype mix_fall_back(gguf_dtype wanted, uint64_t columns) {
    if (gguf_dtype_fits(wanted, columns)) return wanted;
    if (!gguf_dtype_fits(GGUF_Q8_0, columns)) return GGUF_F16;
    switch (wanted) {
    case GGUF_Q4_K: return GGUF_Q5_0;
    case GGUF_Q5_K: return GGUF_Q5_1;
    case GGUF_Q6_K: return GGUF_Q8_0;
    default: return gguf_starts_with(gguf_dtype_name(wanted), "IQ") ? GGUF_IQ4_NL : GGUF_Q4_0;
    }
}

bool mix_needs_importance(mix m, const gguf_tensor *planned) {
    gguf_dtype type = planned->dtype;
    if (mix_kind_of(planned) == MIX_EMBEDDING || mix_kind_of(planned) == MIX_OUTPUT) return false;
    return is_iq1_or_iq2((mix){ .base = type }) || type == GGUF_IQ3_XXS ||
           (type == GGUF_Q2_K && m.label == GGUF_FILE_Q2_K_S);
}
