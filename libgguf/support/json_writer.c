#include "libgguf/support/json_writer.h"

#include <inttypes.h>
#include <math.h>

#include "libgguf/support/decimal.h"
#include "libgguf/support/show.h"

static void write_bytes(const json_writer *json, const char *bytes, size_t size) {
    if (json->buffer)
        gguf_buffer_append(json->buffer, bytes, size);
    else
        fwrite(bytes, 1, size, json->stream);
}

static void write_text(const json_writer *json, const char *text) { write_bytes(json, text, strlen(text)); }

static void write_escape(const json_writer *json, uint32_t code) {
    char escape[16];
    if (code == '"' || code == '\\' || code == '\n')
        snprintf(escape, sizeof escape, "\\%c", code == '\n' ? 'n' : (int)code);
    else
        snprintf(escape, sizeof escape, "\\u%04" PRIx32, code);
    write_text(json, escape);
}

static void write_quoted(const json_writer *json, gguf_str text) {
    size_t plain = 0; /* Where the run of bytes that need no escape began. */
    write_text(json, "\"");
    for (size_t at = 0, length; at < text.size; at += length) {
        uint32_t code = GGUF_REPLACEMENT_CHARACTER;
        length = gguf_utf8_decode(text.data + at, text.size - at, &code);
        if (length && !show_is_control(code) && code != '"' && code != '\\') continue;
        write_bytes(json, text.data + plain, at - plain);
        write_escape(json, code);
        if (!length) length = 1;
        plain = at + length;
    }
    if (plain < text.size) write_bytes(json, text.data + plain, text.size - plain);
    write_text(json, "\"");
}

void json_put_name(json_writer *json, gguf_str name) {
    if (json->needs_comma) write_text(json, ", ");
    write_quoted(json, name);
    write_text(json, ": ");
    json->needs_comma = false;
}

static void start_value(json_writer *json, const char *name) {
    if (name) json_put_name(json, gguf_str_of(name));
    if (json->needs_comma) write_text(json, ", ");
    json->needs_comma = true;
}

static void put_literal(json_writer *json, const char *name, const char *literal) {
    start_value(json, name);
    write_text(json, literal);
}

static void begin(json_writer *json, const char *name, const char *bracket) {
    put_literal(json, name, bracket);
    json->depth++;
    json->needs_comma = false;
}

static void end(json_writer *json, const char *bracket) {
    write_text(json, bracket);
    json->needs_comma = --json->depth > 0;
    if (!json->depth) write_text(json, "\n");
}

void json_begin_object(json_writer *json, const char *name) { begin(json, name, "{"); }
void json_end_object(json_writer *json) { end(json, "}"); }
void json_begin_array(json_writer *json, const char *name) { begin(json, name, "["); }
void json_end_array(json_writer *json) { end(json, "]"); }

void json_put_null(json_writer *json, const char *name) { put_literal(json, name, "null"); }

void json_put_bool(json_writer *json, const char *name, bool value) {
    put_literal(json, name, value ? "true" : "false");
}

void json_put_int(json_writer *json, const char *name, int64_t value) {
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRId64, value);
    put_literal(json, name, digits);
}

void json_put_uint(json_writer *json, const char *name, uint64_t value) {
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRIu64, value);
    put_literal(json, name, digits);
}

void json_put_real(json_writer *json, const char *name, double value) {
    put_literal(json, name, isfinite(value) ? gguf_spell_double(value).text : "null");
}

void json_put_float(json_writer *json, const char *name, float value) {
    put_literal(json, name, isfinite(value) ? gguf_spell_float(value).text : "null");
}

void json_put_str(json_writer *json, const char *name, gguf_str value) {
    start_value(json, name);
    write_quoted(json, value);
}

void json_put_text(json_writer *json, const char *name, const char *value) {
    json_put_str(json, name, gguf_str_of(value));
}
