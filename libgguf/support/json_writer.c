#include "libgguf/support/json_writer.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "libgguf/support/show.h"

static void write_quoted(FILE *stream, gguf_str text) {
    size_t plain = 0; /* Where the run of bytes that need no escape began. */
    fputc('"', stream);
    for (size_t at = 0, length; at < text.size; at += length) {
        uint32_t code = GGUF_REPLACEMENT_CHARACTER;
        length = gguf_utf8_decode(text.data + at, text.size - at, &code);
        if (length && !show_is_control(code) && code != '"' && code != '\\') continue;
        fwrite(text.data + plain, 1, at - plain, stream);
        if (code == '"' || code == '\\' || code == '\n')
            fprintf(stream, "\\%c", code == '\n' ? 'n' : (int)code);
        else
            fprintf(stream, "\\u%04" PRIx32, code);
        if (!length) length = 1;
        plain = at + length;
    }
    if (plain < text.size) fwrite(text.data + plain, 1, text.size - plain, stream);
    fputc('"', stream);
}

void json_put_name(json_writer *json, gguf_str name) {
    if (json->needs_comma) fputs(", ", json->stream);
    write_quoted(json->stream, name);
    fputs(": ", json->stream);
    json->needs_comma = false;
}

static FILE *start_value(json_writer *json, const char *name) {
    if (name) json_put_name(json, gguf_str_of(name));
    if (json->needs_comma) fputs(", ", json->stream);
    json->needs_comma = true;
    return json->stream;
}

static void begin(json_writer *json, const char *name, char bracket) {
    fputc(bracket, start_value(json, name));
    json->depth++;
    json->needs_comma = false;
}

static void end(json_writer *json, char bracket) {
    fputc(bracket, json->stream);
    json->needs_comma = --json->depth > 0;
    if (!json->depth) fputc('\n', json->stream);
}

void json_begin_object(json_writer *json, const char *name) { begin(json, name, '{'); }
void json_end_object(json_writer *json) { end(json, '}'); }
void json_begin_array(json_writer *json, const char *name) { begin(json, name, '['); }
void json_end_array(json_writer *json) { end(json, ']'); }

void json_put_null(json_writer *json, const char *name) { fputs("null", start_value(json, name)); }

void json_put_bool(json_writer *json, const char *name, bool value) {
    fputs(value ? "true" : "false", start_value(json, name));
}

void json_put_int(json_writer *json, const char *name, int64_t value) {
    fprintf(start_value(json, name), "%" PRId64, value);
}

void json_put_uint(json_writer *json, const char *name, uint64_t value) {
    fprintf(start_value(json, name), "%" PRIu64, value);
}

void json_put_real(json_writer *json, const char *name, double value) {
    char text[32] = "null";
    for (int digits = 15; isfinite(value) && digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (strtod(text, NULL) == value) break;
    }
    fprintf(start_value(json, name), "%s%s", text, strpbrk(text, ".en") ? "" : ".0");
}

void json_put_str(json_writer *json, const char *name, gguf_str value) {
    write_quoted(start_value(json, name), value);
}

void json_put_text(json_writer *json, const char *name, const char *value) {
    json_put_str(json, name, gguf_str_of(value));
}
