#include "run/score/parity/reading.h"

#include "libgguf/arch/text_rules.h"
#include "run/text/chat/template.h"

static bool read_texts(parity_reading *reading, const tokenizer *tok, const string_list *texts,
                       gguf_error *err) {
    token_list list = { 0 };
    bool ok = true;
    for (size_t i = 0; ok && i < texts->count; i++) {
        list.count = 0;
        ok = tokenizer_encode(tok, string_list_at(texts, i), TOKENIZER_PARSE_SPECIAL, &list, err);
        if (list.count) gguf_buffer_append(&reading->tokens.bytes, list.ids, list.count * sizeof *list.ids);
        ok = ok && string_list_end(&reading->tokens, err);
    }
    free(list.ids);
    return ok;
}

static bool read_ids(parity_reading *reading, const tokenizer *tok, size_t count, gguf_error *err) {
    if (!(reading->stops = gguf_alloc(2 * count, sizeof(bool), err))) return false;
    reading->suppressed = reading->stops + count;
    reading->id_count = count;
    for (size_t id = 0; id < count; id++) reading->stops[id] = tokenizer_is_stop(tok, (int32_t)id);
    const gguf_value *banned = gguf_keys_find(tokenizer_keys(tok), GGUF_KEY_SUPPRESS_TOKENS);
    for (size_t i = 0; banned && i < banned->count; i++) {
        int64_t id;
        if (gguf_value_int(banned, i, &id) && (uint64_t)id < count) reading->suppressed[id] = true;
    }
    return true;
}

/* Every reading must see the same time. */
static bool render(const chat_conversation *chat, gguf_str source, const gguf_keys *keys, chat_prompt *prompt,
                   gguf_error *err) {
    static const struct tm date = { .tm_year = 125, .tm_mon = 1, .tm_mday = 3, .tm_wday = 1, .tm_yday = 33 };
    chat_template template;
    bool ok = chat_template_open(&template, source, keys, err);
    template.date = &date;
    ok = ok && chat_template_render(&template, chat, prompt, &(gguf_env){ 0 }, err);
    chat_template_close(&template);
    return ok;
}

/* A template may refuse a conversation. If it refuses even the first, its source text is compared instead. */
static bool add_prompt(string_list *prompts, const char *json, const gguf_keys *keys, const char *start,
                       gguf_error *err) {
    chat_conversation chat;
    chat_prompt prompt = { 0 };
    chat_begin(&chat, true, err);
    bool ok = chat_add_json(&chat, gguf_str_of(json), &(gguf_env){ 0 });
    gguf_str source = chat_template_source(keys, chat_template_key(keys, &chat));
    if (!ok || !source.size) {
        gguf_buffer_printf(&prompts->bytes, "(no template)");
    } else if (render(&chat, source, keys, &prompt, err)) {
        gguf_buffer_printf(&prompts->bytes, "%s", gguf_starts_with(prompt.text.data, start) ? "" : start);
        gguf_buffer_append(&prompts->bytes, prompt.text.data, prompt.text.size);
    } else {
        ok = err->status != GGUF_ERR_MEMORY;
        gguf_buffer_printf(&prompts->bytes, "(the template fails)%s", prompts->count ? "" : source.data);
    }
    chat_prompt_free(&prompt);
    chat_release(&chat);
    return ok && string_list_end(prompts, err);
}

/* llama.cpp gives a template only bos_token and eos_token. If the model adds BOS, so does a chat. */
static bool read_conversations(parity_reading *reading, const tokenizer *tok, bool as_llama_cpp,
                               gguf_error *err) {
    static const char *const withheld[] = { "tokenizer.ggml.unknown_token_id",
                                            "tokenizer.ggml.padding_token_id",
                                            "tokenizer.ggml.seperator_token_id",
                                            "tokenizer.ggml.mask_token_id" };
    gguf_keys keys = { 0 };
    gguf_keys_borrow(&keys, tokenizer_keys(tok));
    for (size_t i = 0; as_llama_cpp && i < GGUF_COUNT_OF(withheld); i++) gguf_keys_remove(&keys, withheld[i]);
    const gguf_str *tokens = reading->vocabulary->items;
    const char *start = as_llama_cpp && reading->start >= 0 ? tokens[reading->start].data : "";
    bool ok = gguf_keys_finish(&keys, err);
    for (const parity_conversation *chat = parity_conversations; ok && chat->name; chat++)
        ok = add_prompt(&reading->prompts, chat->json, &keys, start, err);
    gguf_keys_free(&keys);
    return ok;
}

bool parity_read(parity_reading *reading, const run_model *model, const tokenizer *tok, bool as_llama_cpp,
                 const string_list *texts, gguf_error *err) {
    reading->vocabulary = gguf_keys_find(&model->source->keys, "tokenizer.ggml.tokens");
    reading->start = tokenizer_added_bos(tok);
    reading->end = tokenizer_added_eos(tok);
    return read_texts(reading, tok, texts, err) &&
           (model->hp.arch->is_encoder || (read_ids(reading, tok, model->hp.vocabulary, err) &&
                                           read_conversations(reading, tok, as_llama_cpp, err)));
}

void parity_reading_free(parity_reading *reading) {
    string_list_free(&reading->tokens);
    string_list_free(&reading->prompts);
    free(reading->stops);
}

size_t parity_probe_count(const parity_reading *reading, parity_aspect aspect) {
    switch (aspect) {
    case PARITY_TOKENS: return reading->tokens.count;
    case PARITY_TEMPLATE: return reading->prompts.count;
    case PARITY_STOPS:
    case PARITY_SUPPRESSED: return reading->id_count;
    default: return 1;
    }
}

gguf_str parity_outcome(const parity_reading *reading, parity_aspect aspect, size_t probe) {
    switch (aspect) {
    case PARITY_TOKENS: return string_list_at(&reading->tokens, probe);
    case PARITY_TEMPLATE: return string_list_at(&reading->prompts, probe);
    case PARITY_STOPS: return (gguf_str){ (const char *)&reading->stops[probe], sizeof(bool) };
    case PARITY_SUPPRESSED: return (gguf_str){ (const char *)&reading->suppressed[probe], sizeof(bool) };
    case PARITY_START: return (gguf_str){ (const char *)&reading->start, sizeof(int32_t) };
    default: return (gguf_str){ (const char *)&reading->end, sizeof(int32_t) };
    }
}
