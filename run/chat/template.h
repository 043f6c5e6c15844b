/* From a conversation to a prompt, through a model's chat template. */
#ifndef RUN_CHAT_TEMPLATE_H
#define RUN_CHAT_TEMPLATE_H

#include "run/chat/conversation.h"
#include "run/tokenizer/tokenizer.h"

#define CHAT_TEMPLATE_KEY "tokenizer.chat_template"

/* The key of the template that transformers would take for this conversation. */
const char *chat_template_key(const gguf_keys *keys, const chat_conversation *chat);

bool chat_check_syntax(gguf_str template, gguf_error *err);

/* Start from { 0 }. */
typedef struct {
    gguf_buffer text;
    tokenizer_span *typed; /* The parts of the text in which markers stay text. */
    size_t typed_count, typed_capacity;
} chat_prompt;

/* `keys` spell bos_token and its like. The error's status is that of jinja_render(). Release the prompt even
 * after a failure. */
bool chat_render(const chat_conversation *chat, gguf_str template, const gguf_keys *keys, chat_prompt *prompt,
                 const gguf_env *env, gguf_error *err);
void chat_prompt_free(chat_prompt *prompt);

/* No BOS is added: as in transformers, that is the template's business. */
bool chat_tokenize(const chat_prompt *prompt, const tokenizer *tok, token_list *out, gguf_error *err);

#endif
