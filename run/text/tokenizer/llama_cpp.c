#include "run/text/tokenizer/llama_cpp.h"

#include "libgguf/arch/text_rules.h"

#define KEY(name) "tokenizer.ggml." name

static const char *const id_keys[] = {
    KEY("bos_token_id"),     KEY("eos_token_id"),       KEY("eot_token_id"),     KEY("eom_token_id"),
    KEY("unknown_token_id"), KEY("seperator_token_id"), KEY("padding_token_id"), KEY("mask_token_id"),
    KEY("fim_pad_token_id"), KEY("fim_rep_token_id"),   KEY("fim_sep_token_id"),
};

/* An id past the last token counts as absent. */
static bool restate_ids(gguf_keys *keys, size_t token_count, gguf_error *err) {
    for (size_t i = 0; i < GGUF_COUNT_OF(id_keys); i++) {
        const gguf_value *value = gguf_keys_find(keys, id_keys[i]);
        if (value && (value->is_array || value->kind != GGUF_KIND_U32))
            return tokenizer_key_fail(keys, id_keys[i], "a u32", err);
        if (value && *(const uint32_t *)value->items >= token_count) gguf_keys_remove(keys, id_keys[i]);
    }
    return true;
}

static void default_id(gguf_keys *keys, const char *key, uint32_t id, size_t token_count) {
    if (id < token_count && !gguf_keys_find(keys, key)) gguf_keys_set_u32(keys, key, id);
}

static void restate_bpe(gguf_keys *keys, size_t token_count) {
    if (!gguf_keys_find(keys, KEY("pre")) || !*gguf_keys_text(keys, KEY("pre"), "?"))
        gguf_keys_set_text(keys, KEY("pre"), "default");
    const char *name = gguf_keys_text(keys, KEY("pre"), "");
    if (strcmp(name, "glm4") != 0 && strcmp(name, "chatglm-bpe") != 0)
        default_id(keys, KEY("bos_token_id"), 11, token_count);
    default_id(keys, KEY("eos_token_id"), 11, token_count);
    const gguf_pre_tokenizer *pre = gguf_pre_tokenizer_named(name);
    if (pre && pre->is_gemma4) gguf_keys_set_bool(keys, KEY("add_bos_token"), true);
}

static void restate_model(gguf_keys *keys, size_t token_count) {
    const char *model = gguf_keys_text(keys, KEY("model"), "");
    if (strcmp(model, "gpt2") == 0) {
        restate_bpe(keys, token_count);
    } else if (strcmp(model, "gemma4") == 0) {
        gguf_keys_set_text(keys, KEY("model"), "gpt2");
        gguf_keys_set_text(keys, KEY("pre"), "gemma4");
        gguf_keys_set_bool(keys, KEY("add_bos_token"), true);
    } else if (strcmp(model, "llama") == 0) {
        default_id(keys, KEY("bos_token_id"), 1, token_count);
        default_id(keys, KEY("eos_token_id"), 2, token_count);
    } else if (strcmp(model, "bert") == 0) {
        gguf_keys_remove(keys, KEY("cls_token_id"));
        gguf_keys_set_bool(keys, KEY("add_bos_token"), true);
        gguf_keys_set_bool(keys, KEY("add_eos_token"), true);
        gguf_keys_set_u32(keys, GGUF_KEY_LONGEST_WORD, UINT32_MAX);
    }
}

bool llama_cpp_restate_keys(gguf_keys *out, const gguf_keys *keys, gguf_error *err) {
    const gguf_value *tokens = tokenizer_key_strings(keys, KEY("tokens"), err);
    if (!tokens) return false;
    if (gguf_keys_find(keys, GGUF_KEY_SUPPRESS_TOKENS) &&
        !gguf_keys_array(keys, GGUF_KEY_SUPPRESS_TOKENS, GGUF_KIND_I32))
        return tokenizer_key_fail(keys, GGUF_KEY_SUPPRESS_TOKENS, "an array of i32", err);
    gguf_keys_borrow(out, keys);
    gguf_keys_remove_prefixed(out, "tokenizer.ggufkit.");
    if (!restate_ids(out, tokens->count, err)) return false;
    restate_model(out, tokens->count);
    return gguf_keys_finish(out, err);
}

static const struct {
    const char *key, *spellings[6];
} infill_stops[LLAMA_CPP_INFILL_STOPS] = {
    { KEY("fim_pad_token_id"), { "<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]" } },
    { KEY("fim_rep_token_id"), { "<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>" } },
    { KEY("fim_sep_token_id"), { "<|file_sep|>" } },
};

static uint32_t retype(token_table *table, const char *token, gguf_token_type type) {
    uint32_t id = gguf_strmap_find(&table->ids, gguf_str_of(token));
    if (id != GGUF_STRMAP_NONE) table->types[id] = (uint8_t)type;
    return id;
}

bool llama_cpp_retype_tokens(token_table *table, const gguf_keys *keys, uint32_t *stops, size_t *stop_count,
                             gguf_error *err) {
    const char *missing = gguf_phi3_missing_token(&table->ids, table->count);
    if (missing && gguf_mentions_phi3(gguf_keys_text(keys, "general.name", ""))) {
        gguf_error_set(err, GGUF_ERR_FORMAT, "it mentions Phi-3, so there must be a token %s", missing);
        return gguf_fail_in_key(err, "general.name");
    }
    uint32_t spelled[GGUF_MAX_SPELLED_STOPS];
    for (size_t i = gguf_spelled_stops(&table->ids, spelled); i--;)
        table->types[spelled[i]] = GGUF_TOKEN_CONTROL;
    if (gguf_never_stops(&table->ids, "</s>")) retype(table, "</s>", GGUF_TOKEN_NORMAL);
    for (size_t i = 0; i < LLAMA_CPP_INFILL_STOPS; i++) {
        uint32_t id = (uint32_t)gguf_keys_int(keys, infill_stops[i].key, GGUF_STRMAP_NONE);
        for (const char *const *token = infill_stops[i].spellings; id == GGUF_STRMAP_NONE && *token; token++)
            id = retype(table, *token, GGUF_TOKEN_CONTROL);
        if (id != GGUF_STRMAP_NONE) stops[(*stop_count)++] = id;
    }
    return true;
}
