#include <math.h>

#include "run/text/jinja/json.h"
#include "run/text/jinja/scan.h"

static jinja_value read_value(jinja_scanner *s);

static bool take_next(jinja_scanner *s, const char *word) {
    jinja_skip_spaces(s);
    return jinja_take(s, word);
}

static jinja_value fail_for_lack_of(jinja_scanner *s, const char *wanted) {
    return jinja_fail(s->j, "this is not valid JSON: %s should come %s", wanted,
                      s->at < s->text.size ? "here" : "before the end");
}

static void read_member(jinja_scanner *s, jinja_list *dict) {
    jinja_skip_spaces(s);
    jinja_value key =
        jinja_peek(s, 0) == '"' ? jinja_scan_string(s, true) : fail_for_lack_of(s, "a name in quotes");
    if (!take_next(s, ":")) fail_for_lack_of(s, "a colon");
    jinja_set(s->j, dict, key, read_value(s));
}

static jinja_value read_collection(jinja_scanner *s, jinja_kind kind, const char *closer) {
    jinja_list items = { 0 };
    if (take_next(s, closer)) return jinja_collection(kind, items);
    if (!jinja_enter(s->j)) return JINJA_NOTHING;
    do {
        if (kind == JINJA_DICT)
            read_member(s, &items);
        else
            jinja_push(s->j, &items, read_value(s));
    } while (!s->j->failed && take_next(s, ","));
    jinja_leave(s->j);
    return take_next(s, closer) ? jinja_collection(kind, items)
                                : fail_for_lack_of(s, "a comma or a closing bracket");
}

static jinja_value read_value(jinja_scanner *s) {
    if (take_next(s, "{")) return read_collection(s, JINJA_DICT, "}");
    if (jinja_take(s, "[")) return read_collection(s, JINJA_LIST, "]");
    if (jinja_take(s, "null")) return jinja_none();
    if (jinja_take(s, "true")) return jinja_bool(true);
    if (jinja_take(s, "false")) return jinja_bool(false);
    if (jinja_peek(s, 0) == '"') return jinja_scan_string(s, true);
    if (jinja_take(s, "NaN")) return jinja_float(NAN);
    if (jinja_take(s, "Infinity")) return jinja_float(INFINITY);
    if (jinja_take(s, "-Infinity")) return jinja_float(-INFINITY);
    jinja_value number = jinja_scan_number(s, false);
    return jinja_is_number(number) ? number : fail_for_lack_of(s, "a value");
}

static jinja_value read_whole(jinja_scanner s, unsigned line) {
    s.j->line = line;
    jinja_value value = read_value(&s);
    jinja_skip_spaces(&s);
    if (s.at < s.text.size) fail_for_lack_of(&s, "the end");
    s.j->line = 0;
    return s.j->failed ? JINJA_NOTHING : value;
}

jinja_value jinja_json_read(jinja *j, jinja_text text) { return read_whole((jinja_scanner){ j, text }, 1); }

jinja_value jinja_json_read_record(jinja *j, jinja_text text, unsigned line) {
    return read_whole((jinja_scanner){ j, text, .rounds_integers = true }, line);
}
