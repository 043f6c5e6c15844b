#include "run/text/jinja/scan.h"

#include <errno.h>

#define DIGITS "0123456789"

jinja_text jinja_advance(jinja_scanner *s, size_t count) {
    jinja_text passed = jinja_cut(s->text, s->at, s->at + count);
    for (size_t i = 0; i < count; i++) s->j->line += passed.data[i] == '\n';
    s->at += count;
    return passed;
}

bool jinja_take(jinja_scanner *s, const char *word) {
    if (!jinja_holds_at(s->text, s->at, jinja_text_of(word))) return false;
    jinja_advance(s, strlen(word));
    return true;
}

void jinja_skip_spaces(jinja_scanner *s) {
    for (size_t end = s->at; end < s->text.size && jinja_is_space(jinja_next_character(s->text, &end));)
        jinja_advance(s, end - s->at);
}

/* Where the digits from `ahead` on end. An underscore may stand between two. */
static size_t past_digits(const jinja_scanner *s, size_t ahead) {
    while (jinja_peek_in(s, ahead, DIGITS))
        ahead += jinja_peek(s, ahead + 1) == '_' && jinja_peek_in(s, ahead + 2, DIGITS) ? 2 : 1;
    return ahead;
}

static size_t past_fraction_and_exponent(const jinja_scanner *s, size_t end) {
    if (jinja_peek(s, end) == '.' && jinja_peek_in(s, end + 1, DIGITS)) end = past_digits(s, end + 1);
    size_t exponent = end + 1 + jinja_peek_in(s, end + 1, "+-");
    return jinja_peek_in(s, end, "eE") && jinja_peek_in(s, exponent, DIGITS) ? past_digits(s, exponent) : end;
}

jinja_value jinja_scan_number(jinja_scanner *s, bool whole_only) {
    size_t sign = jinja_peek_in(s, 0, "+-"), whole = past_digits(s, sign);
    if (whole == sign) return JINJA_NOTHING;
    jinja_text spelled = jinja_advance(s, whole_only ? whole : past_fraction_and_exponent(s, whole));
    char *digits = jinja_alloc(s->j, spelled.size + 1, 1);
    if (!digits) return JINJA_NOTHING;
    for (size_t i = 0, length = 0; i < spelled.size; i++)
        if (spelled.data[i] != '_') digits[length++] = spelled.data[i];
    if (spelled.size > whole) return jinja_float(strtod(digits, NULL));
    errno = 0;
    int64_t integer = strtoll(digits, NULL, 10);
    if (errno && s->rounds_integers) return jinja_float(strtod(digits, NULL));
    if (errno) jinja_refuse(s->j, "integer of more than 64 bits", jinja_bytes(spelled));
    return jinja_int(integer);
}

static uint32_t scan_hex(jinja_scanner *s, size_t count) {
    uint32_t code = 0;
    for (; count && jinja_peek_in(s, 0, DIGITS "abcdefABCDEF"); count--) {
        int digit = s->text.data[s->at++] | 0x20;
        code = code << 4 | (uint32_t)(digit <= '9' ? digit - '0' : digit - 'a' + 10);
    }
    if (count) jinja_fault(s->j, "an escape lacks its hexadecimal digits");
    return code;
}

static uint32_t scan_code_point(jinja_scanner *s, size_t digits) {
    uint32_t code = scan_hex(s, digits);
    if (code >> 10 == 0x36 && jinja_take(s, "\\u")) {
        uint32_t low = scan_hex(s, 4);
        if (low >> 10 == 0x37) code = 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
    }
    if (code >> 11 == 0x1B || code > 0x10FFFF)
        jinja_fault(s->j, "an escape names no character: U+%04X", code);
    return code;
}

static uint32_t scan_octal(jinja_scanner *s) {
    uint32_t code = 0;
    for (int i = 0; i < 3 && jinja_peek_in(s, 0, "01234567"); i++)
        code = code << 3 | (uint32_t)(s->text.data[s->at++] - '0');
    return code;
}

/* The character that follows a backslash. */
static uint32_t scan_escape(jinja_scanner *s, bool is_json) {
    static const char letters[] = "\"\\bfnrt/'av", meanings[] = "\"\\\b\f\n\r\t/'\a\v";
    if (jinja_peek_in(s, 0, is_json ? "\"\\bfnrt/" : "\"\\bfnrt'av"))
        return (uint32_t)meanings[strchr(letters, s->text.data[s->at++]) - letters];
    if (jinja_take(s, "u")) return scan_code_point(s, 4);
    if (is_json) jinja_fault(s->j, "JSON has no such escape; write a backslash as \\\\");
    if (jinja_take(s, "x")) return scan_code_point(s, 2);
    if (jinja_take(s, "U")) return scan_code_point(s, 8);
    if (jinja_take(s, "N")) jinja_refuse(s->j, "escape", gguf_str_of("\\N"));
    return jinja_peek_in(s, 0, "01234567") ? scan_octal(s) : '\\';
}

static void put_escape(jinja_scanner *s, jinja_text *out, bool is_json) {
    const char *mask = jinja_foreign_mask(jinja_advance(s, 1));
    size_t start = out->size;
    if (is_json || !jinja_take(s, "\n")) jinja_put_character(s->j, out, scan_escape(s, is_json));
    if (mask && *mask) jinja_mark_foreign(*out, start);
}

jinja_value jinja_scan_string(jinja_scanner *s, bool is_json) {
    const char quote[] = { *jinja_advance(s, 1).data, 0 };
    unsigned first_line = s->j->line;
    jinja_text out = jinja_text_of("");
    while (!s->j->failed && s->at < s->text.size) {
        size_t plain = 0, left = s->text.size - s->at;
        while (plain < left && jinja_peek(s, plain) != *quote && jinja_peek(s, plain) != '\\') plain++;
        jinja_append(s->j, &out, jinja_advance(s, plain));
        if (jinja_take(s, quote)) return jinja_string(out);
        if (plain < left) put_escape(s, &out, is_json);
    }
    s->j->line = first_line;
    return jinja_fail(s->j, "a string is not closed");
}
