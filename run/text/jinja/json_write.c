#include <math.h>
#include <stdio.h>

#include "run/text/jinja/json.h"
#include "run/text/jinja/print.h"
#include "run/text/jinja/sort.h"

typedef struct {
    jinja *j;
    const jinja_json_style *style;
    jinja_text out;
    int level;
} writer;

static void put_value(writer *w, jinja_value value);

static void escape_controls(uint32_t code, char escape[16]) {
    static const char letters[] = {
        ['\b'] = 'b', ['\t'] = 't', ['\n'] = 'n', ['\f'] = 'f', ['\r'] = 'r', ['"'] = '"', ['\\'] = '\\',
    };
    if (code < sizeof letters && letters[code])
        snprintf(escape, 16, "\\%c", letters[code]);
    else if (code < ' ')
        snprintf(escape, 16, "\\u%04x", code);
}

static void escape_all_but_ascii(uint32_t code, char escape[16]) {
    if (code >= 0x10000)
        snprintf(escape, 16, "\\u%04x\\u%04x", 0xD800 | ((code - 0x10000) >> 10 & 0x3FF),
                 0xDC00 | (code & 0x3FF));
    else if (code > '~')
        snprintf(escape, 16, "\\u%04x", code);
    else
        escape_controls(code, escape);
}

static void put_string(writer *w, jinja_text text) {
    jinja_put(w->j, &w->out, "\"");
    jinja_put_escaped(w->j, &w->out, text, w->style->ascii_only ? escape_all_but_ascii : escape_controls);
    jinja_put(w->j, &w->out, "\"");
}

static jinja_text spell_scalar(jinja *j, jinja_value value) {
    if (value.kind == JINJA_NONE) return jinja_text_of("null");
    if (value.kind == JINJA_BOOL) return jinja_text_of(value.integer ? "true" : "false");
    if (value.kind == JINJA_FLOAT && !isfinite(value.real))
        return jinja_text_of(isnan(value.real) ? "NaN" : value.real < 0 ? "-Infinity" : "Infinity");
    if (!jinja_is_number(value)) jinja_mismatch(j, value, "something that JSON can hold");
    return jinja_str(j, value);
}

static void break_line(writer *w) {
    if (!w->style->breaks_lines) return;
    jinja_put(w->j, &w->out, "\n");
    jinja_put_repeated(w->j, &w->out, w->style->indent, w->level);
}

static void put_member(writer *w, const jinja_value pair[2]) {
    put_string(w, pair[0].kind == JINJA_STRING ? pair[0].text : spell_scalar(w->j, pair[0]));
    jinja_append(w->j, &w->out, w->style->after_key);
    put_value(w, pair[1]);
}

static void put_collection(writer *w, jinja_list items, bool is_object) {
    if (is_object) items = jinja_pairs(w->j, items);
    if (is_object && w->style->sorts_keys) items = jinja_sort(w->j, items, items, false);
    jinja_put(w->j, &w->out, is_object ? "{" : "[");
    w->level++;
    for (size_t i = 0; i < items.count && !w->j->failed; i++) {
        if (i) jinja_append(w->j, &w->out, w->style->after_item);
        break_line(w);
        if (is_object)
            put_member(w, items.items[i].list.items);
        else
            put_value(w, items.items[i]);
    }
    w->level--;
    if (items.count) break_line(w);
    jinja_put(w->j, &w->out, is_object ? "}" : "]");
}

static void put_value(writer *w, jinja_value value) {
    if (!jinja_enter(w->j)) return;
    if (value.kind == JINJA_STRING)
        put_string(w, value.text);
    else if (jinja_is_array(value) || value.kind == JINJA_DICT)
        put_collection(w, value.list, value.kind == JINJA_DICT);
    else
        jinja_append(w->j, &w->out, spell_scalar(w->j, value));
    jinja_leave(w->j);
}

jinja_json_style jinja_json_plain(void) {
    return (jinja_json_style){ .indent = jinja_text_of(""),
                               .after_item = jinja_text_of(", "),
                               .after_key = jinja_text_of(": ") };
}

jinja_text jinja_json_write(jinja *j, jinja_value value, const jinja_json_style *style) {
    writer w = { j, style, jinja_text_of("") };
    put_value(&w, value);
    return w.out;
}
