#include "run/text/data/records.h"

#include "run/text/jinja/context.h"

enum { MOST_RECORD_BYTES = JINJA_MOST_TEXT_MIB << 20 };

static bool is_space(char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; }

/* Files that were joined with cat have byte order marks inside. */
static bool skip_to_record(data_records *r, gguf_str *text, gguf_error *err) {
    for (size_t size;; data_stream_take(r->stream, size)) {
        if (!data_stream_peek(r->stream, 3, text, err)) return false;
        if (!text->size) break;
        char c = text->data[0];
        size = text->size >= 3 && memcmp(text->data, "\xef\xbb\xbf", 3) == 0 ? 3 : 1;
        if (c == (r->is_in_array ? ']' : '['))
            r->is_in_array = !r->is_in_array;
        else if (size == 1 && c != ',' && !is_space(c))
            return true;
        r->line += c == '\n';
    }
    return !r->is_in_array ||
           gguf_fail(err, GGUF_ERR_FORMAT,
                     "line %u: the file ends inside its array; copy or download it again", r->line);
}

typedef struct {
    size_t at, depth;
    bool in_string, is_escaped;
    bool may_break, has_content; /* Whether it may go on in another line; whether its brace is followed. */
    unsigned lines;
} scanner;

static bool scan_string(scanner *s, gguf_str text) {
    for (; s->at < text.size; s->at++) {
        char c = text.data[s->at];
        if (c == '\n') return true;
        if (c == '"' && !s->is_escaped) {
            s->at++;
            s->in_string = false;
            return !s->depth;
        }
        s->is_escaped = c == '\\' && !s->is_escaped;
    }
    return false;
}

/* Goes on from s->at. Returns whether the record ends there. */
static bool scan(scanner *s, gguf_str text) {
    while (s->at < text.size) {
        if (s->in_string) {
            if (scan_string(s, text)) return true;
            continue;
        }
        char c = text.data[s->at];
        if (c == '\n') {
            s->may_break |= !s->has_content;
            if (!s->may_break || !s->depth) return true;
            s->lines++;
        }
        s->has_content |= s->at && !is_space(c);
        s->in_string = c == '"';
        s->depth += c == '{' || c == '[';
        s->at++;
        if ((c == '}' || c == ']') && (!s->depth || !--s->depth)) return true;
    }
    return false;
}

bool data_records_next(data_records *r, gguf_str *record, gguf_error *err) {
    r->line += r->lines_inside;
    r->lines_inside = 0;
    if (!skip_to_record(r, record, err)) return false;
    scanner s = { .may_break = r->is_in_array };
    while (record->size > s.at && !scan(&s, *record)) {
        if (s.at > MOST_RECORD_BYTES)
            return gguf_fail(err, GGUF_ERR_FORMAT,
                             "line %u: the record that starts here does not end within %d MiB; check its "
                             "brackets, and that each record has a line or a place in an array",
                             r->line, JINJA_MOST_TEXT_MIB);
        if (!data_stream_peek(r->stream, s.at + 1, record, err)) return false;
    }
    data_stream_take(r->stream, record->size = s.at);
    r->lines_inside = s.lines;
    r->number++;
    return true;
}
