/* The built-in conversations, in the richest form that a model's template takes. */
#ifndef IMATRIX_TEXT_CHATS_H
#define IMATRIX_TEXT_CHATS_H

#include "run/text/data/templates.h"

typedef struct {
    data_templates templates;
    bool uses_template; /* It is cleared if the template fails on the plainest of conversations. */
} text_chats;

/* Replaces the text of `out` with a line of texts/chats.jsonl, rendered. No template makes it fail. */
bool text_chat_render(text_chats *chats, gguf_str record, chat_prompt *out, gguf_error *err);

#endif
