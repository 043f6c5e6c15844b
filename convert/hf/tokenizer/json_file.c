#include "convert/hf/tokenizer/json_file.h"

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

/* Moves past the items that the last mark opened. The span stays as it is if they have no end. */
static void take_span(scanner *s, hf_json_span *span) {
    size_t first = s->at;
    for (ptrdiff_t depth = s->depth; s->depth >= depth;)
        if (!next_mark(s)) return;
    *span = (hf_json_span){ first, s->at - 1 };
}

static void find_spans(hf_json_file *file, bool is_vocab) {
    scanner s = { file->text.data, 0, file->text.size };
    if (is_vocab) {
        if (next_mark(&s) == '{') take_span(&s, &file->vocab);
        return;
    }
    bool in_model = false;
    for (char mark; (mark = next_mark(&s));) {
        if ((mark == '{' || mark == '[') && s.depth == 2)
            in_model = gguf_str_equal(s.string, gguf_str_of("model"));
        if (!in_model || s.depth != 3) continue;
        if (mark == '{' && gguf_str_equal(s.string, gguf_str_of("vocab"))) take_span(&s, &file->vocab);
        if (mark == '[' && gguf_str_equal(s.string, gguf_str_of("merges"))) take_span(&s, &file->merges);
    }
}

/* Parses and frees `part`. A fault is reported from the whole text, where it has its true line number. */
static cJSON *parse_part(const hf_json_file *file, gguf_buffer *part, gguf_error *err) {
    cJSON *root = gguf_buffer_finish(part, err)
                      ? json_parse((gguf_str){ part->data, part->size }, file->path, err)
                      : NULL;
    gguf_buffer_free(part);
    if (!root && err->status == GGUF_ERR_FORMAT)
        cJSON_Delete(json_parse((gguf_str){ file->text.data, file->text.size }, file->path, err));
    return root;
}

bool hf_json_file_open(hf_json_file *file, const char *path, bool is_vocab, gguf_env *env, gguf_error *err) {
    *file = (hf_json_file){ .path = path };
    if (!gguf_settings_read(path, &file->text, env, err)) return false;
    find_spans(file, is_vocab);
    bool vocab_first = file->vocab.end < file->merges.end;
    hf_json_span first = vocab_first ? file->vocab : file->merges,
                 second = vocab_first ? file->merges : file->vocab;
    gguf_buffer rest = { 0 };
    gguf_buffer_append(&rest, file->text.data, first.next);
    gguf_buffer_append(&rest, file->text.data + first.end, second.next - first.end);
    gguf_buffer_append(&rest, file->text.data + second.end, file->text.size - second.end);
    file->root = parse_part(file, &rest, err);
    return file->root != NULL;
}

void hf_json_file_close(hf_json_file *file) {
    cJSON_Delete(file->root);
    cJSON_Delete(file->batch);
    gguf_buffer_free(&file->text);
}

bool hf_json_file_next(hf_json_file *file, hf_json_span *span, const cJSON **items, gguf_error *err) {
    cJSON_Delete(file->batch);
    *items = file->batch = NULL;
    if (span->next >= span->end) return true;
    scanner s = { file->text.data, span->next, span->end };
    char mark = next_mark(&s);
    while (mark && (mark != ',' || s.depth || s.at - span->next < BATCH_BYTES)) mark = next_mark(&s);
    size_t stop = mark ? s.at - 1 : span->end;

    gguf_buffer part = { 0 };
    bool is_object = span == &file->vocab;
    gguf_buffer_printf(&part, "{\"items\":%c", is_object ? '{' : '[');
    gguf_buffer_append(&part, file->text.data + span->next, stop - span->next);
    gguf_buffer_printf(&part, "%c}", is_object ? '}' : ']');
    span->next = stop + 1;
    file->batch = parse_part(file, &part, err);
    *items = json_member(file->batch, "items");
    return file->batch != NULL;
}
