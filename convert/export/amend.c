/* Edits the members of a config in its text. */
#include "convert/export/config.h"
#include "convert/hf/weight_files.h"

#define SPACE " \t\r\n"

/* The end of the value or the name that starts at `text`. */
static const char *skip(const char *text) {
    const char *end = text;
    for (size_t depth = 0; *text && (depth || !strchr(",:}", *text)); text++) {
        if (*text == '"')
            for (text++; *text != '"'; text++) text += *text == '\\';
        depth += (*text == '{' || *text == '[') - (size_t)(*text == '}' || *text == ']');
        if (!strchr(SPACE, *text)) end = text + 1;
    }
    return end;
}

typedef struct {
    const char *start; /* Of the space before the name. */
    const char *name, *value, *end;
} member;

/* `*at` is the brace or the comma before a member, and moves on to the one after it. */
static bool next_member(const char **at, member *m) {
    if (**at == '}') return false;
    m->start = *at + 1;
    m->name = m->start + strspn(m->start, SPACE);
    if (*m->name != '"') return false;
    m->value = skip(m->name);
    m->value += strspn(m->value, SPACE ":");
    m->end = skip(m->value);
    *at = m->end + strspn(m->end, SPACE);
    return true;
}

static bool is_named(const member *m, const char *name) {
    return gguf_starts_with(m->name + 1, name) && m->name[1 + strlen(name)] == '"';
}

typedef struct {
    export_storage storage;
    gguf_buffer *text;
    bool has_dtype, has_tie;
} editor;

/* Appends the member up to its value, and the value if that changes. Returns whether it is still due. */
static bool begin_member(editor *e, const member *m, size_t *written) {
    if (is_named(m, HF_WEIGHTS_FIELD)) return false; /* The new files have the usual names. */
    if (!e->storage.keeps_quantization &&
        (is_named(m, "quantization") || is_named(m, "quantization_config") ||
         is_named(m, "compression_config")))
        return false;
    gguf_buffer_printf(e->text, "%s%.*s", (*written)++ ? "," : "", (int)(m->value - m->start), m->start);
    if (is_named(m, "dtype") || is_named(m, "torch_dtype")) {
        gguf_buffer_printf(e->text, "\"%s\"", e->storage.dtype);
        e->has_dtype = true;
    } else if (is_named(m, "tie_word_embeddings")) {
        gguf_buffer_printf(e->text, "%s", e->storage.is_tied ? "true" : "false");
        e->has_tie = true;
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
    for (member m; next_member(&at, &m); tail = m.end)
        if (begin_member(&e, &m, &written)) copy_value(&e, &m);
    gguf_buffer_append(e.text, tail, (size_t)(outer->end - tail));
}

void export_config_amend(const char *config, export_storage storage, gguf_buffer *text) {
    editor e = { storage, text };
    const char *at = strchr(config, '{'), *tail = at + 1;
    size_t written = 0;
    gguf_buffer_printf(text, "{");
    for (member m; next_member(&at, &m); tail = m.end) {
        if (!begin_member(&e, &m, &written)) continue;
        if (is_named(&m, "text_config") && *m.value == '{')
            amend_text_config(e, &m);
        else
            copy_value(&e, &m);
    }
    if (!e.has_tie)
        gguf_buffer_printf(text, ",\n  \"tie_word_embeddings\": %s", storage.is_tied ? "true" : "false");
    if (!e.has_dtype) gguf_buffer_printf(text, ",\n  \"dtype\": \"%s\"", storage.dtype);
    gguf_buffer_printf(text, "%s", tail);
}
