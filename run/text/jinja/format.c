/* Python's two ways of formatting a string. */
#include <ctype.h>
#include <math.h>
#include <stdio.h>

#include "run/text/jinja/print.h"

typedef struct {
    bool pads_with_zeros;
    int width, precision; /* -1 is no precision. */
    char conversion;
} percent_field;

static bool is_at(jinja_text text, size_t at, char c) { return at < text.size && text.data[at] == c; }

/* Up to two digits. */
static int read_small_number(jinja_text text, size_t *at) {
    int number = 0;
    while (*at < text.size && isdigit((uint8_t)text.data[*at]) && number < 10)
        number = 10 * number + text.data[(*at)++] - '0';
    return number;
}

static percent_field read_field(jinja_text format, size_t *at) {
    percent_field field = { is_at(format, *at, '0'), .precision = -1 };
    field.width = read_small_number(format, at);
    if (is_at(format, *at, '.')) {
        ++*at;
        field.precision = read_small_number(format, at);
    }
    if (*at < format.size) field.conversion = format.data[(*at)++];
    return field;
}

static bool is_supported(percent_field field) {
    return field.conversion == 'f' ||
           (field.precision < 0 && field.conversion && strchr("srdi", field.conversion));
}

static void put_field(jinja *j, jinja_text *out, percent_field field, jinja_value value) {
    char digits[512];
    jinja_text text = jinja_text_of("");
    if (field.conversion == 's') {
        text = jinja_str(j, value);
    } else if (field.conversion == 'r') {
        jinja_put_repr(j, &text, value);
    } else if (jinja_is_number(value)) {
        int decimals = field.conversion != 'f' ? 0 : field.precision < 0 ? 6 : field.precision;
        long double number = jinja_is_whole(value) ? (long double)value.integer : value.real;
        snprintf(digits, sizeof digits, "%0*.*Lf", field.pads_with_zeros ? field.width : 0, decimals,
                 field.conversion == 'f' ? number : truncl(number) + 0);
        text = jinja_text_of(digits);
    } else {
        jinja_mismatch(j, value, "a number");
    }
    jinja_put_repeated(j, out, jinja_text_of(" "), field.width - (int64_t)jinja_character_count(j, text));
    jinja_append(j, out, text);
}

jinja_value jinja_format_percent(jinja *j, jinja_text format, jinja_value arguments) {
    jinja_list values = arguments.kind == JINJA_TUPLE ? arguments.list : (jinja_list){ &arguments, 1 };
    jinja_text out = jinja_text_of("");
    size_t at = 0, used = 0;
    for (size_t start; (start = jinja_find(j, format, jinja_text_of("%"), at)) != JINJA_NOWHERE;) {
        jinja_append(j, &out, jinja_cut(format, at, start));
        at = start + 1;
        percent_field field = read_field(format, &at);
        if (field.conversion == '%')
            jinja_put(j, &out, "%");
        else if (!is_supported(field))
            jinja_refuse(j, "format", jinja_bytes(jinja_cut(format, start, at)));
        else if (used++ < values.count)
            put_field(j, &out, field, values.items[used - 1]);
    }
    jinja_append(j, &out, jinja_cut(format, at, format.size));
    if (used != values.count) jinja_fault(j, "a format has %zu fields for %zu values", used, values.count);
    return jinja_string(out);
}

static jinja_value value_of_field(jinja *j, jinja_text field, jinja_list positional, jinja_list named,
                                  size_t *next) {
    size_t digits = 0, index = field.size ? (size_t)read_small_number(field, &digits) : (*next)++;
    if (digits == field.size && index < positional.count) return positional.items[index];
    const jinja_value *value = jinja_lookup(j, named, jinja_string(field));
    if (value) return *value;
    for (size_t i = 0; i < field.size; i++)
        if (ispunct((uint8_t)field.data[i]) && field.data[i] != '_')
            jinja_refuse(j, "format", jinja_bytes(field));
    return jinja_fail(j, "no value is given for the field {%.*s}", JINJA_SHOW(field));
}

jinja_value jinja_format_braces(jinja *j, jinja_text format, jinja_list positional, jinja_list named) {
    jinja_text out = jinja_text_of("");
    for (size_t at = 0, next = 0; at < format.size && !j->failed; at++) {
        char c = format.data[at];
        bool is_brace = c == '{' || c == '}';
        if (!is_brace || is_at(format, at + 1, c)) {
            jinja_append(j, &out, jinja_cut(format, at, at + 1));
            at += is_brace;
            continue;
        }
        size_t end = c == '{' ? jinja_find(j, format, jinja_text_of("}"), at) : JINJA_NOWHERE;
        if (end == JINJA_NOWHERE) return jinja_fail(j, "a format has a single %c", c);
        jinja_value value = value_of_field(j, jinja_cut(format, at + 1, end), positional, named, &next);
        jinja_append(j, &out, jinja_str(j, value));
        at = end;
    }
    return jinja_string(out);
}
