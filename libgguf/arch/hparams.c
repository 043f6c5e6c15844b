#include "libgguf/arch/hparams.h"

#include <inttypes.h>
#include <math.h>

#include "libgguf/arch/settings.h"

static bool read_architecture(const gguf_keys *keys, gguf_hparams *hp, gguf_error *err) {
    const char *name = gguf_keys_text(keys, "general.architecture", NULL);
    if (!name)
        return gguf_fail(err, GGUF_ERR_FORMAT, "it has no general.architecture, so it is not a whole model");
    if ((hp->arch = gguf_arch_named(name))) return true;
    gguf_buffer known = { 0 };
    for (const gguf_arch *const *arch = gguf_archs; *arch; arch++)
        gguf_buffer_printf(&known, "%s%s", known.size ? ", " : "", (*arch)->name);
    if (gguf_buffer_finish(&known, err))
        gguf_error_set(err, GGUF_ERR_UNSUPPORTED,
                       "the architecture \"%s\" is unknown; those that can be run are %s", name, known.data);
    gguf_buffer_free(&known);
    return false;
}

static void read_sizes(settings *s, gguf_hparams *hp) {
    const gguf_arch *arch = hp->arch;
    uint32_t blocks = setting_count(s, "block_count", SETTING_REQUIRED, GGUF_MAX_LAYERS);
    if (gguf_arch_has(arch, GGUF_ROLE_DRAFT_PROJ))
        hp->draft_layers = setting_count(s, "nextn_predict_layers", 0, blocks - 1);
    hp->layers = blocks - hp->draft_layers;
    hp->context = setting_count(s, "context_length", SETTING_REQUIRED, UINT32_MAX);
    hp->width = setting_count(s, "embedding_length", SETTING_REQUIRED, SETTING_MAX_SIZE);
    hp->heads = setting_count(s, "attention.head_count", SETTING_REQUIRED, SETTING_MAX_HEADS);
    if (gguf_arch_has(arch, GGUF_ROLE_LAYER_INPUTS_EMBD))
        hp->layer_input =
            setting_count(s, "embedding_length_per_layer_input", 0, SETTING_MAX_SIZE / GGUF_MAX_LAYERS);
    if (!gguf_arch_has(arch, GGUF_ROLE_TOKEN_TYPES)) return;
    static const char types_key[] = "tokenizer.ggml.token_type_count";
    hp->token_types = setting_count_of_key(s, types_key);
    setting_check_key(s, types_key, hp->token_types > 0, GGUF_ERR_FORMAT,
                      "it must be a whole number above 0");
}

static void read_experts(settings *s, gguf_hparams *hp) {
    const gguf_arch *arch = hp->arch;
    bool can_be_dense = gguf_arch_has(arch, GGUF_ROLE_FFN_UP);
    hp->experts = setting_count(s, "expert_count", can_be_dense ? 0 : SETTING_REQUIRED, GGUF_MAX_EXPERTS);
    if (!hp->experts) return;
    setting_check(s, "expert_count", gguf_arch_has(arch, GGUF_ROLE_FFN_ROUTER), GGUF_ERR_UNSUPPORTED,
                  "this architecture cannot be run as a mixture of experts");
    hp->experts_used = setting_count(s, "expert_used_count", SETTING_REQUIRED, hp->experts);
    bool replaces_dense = can_be_dense && !gguf_arch_has(arch, GGUF_ROLE_EXPERTS_NORM);
    hp->expert_width = setting_count(s, replaces_dense ? "feed_forward_length" : "expert_feed_forward_length",
                                     SETTING_REQUIRED, SETTING_MAX_SIZE);
}

static void read_delta(settings *s, gguf_hparams *hp) {
    enum { MOST_TAPS = 64 };
    hp->delta.taps = setting_count(s, "ssm.conv_kernel", SETTING_REQUIRED, MOST_TAPS);
    hp->delta.head_size = setting_count(s, "ssm.state_size", SETTING_REQUIRED, SETTING_MAX_HEADS);
    hp->delta.key_heads = setting_count(s, "ssm.group_count", SETTING_REQUIRED, SETTING_MAX_HEADS);
    hp->delta.value_heads = setting_count(s, "ssm.time_step_rank", SETTING_REQUIRED, SETTING_MAX_HEADS);
    setting_check(s, "ssm.group_count", hp->delta.value_heads % hp->delta.key_heads == 0, GGUF_ERR_FORMAT,
                  "it must divide the number of value heads");
    setting_check(s, "ssm.inner_size",
                  setting_count(s, "ssm.inner_size", SETTING_REQUIRED, SETTING_MAX_SIZE) ==
                      hp->delta.value_heads * hp->delta.head_size,
                  GGUF_ERR_FORMAT, "value heads must be as large as key heads");
}

/* A multiplier of 0 is none. */
static float read_multiplier(settings *s, const char *name, float usual) {
    float multiplier = setting_real(s, name, 0);
    return multiplier > 0 ? multiplier : usual;
}

