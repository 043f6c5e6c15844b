#include "run/text/data/templates.h"

const chat_template *data_template_for(data_templates *templates, const chat_conversation *chat,
                                       gguf_error *err) {
    const gguf_keys *keys = &templates->source->keys;
    const char *key = chat_template_key(keys, chat);
    chat_template *template = &templates->items[strcmp(key, CHAT_TEMPLATE_KEY) != 0];
    if (template->keys) return template;
    gguf_str source = chat_template_source(keys, key);
    if (!source.size) {
        gguf_error_set(err, GGUF_ERR_UNSUPPORTED,
                       "the model has no chat template, which a data set of conversations needs; give plain "
                       "text, or name a member that holds text with --field");
    } else if (chat_template_open(template, source, keys, err)) {
        template->date = templates->date;
        return template;
    }
    chat_template_close(template);
    *template = (chat_template){ 0 };
    gguf_error_set_key(err, key);
    gguf_error_set_file(err, templates->source->path);
    return NULL;
}

void data_templates_close(data_templates *templates) {
    for (size_t i = 0; i < GGUF_COUNT_OF(templates->items); i++) chat_template_close(&templates->items[i]);
}
