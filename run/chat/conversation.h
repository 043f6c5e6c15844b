/* A conversation in the shape of OpenAI's API, and the variables that it gives a chat template. */
#ifndef RUN_CHAT_CONVERSATION_H
#define RUN_CHAT_CONVERSATION_H

#include "libgguf/support/env.h"
#include "run/jinja/value.h"

/* Start with chat_begin(), and check memory.failed after changing it. */
typedef struct {
    jinja memory;
    jinja_list messages;
    jinja_list variables; /* A dictionary of all the others: tools, add_generation_prompt, ... */
    bool parses_markers;  /* Otherwise they stay text in every message but the assistant's. */
} chat_conversation;

void chat_begin(chat_conversation *chat, bool parses_markers, gguf_error *err);
/* Starts with what `chat` has, which must outlive it. Messages added to the branch take only its own memory.
 */
void chat_branch(chat_conversation *branch, const chat_conversation *chat);
void chat_release(chat_conversation *chat);

/* These copy their texts, which must be valid UTF-8. */
bool chat_add(chat_conversation *chat, const char *role, gguf_str content);
/* Adds a list of messages, or a request: an object with "messages", and optionally "tools", "documents",
 * "add_generation_prompt" and "chat_template_kwargs". A note names its other members. */
bool chat_add_json(chat_conversation *chat, gguf_str json, const gguf_env *env);
/* Sets the variables that an object has. */
bool chat_set_json(chat_conversation *chat, gguf_str json);

/* A member of a dictionary; undefined if it has none of that name, or is no dictionary. */
jinja_value chat_member(jinja *j, jinja_value object, const char *name);

/* The messages in the form that some templates insist on: the arguments of tool calls as objects rather than
 * strings of JSON, and as strings any contents that are lists of texts, or missing. */
jinja_list chat_plain_messages(jinja *j, jinja_list messages);

#endif
