/* Edits the members of a config in its text. */
#include "convert/export/config.h"
#include "convert/export/members.h"
#include "convert/hf/weight_files.h"

typedef struct {
    export_storage storage;
    gguf_buffer *text;
    bool has_dtype, has_tie;
} editor;

/* Appends the member up to its value, and the value if that changes. Returns whether it is still due. */
static bool begin_member(editor *e, const member *m, size_t *written) {
    if (member_is(m, HF_WEIGHTS_FIELD)) return false; /* The new files have the usual names. */
    if (!e->storage.keeps_quantization &&
        (member_is(m, "quantization") || member_is(m, "quantization_config") ||
         member_is(m, "compression_config")))
        return false;
    gguf_buffer_printf(e->text, "%s%.*s", (*written)++ ? "," : "", (int)(m->value - m->start), m->start);
    if (member_is(m, "dtype") || member_is(m, "torch_dtype")) {
        gguf_buffer_printf(e->text, "\"%s\"", e->storage.dtype);
        e->has_dtype = true;
    } else if (member_is(m, "tie_word_embeddings")) {
        gguf_buffer_printf(e->text, "%s", e->storage.is_tied ? "true" : "false");
        e->has_tie = true;
    } else if (member_is(m, "vocab_size") && e->storage.new_vocabulary) {
        gguf_buffer_printf(e->text, "%u", (unsigned)e->storage.new_vocabulary);
    } else {
        return true;
    }
    return false;
}

static void copy_value(const editor *e, const member *m) {
    gguf_buffer_append(e->text, m->value, (size_t)(m->end - m->value));
}

static void amend_text_config(editor e, const member *outer) {
    const char *at = outer->value, *tail = at + 1;
    size_t written = 0;
    gguf_buffer_printf(e.text, "{");
    for (member m; member_next(&at, &m); tail = m.end)
        if (begin_member(&e, &m, &written)) copy_value(&e, &m);
    gguf_buffer_append(e.text, tail, (size_t)(outer->end - tail));
}

void export_config_amend(const char *config, export_storage storage, gguf_buffer *text) {
    editor e = { storage, text };
    const char *at = strchr(config, '{'), *tail = at + 1;
    size_t written = 0;
    gguf_buffer_printf(text, "{");
    for (member m; member_next(&at, &m); tail = m.end) {
        if (!begin_member(&e, &m, &written)) continue;
        if (member_is(&m, "text_config") && *m.value == '{')
            amend_text_config(e, &m);
        else
            copy_value(&e, &m);
    }
    if (!e.has_tie)
        gguf_buffer_printf(text, ",\n  \"tie_word_embeddings\": %s", storage.is_tied ? "true" : "false");
    if (!e.has_dtype) gguf_buffer_printf(text, ",\n  \"dtype\": \"%s\"", storage.dtype);
    gguf_buffer_printf(text, "%s", tail);
}
