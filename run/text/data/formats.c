#include "run/text/data/formats.h"

#include <math.h>

#include "run/text/jinja/json.h"

#define NO_TEXT jinja_text_of("")

static bool has(jinja *j, jinja_value object, const char *name) {
    return jinja_is_given(chat_member(j, object, name));
}

/* pandas writes NaN for an empty cell. */
static jinja_text text_member(jinja *j, jinja_value object, const char *name) {
    jinja_value member = chat_member(j, object, name);
    if (member.kind == JINJA_STRING) return member.text;
    if (jinja_is_given(member) && !(member.kind == JINJA_FLOAT && isnan(member.real)))
        jinja_fault(j, "\"%s\" is %s, and must be a string", name, jinja_kind_name(member));
    return NO_TEXT;
}

static jinja_value pair_of(jinja *j, const char *first, jinja_value a, const char *second, jinja_value b) {
    jinja_list dict = { 0 };
    jinja_set(j, &dict, jinja_string_of(first), a);
    jinja_set(j, &dict, jinja_string_of(second), b);
    return jinja_collection(JINJA_DICT, dict);
}

static void add_turn(chat_conversation *chat, const char *role, jinja_text content) {
    chat_add_message(chat,
                     pair_of(&chat->memory, "role", jinja_string_of(role), "content", jinja_string(content)));
}

/* NULL for an unknown speaker. */
static const char *role_of(jinja_text speaker) {
    static const char *const roles[][2] = {
        { "user", "user human" },
        { "assistant", "assistant gpt chatgpt bing bard model" },
        { "system", "system" },
        { "tool", "tool observation function_response" },
    };
    for (size_t i = 0; i < GGUF_COUNT_OF(roles); i++)
        if (jinja_word_index(roles[i][1], jinja_bytes(speaker)) >= 0) return roles[i][0];
    return NULL;
}

/* JSON in a string. The parser's error would give a line of that string. */
static jinja_value read_inner(jinja *j, jinja_text json, const char *name) {
    if (j->failed) return JINJA_NOTHING;
    jinja_value value = jinja_json_read_record(j, json, 1);
    if (j->failed && j->err->status == GGUF_ERR_FORMAT)
        gguf_error_set(j->err, GGUF_ERR_FORMAT, "the string of \"%s\" is not valid JSON", name);
    return value;
}

/* ShareGPT spells a call, or a list of them, as JSON in a string. */
static void add_calls(chat_conversation *chat, jinja_text json) {
    jinja *j = &chat->memory;
    jinja_value given = read_inner(j, json, "function_call");
    jinja_list functions = given.kind == JINJA_LIST ? given.list : (jinja_list){ &given, 1 }, calls = { 0 };
    for (size_t i = 0; i < functions.count; i++)
        jinja_push(j, &calls,
                   pair_of(j, "type", jinja_string_of("function"), "function", functions.items[i]));
    chat_add_message(chat, pair_of(j, "role", jinja_string_of("assistant"), "tool_calls",
                                   jinja_collection(JINJA_LIST, calls)));
}

static void add_sharegpt_turn(chat_conversation *chat, jinja_value turn) {
    jinja *j = &chat->memory;
    jinja_text speaker = jinja_recase(j, text_member(j, turn, "from"), JINJA_LOWER);
    jinja_text value = text_member(j, turn, "value");
    if (!has(j, turn, "value"))
        jinja_fault(j, "a turn from \"%.*s\" has no \"value\"", JINJA_SHOW(speaker));
    else if (jinja_text_is(speaker, "function_call"))
        add_calls(chat, value);
    else if (role_of(speaker))
        add_turn(chat, role_of(speaker), value);
    else
        jinja_fault(
            j, "a turn is from \"%.*s\", and must be from system, human, gpt, function_call or observation",
            JINJA_SHOW(speaker));
}

