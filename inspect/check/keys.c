/* llama.cpp converts no key: one of another type stops the load, or is misread. */
#include <inttypes.h>

#include "inspect/check/check.h"
#include "inspect/overview.h"
#include "inspect/value.h"
#include "libgguf/arch/arch.h"
#include "libgguf/support/show.h"

typedef enum { ONE, LIST, ONE_OR_PER_LAYER } multiplicity;

typedef struct {
    const char *name; /* A leading dot stands after the architecture's name. */
    gguf_kind kind;
    multiplicity count;
    const char *read_by; /* Some architectures that read it; NULL for all. In any other it may be ignored. */
    const char *needed_by; /* Those that demand it, where gguf_hparams_read() does not. */
} key_type;

#define GEMMAS "gemma2 gemma3 gemma4"
#define QWEN35 "qwen35 qwen35moe"

static const key_type key_types[] = {
    { "general.architecture", GGUF_KIND_STRING },
    { "general.name", GGUF_KIND_STRING },
    { "general.alignment", GGUF_KIND_U32 },
    { "general.file_type", GGUF_KIND_U32 },
    { "split.no", GGUF_KIND_U16 },
    { "split.count", GGUF_KIND_U16 },
    { "split.tensors.count", GGUF_KIND_I32 },
    { "imatrix.datasets", GGUF_KIND_STRING, LIST },
    { "imatrix.chunk_count", GGUF_KIND_U32 },
    { "imatrix.chunk_size", GGUF_KIND_U32 },
    { ".block_count", GGUF_KIND_U32 },
    { ".context_length", GGUF_KIND_U32 },
    { ".embedding_length", GGUF_KIND_U32 },
    { ".feed_forward_length", GGUF_KIND_U32, ONE_OR_PER_LAYER },
    { ".expert_count", GGUF_KIND_U32 },
    { ".expert_used_count", GGUF_KIND_U32 },
    { ".pooling_type", GGUF_KIND_U32 },
    { ".attention.causal", GGUF_KIND_BOOL },
    { ".attention.head_count", GGUF_KIND_U32, ONE_OR_PER_LAYER },
    { ".attention.head_count_kv", GGUF_KIND_U32, ONE_OR_PER_LAYER },
    { ".attention.key_length", GGUF_KIND_U32 },
    { ".attention.value_length", GGUF_KIND_U32 },
    { ".attention.layer_norm_epsilon", GGUF_KIND_F32 },
    { ".attention.layer_norm_rms_epsilon", GGUF_KIND_F32 },
    { ".rope.dimension_count", GGUF_KIND_U32 },
    { ".rope.freq_base", GGUF_KIND_F32 },
    { ".rope.scale_linear", GGUF_KIND_F32 },
    { ".rope.scaling.type", GGUF_KIND_STRING },
    { ".rope.scaling.factor", GGUF_KIND_F32 },
    { ".rope.scaling.attn_factor", GGUF_KIND_F32 },
    { ".rope.scaling.original_context_length", GGUF_KIND_U32 },
    { ".rope.scaling.finetuned", GGUF_KIND_BOOL },
    { ".vocab_size", GGUF_KIND_U32, ONE, "llama" },
    { ".expert_feed_forward_length", GGUF_KIND_U32, ONE, "gemma4 gpt-oss qwen35moe qwen3moe" },
    { ".expert_shared_feed_forward_length", GGUF_KIND_U32, ONE, "granite qwen35moe" },
    { ".attention.sliding_window", GGUF_KIND_U32, ONE, GEMMAS " gpt-oss phi3", "gemma4 gpt-oss" },
    { ".attention.key_length_swa", GGUF_KIND_U32, ONE, "gemma4" },
    { ".attention.value_length_swa", GGUF_KIND_U32, ONE, "gemma4" },
    { ".attention.shared_kv_layers", GGUF_KIND_U32, ONE, "gemma4" },
    { ".embedding_length_per_layer_input", GGUF_KIND_U32, ONE, "gemma4", "gemma4" },
    { ".rope.dimension_count_swa", GGUF_KIND_U32, ONE, "gemma4", "gemma4" },
    { ".rope.freq_base_swa", GGUF_KIND_F32, ONE, GEMMAS " gpt-oss" },
    { ".attn_logit_softcapping", GGUF_KIND_F32, ONE, "gemma2" },
    { ".final_logit_softcapping", GGUF_KIND_F32, ONE, GEMMAS },
    { ".attention.scale", GGUF_KIND_F32, ONE, "granite" },
    { ".embedding_scale", GGUF_KIND_F32, ONE, "granite" },
    { ".residual_scale", GGUF_KIND_F32, ONE, "granite" },
    { ".logit_scale", GGUF_KIND_F32, ONE, "granite" },
    { ".ssm.conv_kernel", GGUF_KIND_U32, ONE, QWEN35 },
    { ".ssm.state_size", GGUF_KIND_U32, ONE, QWEN35 },
    { ".ssm.group_count", GGUF_KIND_U32, ONE, QWEN35 },
    { ".ssm.time_step_rank", GGUF_KIND_U32, ONE, QWEN35 },
    { ".ssm.inner_size", GGUF_KIND_U32, ONE, QWEN35 },
    { ".full_attention_interval", GGUF_KIND_U32, ONE, QWEN35 },
    { ".nextn_predict_layers", GGUF_KIND_U32, ONE, QWEN35 },
    { ".rope.dimension_sections", GGUF_KIND_I32, LIST, QWEN35, QWEN35 },
    { "tokenizer.ggml.model", GGUF_KIND_STRING },
    { "tokenizer.ggml.pre", GGUF_KIND_STRING },
    { "tokenizer.ggml.tokens", GGUF_KIND_STRING, LIST },
    { "tokenizer.ggml.merges", GGUF_KIND_STRING, LIST },
    { "tokenizer.ggml.scores", GGUF_KIND_F32, LIST },
    { "tokenizer.ggml.token_type", GGUF_KIND_I32, LIST },
    { "tokenizer.ggml.token_type_count", GGUF_KIND_U32 },
    { "tokenizer.ggml.add_bos_token", GGUF_KIND_BOOL },
    { "tokenizer.ggml.add_eos_token", GGUF_KIND_BOOL },
    { "tokenizer.ggml.add_sep_token", GGUF_KIND_BOOL },
    { "tokenizer.ggml.add_space_prefix", GGUF_KIND_BOOL },
    { "tokenizer.ggml.remove_extra_whitespaces", GGUF_KIND_BOOL },
    { "tokenizer.chat_template", GGUF_KIND_STRING },
};

