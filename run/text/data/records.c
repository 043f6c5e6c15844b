#include "run/text/data/records.h"

#include "libgguf/support/json_scanner.h"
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

/* The end of the record that starts `text`, or NULL if that may lie beyond it. A string never has a
 * line break. Outside an array, a record has them only if its first bracket stands alone. */
static const char *find_end(gguf_str text, bool may_break) {
    json_scanner s = json_scan(text);
    for (size_t tokens = 0; s.at < s.end; tokens++) {
        const char *before = s.at;
        bool is_open = s.depth > 0;
        gguf_str token = json_scan_token(&s);
        const char *newline = memchr(before, '\n', (size_t)(token.data - before));
        may_break |= newline && tokens == 1;
        if (newline && !(may_break && is_open)) return newline;
        if ((newline = memchr(token.data, '\n', token.size))) return newline;
        if (s.depth <= 0 && s.at < s.end && strchr("]}\"", token.data[0])) return s.at;
    }
    return NULL;
}

bool data_records_next(data_records *r, gguf_str *record, gguf_error *err) {
    r->line += r->lines_inside;
    r->lines_inside = 0;
    if (!skip_to_record(r, record, err)) return false;
    const char *end = NULL;
    /* Each scan starts over, so the text doubles in between. */
    for (size_t scanned = 0; record->size > scanned && !(end = find_end(*record, r->is_in_array));) {
        scanned = record->size;
        if (scanned > MOST_RECORD_BYTES)
            return gguf_fail(err, GGUF_ERR_FORMAT,
                             "line %u: the record that starts here does not end within %d MiB; check its "
                             "brackets, and that each record has a line or a place in an array",
                             r->line, JINJA_MOST_TEXT_MIB);
        if (!data_stream_peek(r->stream, GGUF_MIN(2 * scanned, MOST_RECORD_BYTES + 1), record, err))
            return false;
    }
    if (end) record->size = (size_t)(end - record->data);
    data_stream_take(r->stream, record->size);
    for (size_t at = 0; at < record->size; at++) r->lines_inside += record->data[at] == '\n';
    r->number++;
    return true;
}
