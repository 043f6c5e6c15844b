#include "convert/hf/tokenizer_file.h"

#include "libgguf/support/text.h"

enum { BATCH_BYTES = 1 << 16 };

/* Follows only the nesting of JSON. Whether it is valid is for the parser to say. */
typedef struct {
    const char *text;
    size_t at, end;
    ptrdiff_t depth;
    gguf_str string; /* The last one passed, without its quotes. */
} scanner;

/* Moves past the next bracket, brace or comma outside a string, and returns it. 0 at the end. */
static char next_mark(scanner *s) {
    while (s->at < s->end) {
        char c = s->text[s->at++];
        if (c == '"') {
            size_t start = s->at;
            while (s->at < s->end && s->text[s->at] != '"') s->at += s->text[s->at] == '\\' ? 2 : 1;
            s->string = (gguf_str){ s->text + start, GGUF_MIN(s->at, s->end) - start };
            s->at++;
        }
        int step = (c == '[' || c == '{') - (c == ']' || c == '}');
        s->depth += step;
        if (step || c == ',') return c;
    }
    return 0;
}

/* Leaves the span empty if there is no such list. */
static void find_merges(hf_tokenizer_file *file) {
    scanner s = { file->text.data, 0, file->text.size };
    bool in_model = false;
    for (char mark; (mark = next_mark(&s));) {
        if ((mark == '{' || mark == '[') && s.depth == 2)
            in_model = gguf_str_equal(s.string, gguf_str_of("model"));
        if (!in_model || mark != '[' || s.depth != 3 || !gguf_str_equal(s.string, gguf_str_of("merges")))
            continue;
        size_t first = s.at;
        while (s.depth > 2)
            if (!next_mark(&s)) return;
        file->next = first;
        file->end = s.at - 1;
    }
}

/* Parses and frees `part`. A fault is reported from the whole text, where it has its true line number. */
static cJSON *parse_part(const hf_tokenizer_file *file, gguf_buffer *part, gguf_error *err) {
    cJSON *root = gguf_buffer_finish(part, err)
                      ? json_parse((gguf_str){ part->data, part->size }, file->path, err)
                      : NULL;
    gguf_buffer_free(part);
    if (!root && err->status == GGUF_ERR_FORMAT)
        cJSON_Delete(json_parse((gguf_str){ file->text.data, file->text.size }, file->path, err));
    return root;
}

bool hf_tokenizer_file_open(hf_tokenizer_file *file, const char *path, gguf_env *env, gguf_error *err) {
    *file = (hf_tokenizer_file){ .path = path };
    if (!gguf_text_read(path, &file->text, env, err)) return false;
    find_merges(file);
    gguf_buffer rest = { 0 };
    gguf_buffer_append(&rest, file->text.data, file->next);
    gguf_buffer_append(&rest, file->text.data + file->end, file->text.size - file->end);
    file->root = parse_part(file, &rest, err);
    return file->root != NULL;
}

void hf_tokenizer_file_close(hf_tokenizer_file *file) {
    cJSON_Delete(file->root);
    cJSON_Delete(file->batch);
    gguf_buffer_free(&file->text);
}

bool hf_tokenizer_file_merges(hf_tokenizer_file *file, const cJSON **list, gguf_error *err) {
    cJSON_Delete(file->batch);
    *list = file->batch = NULL;
    if (file->next >= file->end) return true;
    scanner s = { file->text.data, file->next, file->end };
    char mark = next_mark(&s);
    while (mark && (mark != ',' || s.depth || s.at - file->next < BATCH_BYTES)) mark = next_mark(&s);
    size_t stop = mark ? s.at - 1 : file->end;

    gguf_buffer part = { 0 };
    gguf_buffer_printf(&part, "{\"items\":[");
    gguf_buffer_append(&part, file->text.data + file->next, stop - file->next);
    gguf_buffer_printf(&part, "]}");
    file->next = stop + 1;
    file->batch = parse_part(file, &part, err);
    *list = json_member(file->batch, "items");
    return file->batch != NULL;
}
