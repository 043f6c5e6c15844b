#include "quant/pipeline/mix.h"

#include <strings.h>

#include "libgguf/arch/arch.h"

static const mix mixes[] = {
    { GGUF_FILE_Q2_K, GGUF_Q2_K },   { GGUF_FILE_Q3_K_S, GGUF_Q3_K },   { GGUF_FILE_Q3_K_M, GGUF_Q3_K },
    { GGUF_FILE_Q3_K_L, GGUF_Q3_K }, { GGUF_FILE_IQ4_XS, GGUF_IQ4_XS }, { GGUF_FILE_IQ4_NL, GGUF_IQ4_NL },
    { GGUF_FILE_Q4_0, GGUF_Q4_0 },   { GGUF_FILE_Q4_1, GGUF_Q4_1 },     { GGUF_FILE_Q4_K_S, GGUF_Q4_K },
    { GGUF_FILE_Q4_K_M, GGUF_Q4_K }, { GGUF_FILE_Q5_0, GGUF_Q5_0 },     { GGUF_FILE_Q5_1, GGUF_Q5_1 },
    { GGUF_FILE_Q5_K_S, GGUF_Q5_K }, { GGUF_FILE_Q5_K_M, GGUF_Q5_K },   { GGUF_FILE_Q6_K, GGUF_Q6_K },
    { GGUF_FILE_Q8_0, GGUF_Q8_0 },   { GGUF_FILE_F16, GGUF_F16 },       { GGUF_FILE_BF16, GGUF_BF16 },
    { GGUF_FILE_F32, GGUF_F32 },
};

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
        bool is_small = m.base == GGUF_Q2_K || m.base == GGUF_Q3_K || m.base == GGUF_Q4_K ||
                        m.base == GGUF_IQ4_NL || m.base == GGUF_IQ4_XS;
        return is_small && m.label != GGUF_FILE_Q3_K_L ? GGUF_Q5_K : m.base;
    }
    return m.label == GGUF_FILE_Q2_K     ? GGUF_Q3_K
           : m.label == GGUF_FILE_Q3_K_M ? GGUF_Q4_K
           : m.label == GGUF_FILE_Q3_K_L ? GGUF_Q5_K
                                         : m.base;
}

gguf_dtype mix_choose(mix m, const mix_model *model, const gguf_tensor *tensor, int values_before) {
    gguf_slot slot = gguf_slot_of(tensor->name);
    if (!gguf_dtype_is_quantized(m.base)) return m.base;
    if (mix_is_head(model, slot.role)) return m.base == GGUF_Q8_0 ? GGUF_Q8_0 : GGUF_Q6_K;
    if (model->experts == 8 && (mix_is_value_matrix(slot.role) || slot.role == GGUF_ROLE_ATTN_K))
        return GGUF_Q8_0;
    if (mix_is_value_matrix(slot.role)) {
        gguf_dtype type = for_values(m, model, values_before);
        return model->is_70b && (type == GGUF_Q3_K || type == GGUF_Q4_K) ? GGUF_Q5_K : type;
    }
    switch (slot.role) {
    case GGUF_ROLE_FFN_DOWN:
    case GGUF_ROLE_FFN_DOWN_EXPERTS:
    case GGUF_ROLE_FFN_DOWN_SHARED: return for_down(m, model, slot.layer);
    case GGUF_ROLE_ATTN_OUTPUT: return for_attention_output(m, model);
    default: return m.base;
    }
}

gguf_dtype mix_fall_back(gguf_dtype wanted, uint64_t columns) {
    if (gguf_dtype_fits(wanted, columns)) return wanted;
    if (!gguf_dtype_fits(GGUF_Q8_0, columns)) return GGUF_F16;
    switch (wanted) {
    case GGUF_Q4_K: return GGUF_Q5_0;
    case GGUF_Q5_K: return GGUF_Q5_1;
    case GGUF_Q6_K: return GGUF_Q8_0;
    case GGUF_IQ4_XS: return GGUF_IQ4_NL;
    default: return GGUF_Q4_0;
    }
}
