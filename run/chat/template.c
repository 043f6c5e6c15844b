#include "run/chat/template.h"

#include "run/jinja/jinja.h"
#include "run/jinja/json.h"
#include "run/jinja/print.h"
#include "run/jinja/syntax.h"

const char *chat_template_key(const gguf_keys *keys, const chat_conversation *chat) {
    static const char for_tools[] = CHAT_TEMPLATE_KEY ".tool_use";
    jinja j = { &(gguf_error){ 0 } };
    bool has_tools = jinja_is_given(chat_member(&j, jinja_collection(JINJA_DICT, chat->variables), "tools"));
    return has_tools && gguf_keys_find(keys, for_tools) ? for_tools : CHAT_TEMPLATE_KEY;
}

bool chat_check_syntax(gguf_str template, gguf_error *err) {
    jinja j = { err };
    jinja_parse(&j, template);
    jinja_release(&j);
    return !j.failed;
}

static void set_special_tokens(jinja *j, jinja_list *variables, const gguf_keys *keys) {
    static const char *const names[][2] = {
        { "bos_token", "tokenizer.ggml.bos_token_id" },
        { "eos_token", "tokenizer.ggml.eos_token_id" },
        { "unk_token", "tokenizer.ggml.unknown_token_id" },
        { "sep_token", "tokenizer.ggml.seperator_token_id" },
        { "pad_token", "tokenizer.ggml.padding_token_id" },
        { "mask_token", "tokenizer.ggml.mask_token_id" },
    };
    const gguf_value *tokens = gguf_keys_array(keys, "tokenizer.ggml.tokens", GGUF_KIND_STRING);
    for (size_t i = 0; tokens && i < GGUF_COUNT_OF(names); i++) {
        uint64_t id = (uint64_t)gguf_keys_int(keys, names[i][1], -1);
        if (id < tokens->count)
            jinja_set(j, variables, jinja_string_of(names[i][0]),
                      jinja_string(jinja_borrow(((const gguf_str *)tokens->items)[id])));
    }
}

static bool add_typed_span(chat_prompt *prompt, tokenizer_span span, gguf_error *err) {
    tokenizer_span *spans =
        gguf_grow(prompt->typed, &prompt->typed_capacity, prompt->typed_count + 1, sizeof span, err);
    if (!spans) return false;
    prompt->typed = spans;
    spans[prompt->typed_count++] = span;
    return true;
}

static bool keep(chat_prompt *prompt, jinja_text text, gguf_error *err) {
    const char *mask = jinja_foreign_mask(text);
    for (size_t start = 0, end = 0; mask && start < text.size; start = end) {
        while (end < text.size && mask[end] == mask[start]) end++;
        if (mask[start] && !add_typed_span(prompt, (tokenizer_span){ start, end }, err)) return false;
    }
    gguf_buffer_append(&prompt->text, text.data, text.size);
    return gguf_buffer_finish(&prompt->text, err);
}

static jinja_text render(jinja *j, const chat_conversation *chat, jinja_list messages, gguf_str template,
                         const gguf_keys *keys) {
    jinja_list variables = { 0 };
    set_special_tokens(j, &variables, keys);
    for (size_t i = 0; i < chat->variables.count; i += 2)
        jinja_set(j, &variables, chat->variables.items[i], chat->variables.items[i + 1]);
    jinja_set(j, &variables, jinja_string_of("messages"), jinja_collection(JINJA_LIST, messages));
    return jinja_render(j, template, variables);
}

static bool holds(jinja *j, jinja_text text, jinja_text part) {
    return jinja_find(j, text, part, 0) != JINJA_NOWHERE;
}

/* Some templates do not fail on a form that they were not written for, but write it as no model has seen it.
 */
static void note_misreadings(jinja_list messages, jinja_text text, const gguf_env *env) {
    jinja j = { &(gguf_error){ 0 } };
    jinja_json_style style = jinja_json_plain();
    bool prints_parts = false, quotes_arguments = false;
    for (size_t i = 0; i < messages.count; i++) {
        jinja_value content = chat_member(&j, messages.items[i], "content");
        prints_parts |=
            content.kind == JINJA_LIST && content.list.count && holds(&j, text, jinja_str(&j, content));
        jinja_value calls = chat_member(&j, messages.items[i], "tool_calls");
        for (size_t k = 0; calls.kind == JINJA_LIST && k < calls.list.count; k++) {
            jinja_value arguments =
                chat_member(&j, chat_member(&j, calls.list.items[k], "function"), "arguments");
            quotes_arguments |= arguments.kind == JINJA_STRING && arguments.text.size &&
                                holds(&j, text, jinja_json_write(&j, arguments, &style));
        }
    }
    if (prints_parts)
        gguf_note(env, "the template prints a content's list of parts as it is; give a string instead");
    if (quotes_arguments)
        gguf_note(env,
                  "the template puts quotes around a tool call's arguments, as they are a string; give an "
                  "object instead");
    jinja_release(&j);
}

/* Its own failure would say less than the first did, so that error is kept. */
static bool render_plain(const chat_conversation *chat, gguf_str template, const gguf_keys *keys,
                         chat_prompt *prompt, gguf_error *err) {
    jinja j = { &(gguf_error){ 0 } };
    jinja_text text = render(&j, chat, chat_plain_messages(&j, chat->messages), template, keys);
    bool ok = !j.failed && keep(prompt, text, err);
    jinja_release(&j);
    return ok;
}

bool chat_render(const chat_conversation *chat, gguf_str template, const gguf_keys *keys, chat_prompt *prompt,
                 const gguf_env *env, gguf_error *err) {
    jinja j = { err };
    jinja_text text = render(&j, chat, chat->messages, template, keys);
    bool ok = !j.failed && keep(prompt, text, err);
    if (ok) note_misreadings(chat->messages, text, env);
    jinja_release(&j);
    if (!j.failed || err->status == GGUF_ERR_MEMORY || !render_plain(chat, template, keys, prompt, err))
        return ok;
    gguf_note(env,
              "the template fails on the messages as they are (%s), so it was given contents as strings and "
              "arguments as objects",
              err->what);
    return true;
}

void chat_prompt_free(chat_prompt *prompt) {
    gguf_buffer_free(&prompt->text);
    free(prompt->typed);
}

bool chat_tokenize(const chat_prompt *prompt, const tokenizer *tok, token_list *out, gguf_error *err) {
    return tokenizer_encode_spans(tok, (gguf_str){ prompt->text.data, prompt->text.size }, prompt->typed,
                                  prompt->typed_count, TOKENIZER_PARSE_SPECIAL, out, err);
}
