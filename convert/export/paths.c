#include "convert/export/paths.h"

#include <ctype.h>
#include <stdio.h>

#include "libgguf/support/json_scanner.h"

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
static bool holds_path(const json_raw_member *m, bool is_text) {
    static const char *const origins[] = { "name_or_path", NULL };
    static const char *const places[] = { "_file", "_path", "_dir", "_folder", NULL };
    static const char *const texts[] = { "content", "token", "tokens", "template", NULL };
    char name[128];
    snprintf(name, sizeof name, "%.*s", (int)m->name.size, m->name.data);
    json_scanner s = json_scan(m->value);
    gguf_str first = json_scan_token(&s);
    while (json_starts_with(first, '[')) first = json_scan_token(&s);
    if (is_text || !json_starts_with(first, '"') || ends_with_any(name, texts)) return false;
    const char *text = first.data + 1;
    return ends_with_any(name, origins) || is_absolute(text) ||
           (ends_with_any(name, places) && text[strcspn(text, "/\\\"")] != '"');
}

static bool holds_texts(const json_raw_member *m) {
    return json_is_named(m, "prompts") || json_is_named(m, "id2label") ||
           json_is_named(m, "extra_special_tokens");
}

static void copy_value(gguf_str value, bool is_text, gguf_buffer *out);

/* From after an object's opening brace. Returns where its last member ends. */
static const char *copy_members(json_scanner *s, bool is_text, gguf_buffer *out) {
    const char *tail = s->at;
    size_t written = 0;
    for (json_raw_member m; json_scan_member(s, &m); tail = s->at) {
        if (holds_path(&m, is_text)) continue;
        if (written++) gguf_buffer_append(out, ",", 1);
        gguf_buffer_append(out, m.start, (size_t)(m.value.data - m.start));
        copy_value(m.value, holds_texts(&m), out);
    }
    return tail;
}

/* The parser has bounded the depth. */
static void copy_value(gguf_str value, bool is_text, gguf_buffer *out) {
    json_scanner s = json_scan(value);
    const char *copied = value.data;
    while (s.at < s.end) {
        if (!json_starts_with(json_scan_token(&s), '{')) continue;
        gguf_buffer_append(out, copied, (size_t)(s.at - copied));
        copied = copy_members(&s, is_text, out);
    }
    gguf_buffer_append(out, copied, (size_t)(s.end - copied));
}

void export_drop_paths(const char *json, gguf_buffer *out) { copy_value(gguf_str_of(json), false, out); }