static bool is_arch_among(const gguf_keys *keys, const char *archs) {
    return archs && inspect_is_word_of(archs, gguf_keys_text(keys, "general.architecture", ""));
}

/* In an array, signed and unsigned integers pass for each other. */
static bool has_type(const gguf_value *value, const key_type *wanted) {
    bool are_integers = (value->kind == GGUF_KIND_U32 || value->kind == GGUF_KIND_I32) &&
                        (wanted->kind == GGUF_KIND_U32 || wanted->kind == GGUF_KIND_I32);
    if (value->is_array) return wanted->count != ONE && (value->kind == wanted->kind || are_integers);
    return wanted->count != LIST && value->kind == wanted->kind;
}

static void check_type(const gguf_keys *keys, const char *name, const gguf_value *value,
                       const key_type *wanted, inspect_findings *findings) {
    if (has_type(value, wanted)) return;
    inspect_severity severity =
        !wanted->read_by || is_arch_among(keys, wanted->read_by) ? INSPECT_FAULT : INSPECT_WARNING;
    const char *kind = gguf_kind_name(wanted->kind);
    if (wanted->count == LIST || (wanted->count != ONE && value->is_array))
        inspect_report(findings, severity, INSPECT_IN_KEY(name),
                       "it is %s, and llama.cpp needs an array of %s" INSPECT_SET_IT "'%s=%s[]:LIST'",
                       inspect_type_of(value).text, kind, show_in_command(name, "KEY"), kind);
    else
        inspect_report(findings, severity, INSPECT_IN_KEY(name),
                       "it is %s, and llama.cpp needs %s" INSPECT_SET_IT "%s=%s:VALUE",
                       inspect_type_of(value).text, kind, show_in_command(name, "KEY"), kind);
}

