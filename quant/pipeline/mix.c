#include "quant/pipeline/mix.h"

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

/* A count, or the first layer's where each layer has its own. */
static int count_of(const gguf_keys *keys, const char *suffix) {
    const gguf_value *value = gguf_keys_find(keys, gguf_arch_key(keys, suffix).text);
    int64_t count;
    return value && gguf_value_int(value, 0, &count) && count > 0 && count < 1 << 24 ? (int)count : 0;
}

mix_model mix_survey(const gguf_keys *keys, const gguf_tensor *tensors, size_t count, bool has_imatrix) {
    int heads = count_of(keys, "attention.head_count"), kv_heads = count_of(keys, "attention.head_count_kv");
    mix_model model = { count_of(keys, "block_count"), kv_heads ? heads / kv_heads : 1,
                        count_of(keys, "expert_count"), .is_tied = true, .has_imatrix = has_imatrix };
    for (size_t i = 0; i < count; i++) {
        gguf_slot slot = gguf_slot_of(tensors[i].name);
        model.layers = GGUF_MAX(model.layers, slot.layer + 1);
        model.value_matrices += mix_is_value_matrix(slot.role) && !slot.is_bias;
        model.is_tied &= slot.role != GGUF_ROLE_OUTPUT;
    }
    const char *arch = gguf_keys_text(keys, "general.architecture", "");
    model.is_70b = model.layers == 80 &&
                   ((strcmp(arch, "llama") == 0 && model.queries_a_key > 1) || strcmp(arch, "qwen2") == 0);
    return model;
}

/* The first and last eighth of the layers, and every third one between. */
static bool gets_more_bits(int i, int n) { return i < n / 8 || i >= 7 * n / 8 || (i - n / 8) % 3 == 2; }

