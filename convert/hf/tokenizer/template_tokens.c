/* The special tokens that a chat template has as variables. transformers gives it those that the tokenizer's
 * files name. llama.cpp gives it only bos_token and eos_token, by their keys or else by ids of its own. */
#include "convert/hf/tokenizer/parts.h"

#define SUFFIX "_token"
#define UNDEFINED "undefined" /* To Jinja, a variable like any other that was never set. */

static const char name_characters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

typedef struct {
    const char *name, *key;
    bool in_llama_cpp;
} role;

static const role roles[] = {
    { "bos_token", "tokenizer.ggml.bos_token_id", true },
    { "eos_token", "tokenizer.ggml.eos_token_id", true },
    { "unk_token", "tokenizer.ggml.unknown_token_id" },
    { "sep_token", "tokenizer.ggml.seperator_token_id" },
    { "pad_token", "tokenizer.ggml.padding_token_id" },
    { "mask_token", "tokenizer.ggml.mask_token_id" },
};

static const role *role_named(const char *name) {
    for (size_t i = 0; i < GGUF_COUNT_OF(roles); i++)
        if (strcmp(name, roles[i].name) == 0) return &roles[i];
    return NULL;
}

/* Whether the tokenizer's class has a token for a role that the files do not mention. */
static bool class_has_default(const hf_tokenizer *tok, const char *name) {
    const char *class = json_text(tok->settings, "tokenizer_class", "");
    return !gguf_starts_with(class, "PreTrainedTokenizer") && !gguf_starts_with(class, "TokenizersBackend") &&
           !(gguf_starts_with(class, "Qwen") && strcmp(name, "bos_token") == 0);
}

static void append_literal(gguf_buffer *out, const char *text) {
    gguf_buffer_append(out, "\"", 1);
    for (; *text; text++) {
        const char *escape = *text == '\n'   ? "\\n"
                             : *text == '\r' ? "\\r"
                             : *text == '"'  ? "\\\""
                             : *text == '\\' ? "\\\\"
                                             : NULL;
        gguf_buffer_append(out, escape ? escape : text, escape ? 2 : 1);
    }
    gguf_buffer_append(out, "\"", 1);
}

static void define(const hf_tokenizer *tok, const char *name, gguf_buffer *out) {
    const role *known = role_named(name);
    uint64_t id = known ? (uint64_t)gguf_keys_int(tok->keys, known->key, -1) : UINT64_MAX;
    const char *in_file = id < tok->rows ? tok->texts[id].data : NULL;
    const cJSON *entry = hf_role_stated(tok, name);
    const char *in_source = cJSON_IsString(entry) ? entry->valuestring : json_text(entry, "content", NULL);
    if (!entry && class_has_default(tok, name)) {
        /* The class's default is taken to be the key's token. Without a key it is <s> or </s>, as in
         * llama.cpp. */
        if (!in_file && tok->algorithm == HF_SENTENCEPIECE) return;
        in_source = in_file;
    }
    bool agrees = known && known->in_llama_cpp ? in_file && in_source && strcmp(in_file, in_source) == 0
                                               : !in_file && !in_source;
    if (agrees) return;
    gguf_buffer_printf(out, "{%% set %s = %s", name, in_source ? "" : UNDEFINED);
    if (in_source) append_literal(out, in_source);
    gguf_buffer_printf(out, " %%}");
    gguf_note(tok->env,
              "the chat template gets a first line that sets %s as transformers has it, because llama.cpp "
              "would have another",
              name);
}

bool hf_template_tokens_define(const hf_tokenizer *tok, const char *template, gguf_buffer *out) {
    enum { MOST_NAMES = 256 }; /* This bounds the time, since each name takes a linear search. */
    gguf_strmap seen = { 0 };
    size_t before = out->size;
    bool ok = true;
    for (const char *at = template; ok && *(at += strcspn(at, name_characters)) && seen.count < MOST_NAMES;) {
        gguf_str word = { at, strspn(at, name_characters) };
        char name[64] = "";
        uint32_t earlier;
        at += word.size;
        if (word.size < sizeof name) memcpy(name, word.data, word.size);
        if (gguf_ends_with(name, SUFFIX) && (ok = gguf_strmap_add(&seen, word, 0, &earlier, tok->err)) &&
            earlier == GGUF_STRMAP_NONE)
            define(tok, name, out);
    }
    /* Jinja drops this newline, and the template starts a line as it did. */
    if (out->size > before) gguf_buffer_append(out, "\n", 1);
    gguf_strmap_free(&seen);
    return ok;
}
