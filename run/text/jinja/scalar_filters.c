/* Filters of strings, of numbers and of any value. */
#include <math.h>
#include <stdio.h>

#include "run/text/jinja/builtins.h"
#include "run/text/jinja/json.h"
#include "run/text/jinja/operators.h"
#include "run/text/jinja/print.h"
#include "run/text/jinja/scan.h"

enum { STRIP, LOWER, UPPER, CAPITALIZE, REPLACE, SPLIT_LINES };

static jinja_value call_method(jinja *j, int which, jinja_text text, jinja_arguments arguments) {
    static const char *const names[] = { "strip", "lower", "upper", "capitalize", "replace", "splitlines" };
    const jinja_builtin *method = jinja_find_in(jinja_string_methods, jinja_text_of(names[which]));
    return jinja_call(j, method, jinja_string(text), arguments);
}

/* A filter that is a string's method, on any value. */
static jinja_value as_method(jinja *j, const jinja_request *r) {
    return call_method(j, r->variant, jinja_str(j, r->subject), r->arguments);
}

static jinja_value title(jinja *j, const jinja_request *r) {
    return jinja_string(jinja_recase(j, jinja_str(j, r->subject), JINJA_TITLE_FILTER));
}

static jinja_value to_string(jinja *j, const jinja_request *r) {
    return (jinja_value){ JINJA_STRING, r->variant || r->subject.is_markup,
                          .text = jinja_str(j, r->subject) };
}

static jinja_value escape(jinja *j, const jinja_request *r) { return jinja_escape_html(j, r->subject); }

static jinja_value or_default(jinja *j, const jinja_request *r) {
    (void)j;
    bool is_missing =
        jinja_truth(r->given[1]) ? !jinja_truth(r->subject) : r->subject.kind == JINJA_UNDEFINED;
    if (!is_missing) return r->subject;
    return r->arguments.positional.count || r->given[0].kind != JINJA_UNDEFINED ? r->given[0]
                                                                                : jinja_string_of("");
}

static jinja_value format(jinja *j, const jinja_request *r) {
    return jinja_format_percent(j, jinja_str(j, r->subject),
                                jinja_collection(JINJA_TUPLE, r->arguments.positional));
}

/* A string, or a number of spaces. */
static jinja_text indentation(jinja *j, jinja_value width) {
    if (width.kind == JINJA_STRING) return width.text;
    jinja_text spaces = jinja_text_of("");
    jinja_put_repeated(j, &spaces, jinja_text_of(" "), jinja_int_or(j, width, 4));
    return spaces;
}

static jinja_value indent(jinja *j, const jinja_request *r) {
    jinja_text margin = indentation(j, r->given[0]), text = jinja_as_text(j, r->subject),
               out = jinja_text_of("");
    jinja_put(j, &text, "\n");
    jinja_list lines = jinja_items(j, call_method(j, SPLIT_LINES, text, (jinja_arguments){ 0 }));
    for (size_t i = 0; i < lines.count; i++) {
        if (i) jinja_put(j, &out, "\n");
        if (i ? lines.items[i].text.size || jinja_truth(r->given[2]) : jinja_truth(r->given[1]))
            jinja_append(j, &out, margin);
        jinja_append(j, &out, lines.items[i].text);
    }
    return jinja_string(out);
}

/* transformers' own, which unlike jinja2's keeps the order of keys and does not escape HTML. */
static jinja_value to_json(jinja *j, const jinja_request *r) {
    jinja_json_style style = jinja_json_plain();
    style.ascii_only = jinja_truth(r->given[0]);
    style.sorts_keys = jinja_truth(r->given[3]);
    style.breaks_lines = jinja_is_given(r->given[1]);
    if (style.breaks_lines) {
        style.indent = indentation(j, r->given[1]);
        style.after_item = jinja_text_of(",");
    }
    if (jinja_is_given(r->given[2])) {
        style.after_item = jinja_as_text(j, jinja_item(j, r->given[2], jinja_int(0)));
        style.after_key = jinja_as_text(j, jinja_item(j, r->given[2], jinja_int(1)));
    }
    return jinja_string(jinja_json_write(j, r->subject, &style));
}

