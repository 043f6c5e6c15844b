#include "run/chat/conversation.h"
#include "run/jinja/json.h"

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

jinja_list chat_plain_messages(jinja *j, jinja_list messages) {
    jinja_list plain = { 0 };
    for (size_t i = 0; i < messages.count; i++) {
        jinja_value message = with_changed(j, messages.items[i], "content", plain_content);
        jinja_push(j, &plain, with_changed(j, message, "tool_calls", plain_calls));
    }
    return plain;
}
