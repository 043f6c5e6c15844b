#include "imatrix/text_chats.h"

#include "run/text/data/formats.h"
#include "run/text/jinja/json.h"

typedef enum { RENDERED, INCOMPLETE, REFUSED, OUT_OF_MEMORY } outcome;

static jinja_text text_of(jinja *j, jinja_value object, const char *name) {
    jinja_value member = chat_member(j, object, name);
    return member.kind == JINJA_STRING ? member.text : jinja_text_of("");
}

static bool holds(jinja *j, gguf_str text, jinja_text part) {
    return !part.size || jinja_find(j, jinja_borrow(text), part, 0) != JINJA_NOWHERE;
}

static gguf_str bytes_of(const chat_prompt *prompt) {
    return (gguf_str){ prompt->text.data, prompt->text.size };
}

static jinja_value *last_message(const chat_conversation *chat) {
    return &chat->messages.items[chat->messages.count - 1];
}

/* A template that knows no tools may print an empty turn for a call. */
static bool shows_calls(chat_conversation *chat, gguf_str text) {
    jinja *j = &chat->memory;
    for (size_t i = 0; i < chat->messages.count; i++) {
        jinja_value calls = chat_member(j, chat->messages.items[i], "tool_calls");
        if (calls.kind == JINJA_LIST &&
            !holds(j, text, text_of(j, chat_member(j, calls.list.items[0], "function"), "name")))
            return false;
    }
    return true;
}

static outcome render(text_chats *chats, chat_conversation *chat, chat_prompt *out, gguf_error *err) {
    enum { MOST_BYTES = 1 << 14 }; /* Far more than any sound template makes of one. */
    out->text.size = out->typed_count = 0;
    if (chat->memory.failed) return OUT_OF_MEMORY;
    const chat_template *template = data_template_for(&chats->templates, chat, err);
    if (!template || !chat_template_render(template, chat, out, &(gguf_env){ 0 }, err))
        return chat_ran_out_of_memory(err) ? OUT_OF_MEMORY : REFUSED;
    gguf_str text = bytes_of(out);
    if (text.size > MOST_BYTES || gguf_utf8_valid_prefix(text.data, text.size) < text.size) return REFUSED;
    return shows_calls(chat, text) && !chat_drops_string(chat->messages, jinja_borrow(text)) ? RENDERED
                                                                                             : INCOMPLETE;
}

/* Templates keep only the last turn's reasoning. Some that have a marker for it, such as SmolLM3's, expect it
 * inside the content. */
static outcome render_whole(text_chats *chats, chat_conversation *chat, chat_prompt *out, gguf_error *err) {
    jinja *j = &chat->memory;
    jinja_value *last = last_message(chat);
    jinja_text reasoning = text_of(j, *last, "reasoning_content"), content = jinja_text_of("");
    chat_set_variable(chat, "enable_thinking", jinja_bool(reasoning.size > 0));
    outcome result = render(chats, chat, out, err);
    gguf_str source = chat_template_source(&chats->templates.source->keys, CHAT_TEMPLATE_KEY);
    if (result != RENDERED || holds(j, bytes_of(out), reasoning) ||
        !holds(j, source, jinja_text_of("<think>")))
        return result;
    jinja_put(j, &content, "<think>\n");
    jinja_append(j, &content, reasoning);
    jinja_put(j, &content, "\n</think>\n");
    jinja_append(j, &content, text_of(j, *last, "content"));
    *last = chat_with_member(j, *last, "content", jinja_string(content));
    return render(chats, chat, out, err);
}

/* Only what the user and the assistant say to each other. The system's text leads the user's. */
static void make_plain(const chat_conversation *chat, chat_conversation *plain) {
    jinja *j = &plain->memory;
    jinja_text said = jinja_text_of("");
    chat_set_variable(plain, "add_generation_prompt", jinja_bool(false));
    for (size_t i = 0; i < chat->messages.count; i++) {
        jinja_value message = chat->messages.items[i];
        jinja_text role = text_of(j, message, "role");
        if (jinja_text_is(role, "tool") || jinja_is_given(chat_member(j, message, "tool_calls"))) continue;
        if (said.size) jinja_put(j, &said, "\n\n");
        jinja_append(j, &said, text_of(j, message, "content"));
        if (jinja_text_is(role, "system")) continue;
        chat_add(plain, jinja_text_is(role, "user") ? "user" : "assistant", jinja_bytes(said));
        said = jinja_text_of("");
    }
}

static bool write_dialogue(chat_conversation *plain, chat_prompt *out, gguf_error *err) {
    jinja *j = &plain->memory;
    out->text.size = out->typed_count = 0;
    for (size_t i = 0; i < plain->messages.count; i++) {
        jinja_value message = plain->messages.items[i];
        jinja_text content = text_of(j, message, "content");
        gguf_buffer_printf(&out->text, "%s: %.*s\n\n",
                           jinja_text_is(text_of(j, message, "role"), "user") ? "User" : "Assistant",
                           (int)content.size, content.data);
    }
    return gguf_buffer_finish(&out->text, err) && chat_prompt_mark_typed(out, 0, out->text.size, err);
}

static bool render_best(text_chats *chats, chat_conversation *chat, chat_conversation *plain,
                        chat_prompt *out, gguf_error *err) {
    gguf_error cause = { 0 };
    outcome result = chats->uses_template ? render_whole(chats, chat, out, &cause) : REFUSED;
    if (chats->uses_template && (result == INCOMPLETE || result == REFUSED))
        result = render(chats, plain, out, &cause);
    if (result == OUT_OF_MEMORY) return gguf_fail(err, GGUF_ERR_MEMORY, "out of memory");
    /* One that runs into a limit would take its time over every conversation. */
    if (result == REFUSED) chats->uses_template = false;
    return result == RENDERED || write_dialogue(plain, out, err);
}

bool text_chat_render(text_chats *chats, gguf_str record, chat_prompt *out, gguf_error *err) {
    chat_conversation chat, plain;
    chat_begin(&chat, false, err);
    chat_begin(&plain, false, err);
    data_interpret(&chat, jinja_json_read_record(&chat.memory, jinja_borrow(record), 1), NULL, true);
    if (!chat.memory.failed) make_plain(&chat, &plain);
    bool ok = !chat.memory.failed && !plain.memory.failed && render_best(chats, &chat, &plain, out, err);
    chat_release(&plain);
    chat_release(&chat);
    return ok;
}
