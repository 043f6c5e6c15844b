/* The calls of tools in what a model wrote, in any of these forms:
 *
 *   Hermes, Qwen  <tool_call>{"name": NAME, "arguments": {...}}</tool_call>
 *   Qwen3-Coder   <tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>
 *   Llama 3       {"name": NAME, "parameters": {...}}, maybe after <|python_tag|>
 *   Mistral       [TOOL_CALLS][{"name": NAME, "arguments": {...}}], or [TOOL_CALLS]NAME[ARGS]{...} */
#ifndef RUN_TEXT_CHAT_TOOL_CALLS_H
#define RUN_TEXT_CHAT_TOOL_CALLS_H

#include "run/text/chat/conversation.h"

/* What a call starts with, unless it is bare JSON. The list ends with NULL. */
extern const char *const chat_call_openers[];

typedef struct {
    gguf_str name, arguments; /* The second is a JSON object. */
} chat_call;

/* Start from { tools }: those of the request, in OpenAI's shape. */
typedef struct {
    jinja_list tools;
    chat_call *items;
    size_t count, capacity;
    gguf_arena memory;
    bool failed; /* Memory ran out. */
} chat_calls;

/* Adds the calls that `text` starts with, and returns their bytes; 0 if it starts with none. */
size_t chat_calls_read(chat_calls *calls, gguf_str text);
/* Adds one, unless the name is no name or `arguments` is no JSON object. */
bool chat_calls_add(chat_calls *calls, gguf_str name, gguf_str arguments);
void chat_calls_free(chat_calls *calls);

#endif