/* A template would print an empty turn, or a number as if it had been said. */
static void add_message(chat_conversation *chat, jinja_value message) {
    jinja *j = &chat->memory;
    jinja_text given = text_member(j, message, "role");
    const char *role = role_of(given);
    jinja_value content = chat_member(j, message, "content");
    bool is_result = role && strcmp(role, "tool") == 0;
    if (role) jinja_set(j, &message.list, jinja_string_of("role"), jinja_string_of(role));
    if (given.size && content.kind == JINJA_UNDEFINED && !has(j, message, "tool_calls"))
        jinja_fault(j, "a message has no \"content\"");
    else if (jinja_is_given(content) && content.kind != JINJA_STRING && content.kind != JINJA_LIST &&
             !is_result)
        jinja_fault(j, "a message's \"content\" is %s, and must be a string", jinja_kind_name(content));
    chat_add_message(chat, message);
}

static void add_messages(chat_conversation *chat, jinja_value record, const char *name) {
    jinja *j = &chat->memory;
    jinja_value list = chat_member(j, record, name);
    if (list.kind != JINJA_LIST) {
        jinja_fault(j, "\"%s\" is %s, and must be a list of messages", name, jinja_kind_name(list));
        return;
    }
    for (size_t i = 0; i < list.list.count; i++)
        (has(j, list.list.items[i], "from") ? add_sharegpt_turn : add_message)(chat, list.list.items[i]);
}

/* The record's members other than the messages. A table's column holds tools as JSON in a string. */
static void take_settings(chat_conversation *chat, jinja_value record) {
    jinja *j = &chat->memory;
    jinja_value tools = chat_member(j, record, "tools");
    if (tools.kind == JINJA_STRING)
        tools = tools.text.size ? read_inner(j, tools.text, "tools") : JINJA_NOTHING;
    if (jinja_truth(tools)) chat_set_variable(chat, "tools", tools);
    if (has(j, record, "documents"))
        chat_set_variable(chat, "documents", chat_member(j, record, "documents"));
    if (has(j, record, "chat_template_kwargs"))
        chat_set_variables(chat, chat_member(j, record, "chat_template_kwargs"));
    chat_set_variable(chat, "add_generation_prompt", jinja_bool(false));
}

static bool starts_with_system(jinja *j, jinja_value messages) {
    if (messages.kind != JINJA_LIST || !messages.list.count) return false;
    jinja_value first = messages.list.items[0];
    return jinja_text_is(text_member(j, first, has(j, first, "from") ? "from" : "role"), "system");
}

static void add_system(chat_conversation *chat, jinja_value record) {
    jinja_text system = text_member(&chat->memory, record, "system");
    if (system.size) add_turn(chat, "system", system);
}

static jinja_text take_conversation(chat_conversation *chat, jinja_value record, const char *name) {
    take_settings(chat, record);
    if (!starts_with_system(&chat->memory, chat_member(&chat->memory, record, name)))
        add_system(chat, record);
    add_messages(chat, record, name);
    return NO_TEXT;
}

static jinja_text paragraphs(jinja *j, jinja_text first, jinja_text second) {
    if (first.size && second.size) jinja_put(j, &first, "\n\n");
    jinja_append(j, &first, second);
    return first;
}

/* Alpaca's earlier turns, as pairs of a question and its answer. */
static void add_history(chat_conversation *chat, jinja_value history) {
    jinja *j = &chat->memory;
    for (size_t i = 0; history.kind == JINJA_LIST && i < history.list.count; i++) {
        jinja_value pair = history.list.items[i];
        if (pair.kind != JINJA_LIST || pair.list.count != 2) {
            jinja_fault(j, "\"history\" must hold pairs of a question and its answer");
            return;
        }
        add_turn(chat, "user", jinja_as_text(j, pair.list.items[0]));
        add_turn(chat, "assistant", jinja_as_text(j, pair.list.items[1]));
    }
}

static jinja_text take_alpaca(chat_conversation *chat, jinja_value record, bool has_template) {
    jinja *j = &chat->memory;
    jinja_text question =
        paragraphs(j, text_member(j, record, "instruction"), text_member(j, record, "input"));
    jinja_text answer = text_member(j, record, "output");
    if (!has_template)
        return paragraphs(j, paragraphs(j, text_member(j, record, "system"), question), answer);
    take_settings(chat, record);
    add_system(chat, record);
    add_history(chat, chat_member(j, record, "history"));
    add_turn(chat, "user", question);
    add_turn(chat, "assistant", answer);
    return NO_TEXT;
}

