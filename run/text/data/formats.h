/* The formats of records: what a record holds as a text, or as a conversation. */
#ifndef RUN_TEXT_DATA_FORMATS_H
#define RUN_TEXT_DATA_FORMATS_H

#include "run/text/chat/conversation.h"

/* `record` lies in the memory of the empty `chat`. Returns its text, or else adds its messages. A question
 * and its answer are a text only for a model without a template. Check chat->memory.failed. */
jinja_text data_interpret(chat_conversation *chat, jinja_value record, const char *field, bool has_template);

/* Templates skip a role that they do not know. Fails `chat` if that happened in its `rendered` text. */
void data_check_roles(chat_conversation *chat, gguf_str rendered);

#endif