static void read_scales(settings *s, gguf_hparams *hp) {
    const gguf_arch *arch = hp->arch;
    uint32_t head =
        hp->layers == arch->wide_scale_layers ? GGUF_MAX(hp->width / hp->heads, 1) : hp->head_size;
    hp->norm_epsilon = setting_real(
        s, arch->norm == GGUF_NORM_RMS ? "attention.layer_norm_rms_epsilon" : "attention.layer_norm_epsilon",
        SETTING_REQUIRED);
    hp->attention_scale = arch->norms_values ? 1 : 1 / sqrtf((float)head);
    hp->embedding_scale = arch->scales_embedding ? sqrtf((float)hp->width) : 1;
    hp->update_scale = hp->logit_scale = 1;
    if (arch->attention_cap > 0)
        hp->attention_cap = setting_real(s, "attn_logit_softcapping", arch->attention_cap);
    if (arch->caps_logits) hp->logit_cap = setting_real(s, "final_logit_softcapping", arch->logit_cap);
    if (!arch->has_multipliers) return;
    hp->attention_scale = read_multiplier(s, "attention.scale", hp->attention_scale);
    hp->embedding_scale = read_multiplier(s, "embedding_scale", 1);
    hp->update_scale = read_multiplier(s, "residual_scale", 1);
    float divisor = setting_real(s, "logit_scale", SETTING_REQUIRED);
    setting_check(s, "logit_scale", divisor > 0, GGUF_ERR_FORMAT, "it must not be 0");
    if (!s->failed) hp->logit_scale = 1 / divisor;
}

static void read_use(settings *s, gguf_hparams *hp) {
    const gguf_arch *arch = hp->arch;
    hp->ffn_norm = arch->is_encoder                          ? GGUF_ROLE_OTHER
                   : gguf_arch_has(arch, GGUF_ROLE_FFN_NORM) ? GGUF_ROLE_FFN_NORM
                                                             : GGUF_ROLE_ATTN_POST_NORM;
    hp->is_causal = setting_flag(s, "attention.causal", true);
    setting_check(s, "attention.causal", hp->is_causal || arch->is_encoder, GGUF_ERR_UNSUPPORTED,
                  "a decoder that also attends to later tokens cannot be run");
    uint32_t pooling = setting_count(s, "pooling_type", 0, UINT32_MAX);
    setting_check(s, "pooling_type", pooling <= GGUF_POOL_LAST, GGUF_ERR_UNSUPPORTED,
                  "a reranker cannot be run");
    hp->pooling = (gguf_pooling)pooling;
    uint32_t longest = setting_count_of_key(s, GGUF_KEY_LONGEST_TEXT);
    hp->longest_text = longest > 0 && longest < hp->context ? longest : hp->context;
    hp->normalizes = setting_flag_of_key(s, GGUF_KEY_NORMALIZES, true);
    uint32_t size = setting_count_of_key(s, GGUF_KEY_EMBEDDING_SIZE);
    hp->embedding_size = size > 0 && size < hp->width ? size : hp->width;
    hp->only_embeds = arch->is_encoder || setting_flag_of_key(s, GGUF_KEY_ONLY_EMBEDS, false);
}

/* No key tells. As in llama.cpp, a layer has the form that its tensors show. */
static void read_expert_forms(const gguf_source *source, gguf_hparams *hp) {
    if (!hp->experts || !gguf_arch_has(hp->arch, GGUF_ROLE_FFN_GATE_UP_EXPERTS)) return;
    for (int i = 0; i < (int)(hp->layers + hp->draft_layers); i++)
        hp->layer[i].fuses_experts =
            gguf_slot_tensor(source, (gguf_slot){ GGUF_ROLE_FFN_GATE_UP_EXPERTS, i }) ||
            (hp->arch->fuses_experts &&
             !gguf_slot_tensor(source, (gguf_slot){ GGUF_ROLE_FFN_GATE_EXPERTS, i }));
}

static bool read_vocabulary(const gguf_source *source, gguf_hparams *hp, gguf_error *err) {
    const gguf_value *tokens = gguf_keys_array(&source->keys, "tokenizer.ggml.tokens", GGUF_KIND_STRING);
    const gguf_tensor *embedding = gguf_slot_tensor(source, (gguf_slot){ .role = GGUF_ROLE_TOKEN_EMBD });
    uint64_t count = tokens ? tokens->count : embedding ? gguf_tensor_rows(embedding) : 0;
    hp->vocabulary = (uint32_t)count;
    return (count >= 1 && count <= SETTING_MAX_SIZE) ||
           gguf_fail(err, GGUF_ERR_FORMAT,
                     "it has a vocabulary of %" PRIu64 " tokens, so it is not a whole model", count);
}

bool gguf_hparams_read(const gguf_source *source, gguf_hparams *hp, gguf_error *err) {
    settings s = { &source->keys, err };
    memset(hp, 0, sizeof *hp);
    if (!read_architecture(s.keys, hp, err)) return gguf_fail_in_file(err, source->path);
    read_sizes(&s, hp);
    read_experts(&s, hp);
    if (gguf_arch_has(hp->arch, GGUF_ROLE_DELTA_OUTPUT)) read_delta(&s, hp);
    if (!s.failed) settings_read_layers(&s, hp);
    if (!s.failed) read_scales(&s, hp);
    if (!s.failed) read_expert_forms(source, hp);
    read_use(&s, hp);
    return (!s.failed && read_vocabulary(source, hp, err)) || gguf_fail_in_file(err, source->path);
}
