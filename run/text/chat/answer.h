/* Splits a reply, as it grows, into its reasoning, its content and its calls of tools. The result does not
 * depend on the pieces that it came in.
 *
 * Reasoning comes first, between <think> and </think>, [THINK] and [/THINK], or Gemma 4's markers of a
 * channel. A reply of gpt-oss is a row of messages, whose headers say which of the three each is. A reply
 * with none of that is all content, to the byte. */
#ifndef RUN_TEXT_CHAT_ANSWER_H
#define RUN_TEXT_CHAT_ANSWER_H

#include "run/text/chat/tool_calls.h"

typedef enum {
    CHAT_AT_START,
    CHAT_IN_THOUGHT,
    CHAT_AFTER_THOUGHT,
    CHAT_IN_CONTENT,
    CHAT_IN_CALLS, /* They are read once the reply is whole. */
    CHAT_IN_HEADER,
    CHAT_IN_MESSAGE,
} chat_answer_state;

typedef struct {
    gguf_buffer reasoning, content; /* They only grow. */
    chat_calls calls;

    chat_answer_state state;
    const char *closer;        /* Of the thought. */
    size_t taken;              /* The bytes of the reply that have been dealt with. */
    size_t solid, scanned;     /* Those up to `scanned` start no marker, and from `solid` on are spaces. */
    size_t name_at, name_size; /* Of the tool that a message is for. */
    bool is_analysis;
    gguf_buffer arguments;
} chat_answer;

/* The control tokens that a reply's text must spell out. The list ends with NULL. */
const char *const *chat_answer_markers(bool has_tools);

/* The prompt may have opened the thought. Without tools, calls stay content. */
void chat_answer_begin(chat_answer *answer, gguf_str prompt, jinja_list tools);
/* `text` is all of the reply so far, in whole characters. */
bool chat_answer_read(chat_answer *answer, gguf_str text, bool is_whole, gguf_error *err);
void chat_answer_free(chat_answer *answer); /* Safe on { 0 }. */

#endif