static gguf_dtype for_values(mix m, const mix_model *model, int i) {
    bool is_shared_widely = model->queries_a_key >= 4;
    switch (m.label) {
    case GGUF_FILE_Q2_K: return is_shared_widely ? GGUF_Q4_K : GGUF_Q3_K;
    case GGUF_FILE_IQ3_XXS: return is_shared_widely ? GGUF_Q4_K : model->has_imatrix ? m.base : GGUF_IQ3_S;
    case GGUF_FILE_Q2_K_S:
    case GGUF_FILE_IQ3_XS:
    case GGUF_FILE_IQ3_S: return is_shared_widely ? GGUF_Q4_K : m.base;
    case GGUF_FILE_IQ3_M: return GGUF_Q4_K;
    case GGUF_FILE_Q3_K_M: return i < 2 ? GGUF_Q5_K : GGUF_Q4_K;
    case GGUF_FILE_Q3_K_L: return GGUF_Q5_K;
    case GGUF_FILE_Q4_K_S: return i < 4 ? GGUF_Q5_K : m.base;
    case GGUF_FILE_Q4_K_M:
    case GGUF_FILE_Q5_K_M: return gets_more_bits(i, model->value_matrices) ? GGUF_Q6_K : m.base;
    case GGUF_FILE_IQ4_NL:
    case GGUF_FILE_IQ4_XS: return is_shared_widely ? GGUF_Q5_K : m.base;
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

static gguf_dtype for_attention_output(mix m, const mix_model *model) {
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

static gguf_dtype for_head(mix m, const gguf_tensor *tensor) {
    if (m.base == GGUF_Q8_0 || !gguf_dtype_fits(m.base, tensor->shape[0])) return GGUF_Q8_0;
    return is_iq1_or_iq2(m) || m.base == GGUF_IQ3_XXS ? GGUF_Q5_K : GGUF_Q6_K;
}

static gguf_dtype for_embedding(mix m) {
    if (m.base == GGUF_TQ1_0 || m.base == GGUF_TQ2_0 || m.base == GGUF_Q2_0) return GGUF_Q4_K;
    return is_iq1_or_iq2(m) ? step_up(m) : m.base == GGUF_IQ3_XXS ? GGUF_IQ3_S : m.base;
}

/* Dense, stacked or shared, whether or not a role names it. */
static bool is_part(const gguf_tensor *tensor, const char *part) {
    return strstr(tensor->name, part) != NULL;
}

/* These mixes have rules of their own for the layers. */
static gguf_dtype for_iq1_or_iq2(mix m, const mix_model *model, const gguf_tensor *tensor,
                                 mix_counts before) {
    gguf_role role = gguf_slot_of(tensor->name).role;
    if (mix_is_value_matrix(role))
        return model->queries_a_key >= 4 || model->experts >= 4 ? GGUF_Q4_K : step_up(m);
    if (is_part(tensor, "ffn_down")) return before.downs < model->layers / 8 ? step_up(m) : m.base;
    if (model->experts == 8 && role == GGUF_ROLE_ATTN_K) return GGUF_Q4_K;
    if (role != GGUF_ROLE_ATTN_OUTPUT) return m.base;
    if (model->experts == 8) return GGUF_Q5_K;
    return is_iq1(m) ? GGUF_IQ2_XXS : step_up(m) == GGUF_IQ3_S ? GGUF_IQ3_S : m.base;
}

gguf_dtype mix_choose(mix m, const mix_model *model, const gguf_tensor *tensor, mix_counts before) {
    gguf_slot slot = gguf_slot_of(tensor->name);
    if (!gguf_dtype_is_quantized(m.base)) return m.base;
    if (m.label == GGUF_FILE_MXFP4_MOE) return tensor->shape[2] > 1 ? m.base : GGUF_Q8_0;
    bool is_embedding = gguf_ends_with(tensor->name, "token_embd.weight"); /* Or one for each layer. */
    if (mix_is_head(model, is_embedding ? GGUF_ROLE_TOKEN_EMBD : slot.role)) return for_head(m, tensor);
    if (is_embedding) return for_embedding(m);
    if (is_iq1_or_iq2(m)) return for_iq1_or_iq2(m, model, tensor, before);
    if (model->experts == 8 && (mix_is_value_matrix(slot.role) || slot.role == GGUF_ROLE_ATTN_K))
        return GGUF_Q8_0;
    if (mix_is_value_matrix(slot.role)) {
        gguf_dtype type = for_values(m, model, before.values);
        return model->is_70b && (type == GGUF_Q3_K || type == GGUF_Q4_K) ? GGUF_Q5_K : type;
    }
    if (slot.role == GGUF_ROLE_ATTN_Q || slot.role == GGUF_ROLE_ATTN_K)
        return m.label == GGUF_FILE_IQ3_XS    ? GGUF_IQ3_XXS
               : m.label == GGUF_FILE_IQ3_XXS ? GGUF_IQ2_S
                                              : m.base;
    if (slot.role == GGUF_ROLE_ATTN_OUTPUT) return for_attention_output(m, model);
    if (is_part(tensor, "ffn_down")) return for_down(m, model, slot.layer);
    bool is_middle = slot.layer >= model->layers / 8 && slot.layer < 7 * model->layers / 8;
    bool is_thinned =
        m.label == GGUF_FILE_IQ3_XS && (is_part(tensor, "ffn_gate") || is_part(tensor, "ffn_up"));
    return is_thinned && is_middle ? GGUF_IQ3_XXS : m.base;
}

void mix_count(mix_counts *counts, const gguf_tensor *tensor) {
    if (!gguf_tensor_is_quantizable(tensor)) return;
    counts->values += mix_is_value_matrix(gguf_slot_of(tensor->name).role);
    counts->downs += is_part(tensor, "ffn_down");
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
    if (gguf_ends_with(planned->name, "token_embd.weight") ||
        gguf_slot_of(planned->name).role == GGUF_ROLE_OUTPUT)
        return false;
    return is_iq1_or_iq2((mix){ .base = type }) || type == GGUF_IQ3_XXS ||
           (type == GGUF_Q2_K && m.label == GGUF_FILE_Q2_K_S);
}
