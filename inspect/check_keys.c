/* llama.cpp converts no key: one of another type stops the load, or is misread. */
#include "inspect/check.h"
#include "inspect/value.h"
#include "libgguf/arch/arch.h"

typedef enum { ONE, LIST, ONE_OR_PER_LAYER } multiplicity;

typedef struct {
    const char *name; /* A leading dot stands after the architecture's name. */
    gguf_kind kind;
    multiplicity count;
} key_type;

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

static void check_type(const char *name, const gguf_value *value, key_type wanted,
                       inspect_findings *findings) {
    bool per_layer = wanted.count == ONE_OR_PER_LAYER && value->is_array;
    if (per_layer ? value->kind == GGUF_KIND_U32 || value->kind == GGUF_KIND_I32
                  : value->kind == wanted.kind && value->is_array == (wanted.count == LIST))
        return;
    const char *kind = gguf_kind_name(wanted.kind);
    if (per_layer || wanted.count == LIST)
        inspect_report(findings, INSPECT_FAULT, INSPECT_IN_KEY(name),
                       "it is %s, and llama.cpp needs an array of %s" INSPECT_CONVERT_AGAIN,
                       inspect_type_of(value).text, kind);
    else
        inspect_report(findings, INSPECT_FAULT, INSPECT_IN_KEY(name),
                       "it is %s, and llama.cpp needs %s" INSPECT_SET_IT "%s=%s:VALUE",
                       inspect_type_of(value).text, kind, name, kind);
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
    for (size_t i = 0; i < GGUF_COUNT_OF(key_types); i++) {
        gguf_key_text in_arch = gguf_arch_key(keys, key_types[i].name + 1);
        const char *name = key_types[i].name[0] == '.' ? in_arch.text : key_types[i].name;
        const gguf_value *value = gguf_keys_find(keys, name);
        if (value) check_type(name, value, key_types[i], findings);
    }
    for (size_t i = 0; i < keys->count; i++)
        if (inspect_is_token_id_key(keys->items[i].name.data))
            check_type(keys->items[i].name.data, &keys->items[i].value, (key_type){ .kind = GGUF_KIND_U32 },
                       findings);
    check_rope_scaling(keys, findings);
}
