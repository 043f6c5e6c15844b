/* A chat template, and the JSON of a request. */
#include "run/text/chat/template.h"
#include "run/text/jinja/jinja.h"
#include "tests/fuzz/fuzz.h"

enum { STEPS = 20000, BYTES = 1 << 20 };

/* Reaching a real limit takes seconds, so this first rendering starts close to them. */
static bool is_modest(const chat_conversation *chat, gguf_str template, gguf_error *err) {
    jinja j = { err, .steps = JINJA_MOST_STEPS - STEPS,
                .arena.size = JINJA_MOST_MEMORY_MIB * GGUF_MIB - BYTES };
    jinja_list variables = { 0 };
    for (size_t i = 0; i < chat->variables.count; i++) jinja_push(&j, &variables, chat->variables.items[i]);
    jinja_set(&j, &variables, jinja_string_of("messages"), jinja_collection(JINJA_LIST, chat->messages));
    jinja_render(&j, jinja_parse(&j, template), variables);
    jinja_release(&j);
    return !j.failed || err->status != GGUF_ERR_MEMORY;
}

static bool is_boundary(const gguf_buffer *text, size_t at) {
    return at <= text->size && (text->data[at] & 0xC0) != 0x80;
}

void fuzz_check_prompt(const chat_prompt *prompt) {
    FUZZ_REQUIRE(gguf_utf8_valid_prefix(prompt->text.data, prompt->text.size) == prompt->text.size);
    for (size_t i = 0, end = 0; i < prompt->typed_count; end = prompt->typed[i++].end) {
        tokenizer_range range = prompt->typed[i];
        FUZZ_REQUIRE(end <= range.start && range.start <= range.end);
        FUZZ_REQUIRE(is_boundary(&prompt->text, range.start) && is_boundary(&prompt->text, range.end));
    }
}

bool fuzz_template(gguf_str input, gguf_env *env, gguf_error *err) {
    input.size = gguf_utf8_valid_prefix(input.data, input.size); /* The programs pass on nothing else. */
    gguf_str template = fuzz_cut(&input, FUZZ_MARK);
    chat_conversation chat;
    chat_prompt prompt = { 0 };
    chat_begin(&chat, false, err);
    bool ok = (!input.size || chat_add_json(&chat, input, env)) && is_modest(&chat, template, err) &&
              chat_render(&chat, template, &(gguf_keys){ 0 }, &prompt, env, err);
    if (ok) fuzz_check_prompt(&prompt);
    chat_prompt_free(&prompt);
    chat_release(&chat);
    return ok;
}
