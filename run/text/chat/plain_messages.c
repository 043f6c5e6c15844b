#include "run/text/chat/conversation.h"
#include "run/text/jinja/json.h"
#include "run/text/jinja/print.h"

/* A copy of a dictionary in which that member has gone through `change`, which may define it. */
static jinja_value with_changed(jinja *j, jinja_value object, const char *name,
                                jinja_value (*change)(jinja *, jinja_value)) {
    jinja_value member = change(j, chat_member(j, object, name));
    if (object.kind != JINJA_DICT || member.kind == JINJA_UNDEFINED) return object;
    jinja_list copy = { 0 };
    for (size_t i = 0; i < object.list.count; i += 2)
        jinja_set(j, &copy, object.list.items[i], object.list.items[i + 1]);
    jinja_set(j, &copy, jinja_string_of(name), member);
    return jinja_collection(JINJA_DICT, copy);
}

static jinja_value parse_arguments(jinja *j, jinja_value arguments) {
    if (arguments.kind != JINJA_STRING) return arguments;
    return arguments.text.size ? jinja_json_read(j, arguments.text)
                               : jinja_collection(JINJA_DICT, (jinja_list){ 0 });
}

static jinja_value plain_function(jinja *j, jinja_value function) {
    return with_changed(j, function, "arguments", parse_arguments);
}

static jinja_value plain_calls(jinja *j, jinja_value calls) {
    if (calls.kind != JINJA_LIST) return calls;
    jinja_list plain = { 0 };
    for (size_t i = 0; i < calls.list.count; i++)
        jinja_push(j, &plain, with_changed(j, calls.list.items[i], "function", plain_function));
    return jinja_collection(JINJA_LIST, plain);
}

static jinja_value plain_content(jinja *j, jinja_value content) {
    if (content.kind != JINJA_LIST) return jinja_is_given(content) ? content : jinja_string_of("");
    jinja_text joined = jinja_text_of("");
    for (size_t i = 0; i < content.list.count; i++) {
        jinja_value text = chat_member(j, content.list.items[i], "text");
        if (text.kind != JINJA_STRING) return content;
        if (i) jinja_put(j, &joined, "\n");
        jinja_append(j, &joined, text.text);
    }
    return jinja_string(joined);
}

jinja_list chat_plain_messages(jinja *j, jinja_list messages, unsigned forms) {
    jinja_list plain = { 0 };
    for (size_t i = 0; i < messages.count; i++) {
        jinja_value message = messages.items[i];
        if (forms & CHAT_PLAIN_CONTENTS) message = with_changed(j, message, "content", plain_content);
        if (forms & CHAT_PLAIN_ARGUMENTS) message = with_changed(j, message, "tool_calls", plain_calls);
        jinja_push(j, &plain, message);
    }
    return plain;
}

static bool holds(jinja *j, jinja_text text, jinja_text part) {
    return jinja_find(j, text, part, 0) != JINJA_NOWHERE;
}

static bool drops_any_part(jinja *j, jinja_list parts, jinja_text text) {
    for (size_t i = 0; i < parts.count; i++) {
        jinja_value part = chat_member(j, parts.items[i], "text");
        if (part.kind == JINJA_STRING &&
            !holds(j, text, jinja_strip(j, part.text, NULL, JINJA_LEFT | JINJA_RIGHT)))
            return true;
    }
    return false;
}

static bool quotes_arguments(jinja *j, jinja_list calls, jinja_text text) {
    jinja_json_style style = jinja_json_plain();
    for (size_t i = 0; i < calls.count; i++) {
        jinja_value arguments = chat_member(j, chat_member(j, calls.items[i], "function"), "arguments");
        if (arguments.kind == JINJA_STRING && arguments.text.size &&
            holds(j, text, jinja_json_write(j, arguments, &style)))
            return true;
    }
    return false;
}

chat_misreading chat_find_misreading(jinja_list messages, jinja_text text) {
    gguf_error unused;
    jinja j = { &unused };
    chat_misreading found = { 0 };
    for (size_t i = 0; i < messages.count; i++) {
        jinja_value content = chat_member(&j, messages.items[i], "content");
        jinja_value calls = chat_member(&j, messages.items[i], "tool_calls");
        if (content.kind == JINJA_LIST && content.list.count &&
            chat_member(&j, content.list.items[0], "type").kind == JINJA_STRING) {
            found.prints_parts |= holds(&j, text, jinja_str(&j, content));
            found.drops_parts |= drops_any_part(&j, content.list, text);
        }
        found.quotes_arguments |= calls.kind == JINJA_LIST && quotes_arguments(&j, calls.list, text);
    }
    jinja_release(&j);
    return found;
}
