#include "libgguf/support/json_scanner.h"

static bool is_space(char c) { return (unsigned char)c <= ' '; }
static int nesting_of(char c) { return (c == '[' || c == '{') - (c == ']' || c == '}'); }
static bool is_punctuation(char c) { return c == ',' || c == ':' || nesting_of(c); }

/* `at` follows the opening quote. */
static const char *string_end(const char *at, const char *end) {
    while (at < end) {
        char c = *at++;
        if (c == '"') break;
        if (c == '\\' && at < end) at++;
    }
    return at;
}

static const char *word_end(const char *at, const char *end) {
    while (at < end && !is_space(*at) && !is_punctuation(*at) && *at != '"') at++;
    return at;
}

gguf_str json_scan_token(json_scanner *s) {
    const char *start = s->at;
    while (start < s->end && is_space(*start)) start++;
    if (start < s->end && is_punctuation(*start)) {
        s->depth += nesting_of(*start);
        s->at = start + 1;
    } else {
        s->at = start < s->end && *start == '"' ? string_end(start + 1, s->end) : word_end(start, s->end);
    }
    return (gguf_str){ start, (size_t)(s->at - start) };
}

gguf_str json_scan_value(json_scanner *s) {
    ptrdiff_t depth = s->depth;
    const char *start = json_scan_token(s).data;
    while (s->depth > depth && s->at < s->end) json_scan_token(s);
    return (gguf_str){ start, (size_t)(s->at - start) };
}

bool json_scan_member(json_scanner *s, json_raw_member *member) {
    const char *start;
    gguf_str name;
    do {
        start = s->at;
        name = json_scan_token(s);
    } while (json_starts_with(name, ','));
    if (!json_starts_with(name, '"') || !json_starts_with(json_scan_token(s), ':')) return false;
    *member = (json_raw_member){ .start = start,
                                 .name = { name.data + 1, name.size - 2 },
                                 .value = json_scan_value(s) };
    return true;
}