static void add_side(chat_conversation *chat, jinja_value record, const char *name, const char *role) {
    if (chat_member(&chat->memory, record, name).kind == JINJA_LIST)
        add_messages(chat, record, name);
    else
        add_turn(chat, role, text_member(&chat->memory, record, name));
}

static jinja_text take_completion(chat_conversation *chat, jinja_value record, bool has_template) {
    jinja *j = &chat->memory;
    jinja_value prompt = chat_member(j, record, "prompt");
    if (!has_template && prompt.kind == JINJA_STRING) {
        jinja_append(j, &prompt.text, text_member(j, record, "completion"));
        return prompt.text;
    }
    take_settings(chat, record);
    if (!starts_with_system(j, prompt)) add_system(chat, record);
    add_side(chat, record, "prompt", "user");
    add_side(chat, record, "completion", "assistant");
    return NO_TEXT;
}

static jinja_text refuse_members(jinja *j, jinja_value record, const char *field) {
    jinja_text names = NO_TEXT;
    for (size_t i = 0; i < record.list.count; i += 2) {
        if (!jinja_is_given(record.list.items[i + 1])) continue;
        if (names.size) jinja_put(j, &names, ", ");
        jinja_append(j, &names, record.list.items[i].text);
    }
    if (!names.size) names = jinja_text_of("nothing");
    if (field)
        jinja_fault(j, "the record has no \"%s\", but %.*s; fix it, or give another --field", field,
                    JINJA_SHOW(names));
    else
        jinja_fault(j,
                    "the record has no text, messages, conversations, instruction and output, or prompt and "
                    "completion, but %.*s; name the member to take with --field",
                    JINJA_SHOW(names));
    return NO_TEXT;
}

/* Where a record has both, its "text" is usually its messages in some other model's template. */
jinja_text data_interpret(chat_conversation *chat, jinja_value record, const char *field, bool has_template) {
    jinja *j = &chat->memory;
    if (record.kind == JINJA_STRING) return record.text;
    if (record.kind != JINJA_DICT) {
        jinja_fault(j, "the record is %s, and must be an object", jinja_kind_name(record));
        return NO_TEXT;
    }
    if (field && !has(j, record, field)) return refuse_members(j, record, field);
    if (field)
        return chat_member(j, record, field).kind == JINJA_LIST ? take_conversation(chat, record, field)
                                                                : text_member(j, record, field);
    if (has(j, record, "messages")) return take_conversation(chat, record, "messages");
    if (has(j, record, "conversations")) return take_conversation(chat, record, "conversations");
    if (has(j, record, "instruction") && has(j, record, "output"))
        return take_alpaca(chat, record, has_template);
    if (has(j, record, "prompt") && has(j, record, "completion"))
        return take_completion(chat, record, has_template);
    return has(j, record, "text") ? text_member(j, record, "text") : refuse_members(j, record, NULL);
}

void data_check_roles(chat_conversation *chat, gguf_str rendered) {
    jinja *j = &chat->memory;
    for (size_t i = 0; i < chat->messages.count; i++) {
        jinja_text role = text_member(j, chat->messages.items[i], "role");
        jinja_value content = chat_member(j, chat->messages.items[i], "content");
        if (role_of(role) || content.kind != JINJA_STRING) continue;
        jinja_text said = jinja_strip(j, content.text, NULL, JINJA_LEFT | JINJA_RIGHT);
        if (jinja_find(j, jinja_borrow(rendered), said, 0) == JINJA_NOWHERE &&
            jinja_find(j, jinja_borrow(rendered), role, 0) == JINJA_NOWHERE)
            jinja_fault(
                j, "the model's template leaves out the role \"%.*s\"; use system, user, assistant or tool",
                JINJA_SHOW(role));
    }
}
