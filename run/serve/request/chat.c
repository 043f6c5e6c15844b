/* The messages of a request, with their pictures, and its tools. A template may build a marker from a role or
 * from the type of a part, so those are checked, and replaced by texts that are not foreign. */
#include <nettle/base64.h>
#include <strings.h>

#include "run/serve/request/parameters.h"

#define MESSAGES "messages"

/* Only data:[TYPE];base64,BYTES. What the type says does not matter: the bytes tell. */
static bool decode_data_url(const serve_reader *r, jinja_text url, gguf_str *out) {
    static const char scheme[] = "data:", encoding[] = ";base64";
    const char *comma = memchr(url.data, ',', url.size);
    size_t head = comma ? (size_t)(comma - url.data) : 0;
    if (head < strlen(scheme) + strlen(encoding) || strncasecmp(url.data, scheme, strlen(scheme)) != 0 ||
        strncasecmp(comma - strlen(encoding), encoding, strlen(encoding)) != 0)
        return false;
    size_t size = url.size - head - 1;
    uint8_t *bytes = jinja_alloc(r->j, BASE64_DECODE_LENGTH(size) + 1, 1);
    struct base64_decode_ctx decoder;
    base64_decode_init(&decoder);
    *out = (gguf_str){ (const char *)bytes, BASE64_DECODE_LENGTH(size) };
    return bytes && base64_decode_update(&decoder, &out->size, bytes, size, comma + 1);
}

static void read_image(const serve_reader *r, jinja_value part, size_t message) {
    jinja_value url = chat_member(r->j, part, "image_url");
    if (url.kind == JINJA_DICT) url = chat_member(r->j, url, "url");
    serve_request *q = r->request;
    if (url.kind != JINJA_STRING || !decode_data_url(r, url.text, &q->images[q->image_count++]))
        serve_refuse(r->fault, MESSAGES,
                     "messages[%zu]: an image_url must be a data URL in base64, such as "
                     "data:image/png;base64,iVBOR...; no address is fetched and no file is opened",
                     message);
}

static jinja_value read_parts(const serve_reader *r, jinja_list given, size_t message) {
    jinja_list parts = { 0 };
    for (const jinja_value *part = given.items; part < given.items + given.count && !r->fault->status;
         part++) {
        jinja_value type = chat_member(r->j, *part, "type"), text = chat_member(r->j, *part, "text");
        bool is_image = serve_is_word(type, "image_url");
        if (is_image)
            read_image(r, *part, message);
        else if (!serve_is_word(type, "text") || text.kind != JINJA_STRING)
            serve_refuse(
                r->fault, MESSAGES,
                "messages[%zu]: each part must have the type \"text\" and a text, or the type \"image_url\"",
                message);
        jinja_value own = chat_parts(r->j, is_image ? JINJA_NOTHING : text, is_image);
        if (own.list.count) jinja_push(r->j, &parts, own.list.items[0]);
    }
    return jinja_collection(JINJA_LIST, parts);
}

static void read_message(const serve_reader *r, jinja_value message, size_t index) {
    static const char *const roles[] = { "assistant", "system", "developer", "user", "tool" };
    jinja_value role = chat_member(r->j, message, "role"), content = chat_member(r->j, message, "content");
    size_t found = 0;
    while (found < GGUF_COUNT_OF(roles) && !serve_is_word(role, roles[found])) found++;
    if (found == GGUF_COUNT_OF(roles)) {
        serve_refuse(
            r->fault, MESSAGES,
            "messages[%zu] must be an object whose role is system, developer, user, assistant or tool",
            index);
        return;
    }
    if (content.kind == JINJA_LIST)
        content = read_parts(r, content.list, index);
    else if (content.kind != JINJA_STRING && (found || jinja_is_given(content)))
        serve_refuse(r->fault, MESSAGES, "messages[%zu] needs a content: a string, or a list of parts",
                     index);
    message = chat_with_member(r->j, message, "role", jinja_string_of(roles[found]));
    if (!r->j->failed)
        chat_add_message(&r->request->chat, chat_with_member(r->j, message, "content", content));
}

static void read_messages(const serve_reader *r) {
    jinja_value messages = serve_of_kind(r, MESSAGES, JINJA_LIST);
    if (!jinja_truth(messages)) {
        serve_refuse(r->fault, MESSAGES, "messages must be a list of at least one");
        return;
    }
    size_t parts = 1;
    for (size_t i = 0; i < messages.list.count; i++) {
        jinja_value content = chat_member(r->j, messages.list.items[i], "content");
        if (content.kind == JINJA_LIST) parts += content.list.count;
    }
    r->request->images = jinja_alloc(r->j, parts, sizeof(gguf_str));
    for (size_t i = 0; i < messages.list.count && !r->fault->status && !r->j->failed; i++)
        read_message(r, messages.list.items[i], i);
}

static void check_tool(const serve_reader *r, jinja_value tool, size_t index) {
    jinja_value function = chat_member(r->j, tool, "function"), name = chat_member(r->j, function, "name");
    if (!serve_is_word(chat_member(r->j, tool, "type"), "function") || name.kind != JINJA_STRING ||
        !name.text.size)
        serve_refuse(r->fault, "tools",
                     "tools[%zu] must have the type \"function\", and a function with a name", index);
    if (jinja_truth(chat_member(r->j, function, "strict")))
        serve_fail(r->fault, SERVE_BAD_REQUEST, "unsupported_parameter", "tools",
                   "tools[%zu] is strict, but a reply cannot be held to a schema; leave strict out", index);
}

static void read_tools(const serve_reader *r) {
    serve_request *q = r->request;
    jinja_value tools = serve_of_kind(r, "tools", JINJA_LIST), choice = serve_member(r, "tool_choice");
    if (serve_is_word(choice, "none")) return;
    if (jinja_is_given(choice) && !serve_is_word(choice, "auto"))
        serve_fail(r->fault, SERVE_BAD_REQUEST, "unsupported_parameter", "tool_choice",
                   "a call cannot be forced; tool_choice must be \"auto\" or \"none\"");
    if (!jinja_truth(tools)) return;
    for (size_t i = 0; i < tools.list.count; i++) check_tool(r, tools.list.items[i], i);
    q->tools = tools.list;
    q->calls_one_tool = !serve_flag(r, "parallel_tool_calls", true);
    chat_set_variable(&q->chat, "tools", tools);
}

void serve_read_chat(const serve_reader *r) {
    chat_conversation *chat = &r->request->chat;
    r->request->inputs_name = MESSAGES;
    read_messages(r);
    read_tools(r);
    r->request->reasoning_effort = serve_string(r, "reasoning_effort");
    chat_set_variable(chat, "add_generation_prompt",
                      jinja_bool(serve_flag(r, "add_generation_prompt", true)));
    jinja_value documents = serve_of_kind(r, "documents", JINJA_LIST),
                variables = serve_of_kind(r, "chat_template_kwargs", JINJA_DICT);
    if (jinja_is_given(documents)) chat_set_variable(chat, "documents", documents);
    if (jinja_is_given(variables)) chat_set_variables(chat, variables);
}
