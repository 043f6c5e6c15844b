#include "convert/export/paths.h"

#include <ctype.h>
#include <stdio.h>

#include "convert/export/members.h"
#include "libgguf/support/str.h"

static bool ends_with_any(const char *name, const char *const *endings) {
    while (*endings && !gguf_ends_with(name, *endings)) endings++;
    return *endings != NULL;
}

/* `text` follows a string's opening quote, and has its backslashes doubled. */
static bool is_absolute(const char *text) {
    if (isalpha((unsigned char)text[0]) &&
        (gguf_starts_with(text + 1, ":\\\\") || gguf_starts_with(text + 1, ":/")))
        return true;
    if (gguf_starts_with(text, "~/") || gguf_starts_with(text, "file://")) return true;
    return text[0] == '/' && isalnum((unsigned char)text[1]) && text[1 + strcspn(text + 1, "/ \"")] == '/';
}

/* Tokens, prompts and labels may look like anything, so the name decides first. */
static bool holds_path(const member *m, bool is_text) {
    static const char *const origins[] = { "name_or_path", NULL };
    static const char *const places[] = { "_file", "_path", "_dir", "_folder", NULL };
    static const char *const texts[] = { "content", "token", "tokens", "template", NULL };
    char name[128];
    snprintf(name, sizeof name, "%.*s", (int)(member_string_end(m->name) - m->name - 1), m->name + 1);
    const char *text = m->value + strspn(m->value, "[" JSON_SPACE);
    if (is_text || *text++ != '"' || ends_with_any(name, texts)) return false;
    return ends_with_any(name, origins) || is_absolute(text) ||
           (ends_with_any(name, places) && text[strcspn(text, "/\\\"")] != '"');
}

static bool holds_texts(const member *m) {
    return member_is(m, "prompts") || member_is(m, "id2label") || member_is(m, "extra_special_tokens");
}

static void copy_value(const char *at, const char *end, bool is_text, gguf_buffer *out);

/* Returns the end of the object. */
static const char *copy_object(const char *at, bool is_text, gguf_buffer *out) {
    const char *tail = at + 1;
    size_t written = 0;
    gguf_buffer_append(out, "{", 1);
    for (member m; member_next(&at, &m); tail = m.end) {
        if (holds_path(&m, is_text)) continue;
        if (written++) gguf_buffer_append(out, ",", 1);
        gguf_buffer_append(out, m.start, (size_t)(m.value - m.start));
        copy_value(m.value, m.end, holds_texts(&m), out);
    }
    const char *end = strchr(tail, '}') + 1;
    gguf_buffer_append(out, tail, (size_t)(end - tail));
    return end;
}

/* The parser has bounded the depth. */
static void copy_value(const char *at, const char *end, bool is_text, gguf_buffer *out) {
    while (at < end) {
        if (*at == '{') {
            at = copy_object(at, is_text, out);
            continue;
        }
        const char *next = (*at == '"' ? member_string_end(at) : at) + 1;
        gguf_buffer_append(out, at, (size_t)(next - at));
        at = next;
    }
}

void export_drop_paths(const char *json, gguf_buffer *out) {
    copy_value(json, json + strlen(json), false, out);
}
