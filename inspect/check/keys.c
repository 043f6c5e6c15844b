/* llama.cpp converts no key: one of another type stops the load, or is misread. */
#include <inttypes.h>

#include "inspect/check/check.h"
#include "inspect/overview.h"
#include "inspect/value.h"
#include "libgguf/arch/blocks/block.h"
#include "libgguf/support/show.h"

/* The keys without the architecture's prefix. The others are in the blocks' descriptors. */
static const gguf_block_key general_keys[] = {
    { "general.architecture", GGUF_KIND_STRING },
    { "general.name", GGUF_KIND_STRING },
    { "general.alignment", GGUF_KIND_U32 },
    { "general.file_type", GGUF_KIND_U32 },
    { "split.no", GGUF_KIND_U16 },
    { "split.count", GGUF_KIND_U16 },
    { "split.tensors.count", GGUF_KIND_I32 },
    { "imatrix.datasets", GGUF_KIND_STRING, GGUF_ITEMS_LIST },
    { "imatrix.chunk_count", GGUF_KIND_U32 },
    { "imatrix.chunk_size", GGUF_KIND_U32 },
    { "tokenizer.ggml.model", GGUF_KIND_STRING },
    { "tokenizer.ggml.pre", GGUF_KIND_STRING },
    { "tokenizer.ggml.tokens", GGUF_KIND_STRING, GGUF_ITEMS_LIST },
    { "tokenizer.ggml.merges", GGUF_KIND_STRING, GGUF_ITEMS_LIST },
    { "tokenizer.ggml.scores", GGUF_KIND_F32, GGUF_ITEMS_LIST },
    { "tokenizer.ggml.token_type", GGUF_KIND_I32, GGUF_ITEMS_LIST },
    { "tokenizer.ggml.token_type_count", GGUF_KIND_U32 },
    { "tokenizer.ggml.add_bos_token", GGUF_KIND_BOOL },
    { "tokenizer.ggml.add_eos_token", GGUF_KIND_BOOL },
    { "tokenizer.ggml.add_sep_token", GGUF_KIND_BOOL },
    { "tokenizer.ggml.add_space_prefix", GGUF_KIND_BOOL },
    { "tokenizer.ggml.remove_extra_whitespaces", GGUF_KIND_BOOL },
    { "tokenizer.chat_template", GGUF_KIND_STRING },
};

static const gguf_block_key one_count = { .kind = GGUF_KIND_U32 };

/* In an array, signed and unsigned integers pass for each other. */
static bool has_type(const gguf_value *value, const gguf_block_key *wanted) {
    bool are_integers = (value->kind == GGUF_KIND_U32 || value->kind == GGUF_KIND_I32) &&
                        (wanted->kind == GGUF_KIND_U32 || wanted->kind == GGUF_KIND_I32);
    if (value->is_array)
        return wanted->items != GGUF_ITEMS_ONE && (value->kind == wanted->kind || are_integers);
    return wanted->items != GGUF_ITEMS_LIST && value->kind == wanted->kind;
}

/* An architecture that is not known to read the key may ignore it. */
static void check_type(const char *name, const gguf_value *value, const gguf_block_key *wanted, bool is_read,
                       inspect_findings *findings) {
    if (!value || has_type(value, wanted)) return;
    inspect_severity severity = is_read ? INSPECT_FAULT : INSPECT_WARNING;
    const char *kind = gguf_kind_name(wanted->kind);
    if (wanted->items == GGUF_ITEMS_LIST || (wanted->items != GGUF_ITEMS_ONE && value->is_array))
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
    if (value && value->is_array && length > 0 && value->count != (uint64_t)length)
        inspect_report(findings, INSPECT_FAULT, INSPECT_IN_KEY(name),
                       "it has %zu items, and llama.cpp needs %" PRId64 INSPECT_CONVERT_AGAIN, value->count,
                       length);
}

static bool is_listed(const char *words, const char *word) {
    return words && inspect_is_word_of(words, word);
}

static bool reads(const gguf_arch *arch, size_t block, const gguf_block_key *key) {
    if (key->is_common || is_listed(arch->loader.also_reads, key->name)) return true;
    return arch->tensors &&
           (key->is_read ? key->is_read(arch) : block < GGUF_BLOCK_KINDS && arch->blocks[block]);
}

static void check_block_keys(const gguf_keys *keys, size_t block, inspect_findings *findings) {
    const gguf_arch *arch = gguf_arch_of(keys);
    int64_t layers = gguf_keys_int(keys, gguf_arch_key(keys, "block_count").text, 0);
    for (const gguf_block_key *key = gguf_descriptors[block]->keys; key && key->name; key++) {
        gguf_key_text name = gguf_arch_key(keys, key->name);
        const gguf_value *value = gguf_keys_find(keys, name.text);
        if (is_listed(arch->loader.needs, key->name) && inspect_content_of(keys) == INSPECT_MODEL)
            inspect_require_key(keys, name.text, INSPECT_CONVERT_AGAIN, findings);
        check_type(name.text, value, key, reads(arch, block, key), findings);
        if (key->items == GGUF_ITEMS_PER_LAYER) check_length(name.text, value, layers, findings);
    }
}

/* In some architectures it is a list. Where it is a period, a list is ignored. */
static void check_window_pattern(const gguf_keys *keys, inspect_findings *findings) {
    const gguf_arch *arch = gguf_arch_of(keys);
    gguf_key_text name = gguf_arch_key(keys, "attention.sliding_window_pattern");
    const gguf_value *value = gguf_keys_find(keys, name.text);
    if (arch->tensors && arch->window.period && value && !value->is_array)
        check_type(name.text, value, &one_count, true, findings);
}

static void check_rope_sections(const gguf_keys *keys, inspect_findings *findings) {
    enum { SECTIONS = 4 };
    gguf_key_text name = gguf_arch_key(keys, "rope.dimension_sections");
    if (gguf_arch_of(keys)->has_rope_sections)
        check_length(name.text, gguf_keys_find(keys, name.text), SECTIONS, findings);
}

static void check_experts(const gguf_keys *keys, inspect_findings *findings) {
    gguf_key_text key = gguf_arch_key(keys, "expert_used_count");
    int64_t used = gguf_keys_int(keys, key.text, 0),
            experts = gguf_keys_int(keys, gguf_arch_key(keys, "expert_count").text, 0);
    if (used > experts && !gguf_arch_of(keys)->loader.ignores_experts)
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
    for (const gguf_block_key *key = general_keys; key < general_keys + GGUF_COUNT_OF(general_keys); key++)
        check_type(key->name, gguf_keys_find(keys, key->name), key, true, findings);
    for (size_t block = 0; gguf_descriptors[block]; block++) check_block_keys(keys, block, findings);
    for (size_t i = 0; i < keys->count; i++) {
        const gguf_key *key = &keys->items[i];
        if (inspect_is_token_id_key(key->name.data))
            check_type(key->name.data, &key->value, &one_count, true, findings);
    }
    check_window_pattern(keys, findings);
    check_rope_sections(keys, findings);
    check_experts(keys, findings);
    check_rope_scaling(keys, findings);
}
