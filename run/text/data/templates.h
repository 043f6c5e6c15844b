/* A model's chat templates, each parsed when the first conversation needs it. */
#ifndef RUN_TEXT_DATA_TEMPLATES_H
#define RUN_TEXT_DATA_TEMPLATES_H

#include "libgguf/source.h"
#include "run/text/chat/template.h"

/* Set the first two members, and zero the rest. */
typedef struct {
    const gguf_source *source;
    const struct tm *date;  /* As in chat_template. */
    chat_template items[2]; /* The default one, and that for tools. Each is open once it has keys. */
} data_templates;

/* NULL if the model has none, or a broken one. */
const chat_template *data_template_for(data_templates *templates, const chat_conversation *chat,
                                       gguf_error *err);
void data_templates_close(data_templates *templates);

#endif