static void check_length(const char *name, const gguf_value *value, int64_t length,
                         inspect_findings *findings) {
    if (value->is_array && length > 0 && value->count != (uint64_t)length)
        inspect_report(findings, INSPECT_FAULT, INSPECT_IN_KEY(name),
                       "it has %zu items, and llama.cpp needs %" PRId64 INSPECT_CONVERT_AGAIN, value->count,
                       length);
}

static void check_key(const gguf_keys *keys, const key_type *wanted, inspect_findings *findings) {
    enum { ROPE_SECTIONS = 4 };
    gguf_key_text in_arch = gguf_arch_key(keys, wanted->name + 1);
    const char *name = wanted->name[0] == '.' ? in_arch.text : wanted->name;
    const gguf_value *value = gguf_keys_find(keys, name);
    if (is_arch_among(keys, wanted->needed_by) && inspect_content_of(keys) == INSPECT_MODEL)
        inspect_require_key(keys, name, INSPECT_CONVERT_AGAIN, findings);
    if (!value) return;
    check_type(keys, name, value, wanted, findings);
    if (wanted->count == ONE_OR_PER_LAYER)
        check_length(name, value, gguf_keys_int(keys, gguf_arch_key(keys, "block_count").text, 0), findings);
    else if (gguf_ends_with(name, ".rope.dimension_sections") && is_arch_among(keys, wanted->read_by))
        check_length(name, value, ROPE_SECTIONS, findings);
}

/* Where the pattern is a period, not a list. */
static void check_window_pattern(const gguf_keys *keys, inspect_findings *findings) {
    static const key_type period = { ".attention.sliding_window_pattern", GGUF_KIND_U32, ONE,
                                     "gemma2 gemma3 gpt-oss" };
    if (is_arch_among(keys, period.read_by)) check_key(keys, &period, findings);
}

static void check_experts(const gguf_keys *keys, inspect_findings *findings) {
    gguf_key_text key = gguf_arch_key(keys, "expert_used_count");
    int64_t used = gguf_keys_int(keys, key.text, 0),
            experts = gguf_keys_int(keys, gguf_arch_key(keys, "expert_count").text, 0);
    if (used > experts && !is_arch_among(keys, "hunyuan-dense hunyuan_vl"))
        inspect_report(findings, INSPECT_FAULT, INSPECT_IN_KEY(key.text),
                       "it is %" PRId64 ", but there are %" PRId64 " experts" INSPECT_SET_IT "%s=COUNT", used,
                       experts, show_in_command(key.text, "KEY"));
}

static void check_rope_scaling(const gguf_keys *keys, inspect_findings *findings) {
    gguf_key_text key = gguf_arch_key(keys, "rope.scaling.type");
    const char *type = gguf_keys_text(keys, key.text, "linear");
    if (strcmp(type, "none") != 0 && strcmp(type, "linear") != 0 && strcmp(type, "yarn") != 0 &&
        strcmp(type, "longrope") != 0)
        inspect_report(
            findings, INSPECT_FAULT, INSPECT_IN_KEY(key.text),
            "it is \"%s\", and llama.cpp knows only none, linear, yarn and longrope" INSPECT_CONVERT_AGAIN,
            type);
}

bool inspect_is_token_id_key(const char *name) {
    return gguf_starts_with(name, "tokenizer.ggml.") && gguf_ends_with(name, "_token_id");
}

void inspect_check_key_types(const gguf_keys *keys, inspect_findings *findings) {
    for (size_t i = 0; i < GGUF_COUNT_OF(key_types); i++) check_key(keys, &key_types[i], findings);
    for (size_t i = 0; i < keys->count; i++) {
        const gguf_key *key = &keys->items[i];
        if (inspect_is_token_id_key(key->name.data))
            check_type(keys, key->name.data, &key->value, &(key_type){ .kind = GGUF_KIND_U32 }, findings);
    }
    check_window_pattern(keys, findings);
    check_experts(keys, findings);
    check_rope_scaling(keys, findings);
}
