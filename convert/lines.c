#include "convert/lines.h"

#include "libgguf/support/infile.h"

void hf_lines_unify_ends(gguf_buffer *text) {
    size_t kept = 0;
    for (size_t at = 0; at < text->size; at++) {
        bool is_return = text->data[at] == '\r';
        text->data[kept++] = (char)(is_return ? '\n' : text->data[at]);
        at += is_return && text->data[at + 1] == '\n';
    }
    text->data[text->size = kept] = '\0';
}

bool hf_lines_read(const char *path, const char *kind, gguf_buffer *text, gguf_env *env, gguf_error *err) {
    if (!gguf_settings_read(path, text, env, err)) return false;
    const char *meaning = gguf_identify_bytes(text->data, text->size);
    if (meaning && gguf_starts_with(meaning, "JSON")) meaning = NULL; /* It only starts with a brace. */
    if (meaning) return gguf_fail(err, GGUF_ERR_FORMAT, "not %s: it is %s", kind, meaning);
    if (strlen(text->data) < text->size)
        return gguf_fail(err, GGUF_ERR_FORMAT, "not %s: it holds a NUL at byte offset %zu; download it again",
                         kind, strlen(text->data));
    hf_lines_unify_ends(text);
    return true;
}