/* Python's float() also takes "1.", ".5", "inf" and "nan", which are no literals of Jinja or JSON. */
static jinja_value odd_float_in(jinja *j, jinja_text text) {
    char *spelled = jinja_alloc(j, text.size + 1, 1), *end;
    if (!spelled) return JINJA_NOTHING;
    memcpy(spelled, text.data, text.size);
    if (strpbrk(spelled, "xX(")) return JINJA_NOTHING; /* Only C has 0x1p3 and nan(1). */
    double number = strtod(spelled, &end);
    return end == spelled + text.size ? jinja_float(number) : JINJA_NOTHING;
}

/* The number that a value is or spells, or undefined. */
static jinja_value number_in(jinja *j, jinja_value value) {
    if (value.kind == JINJA_UNDEFINED) return jinja_mismatch(j, value, "a number");
    if (value.kind != JINJA_STRING) return jinja_is_number(value) ? value : JINJA_NOTHING;
    jinja_scanner s = { j, jinja_strip(j, value.text, NULL, JINJA_LEFT | JINJA_RIGHT) };
    jinja_value number = jinja_scan_number(&s, false);
    return s.at == s.text.size ? number : odd_float_in(j, s.text);
}

static jinja_value to_int(jinja *j, const jinja_request *r) {
    jinja_value number = number_in(j, r->subject);
    if (jinja_int_or(j, r->given[1], 10) != 10) jinja_refuse(j, "argument", gguf_str_of("base"));
    if (jinja_is_whole(number)) return jinja_int(number.integer);
    if (number.kind == JINJA_FLOAT && fabs(number.real) < 0x1p63) return jinja_int((int64_t)number.real);
    if (number.kind == JINJA_FLOAT && isfinite(number.real))
        jinja_refuse(j, "integer of more than 64 bits", jinja_bytes(jinja_str(j, number)));
    return r->given[0].kind == JINJA_UNDEFINED ? jinja_int(0) : r->given[0];
}

static jinja_value to_float(jinja *j, const jinja_request *r) {
    jinja_value number = number_in(j, r->subject);
    if (jinja_is_number(number)) return jinja_float(jinja_real(number));
    return r->given[0].kind == JINJA_UNDEFINED ? jinja_float(0) : r->given[0];
}

static jinja_value absolute(jinja *j, const jinja_request *r) {
    if (!jinja_is_number(r->subject)) return jinja_mismatch(j, r->subject, "a number");
    return jinja_apply(j, JINJA_MULTIPLY, r->subject, jinja_int(signbit(jinja_real(r->subject)) ? -1 : 1));
}

static jinja_value rounded(jinja *j, const jinja_request *r) {
    if (!jinja_is_number(r->subject)) return jinja_mismatch(j, r->subject, "a number");
    int64_t decimals = jinja_int_or(j, r->given[0], 0);
    jinja_text method = jinja_is_given(r->given[1]) ? jinja_as_text(j, r->given[1]) : jinja_text_of("common");
    double number = jinja_real(r->subject), scale = pow(10, (double)decimals);
    if (decimals < 0 || decimals > 20) jinja_refuse(j, "precision", jinja_bytes(jinja_str(j, r->given[0])));
    if (jinja_text_is(method, "ceil")) return jinja_float(ceil(number * scale) / scale);
    if (jinja_text_is(method, "floor")) return jinja_float(floor(number * scale) / scale);
    if (!jinja_text_is(method, "common")) jinja_fault(j, "round takes the method common, ceil or floor");
    if (j->failed || jinja_is_whole(r->subject)) return r->subject;
    char digits[400]; /* Python rounds the exact decimal value, as printf does. */
    snprintf(digits, sizeof digits, "%.*f", (int)decimals, number);
    return jinja_float(strtod(digits, NULL));
}

const jinja_builtin jinja_scalar_filters[] = {
    { "tojson", "ensure_ascii indent separators sort_keys", to_json },
    { "trim", "chars", as_method, STRIP },
    { "lower", "", as_method, LOWER },
    { "upper", "", as_method, UPPER },
    { "capitalize", "", as_method, CAPITALIZE },
    { "replace", "old new count", as_method, REPLACE },
    { "title", "", title },
    { "string", "", to_string, false },
    { "safe", "", to_string, true },
    { "escape e", "", escape },
    { "default d", "default_value boolean", or_default },
    { "format", "*", format },
    { "indent", "width first blank", indent },
    { "int", "default base", to_int },
    { "float", "default", to_float },
    { "abs", "", absolute },
    { "round", "precision method", rounded },
    { 0 },
};
