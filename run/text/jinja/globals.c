/* The functions that every template has: jinja2's, and the two that transformers adds. */
#include <time.h>

#include "run/text/jinja/builtins.h"
#include "run/text/jinja/operators.h"
#include "run/text/jinja/print.h"

static jinja_value range(jinja *j, const jinja_request *r) {
    enum { MOST_ITEMS = 100000 }; /* As in jinja2's sandbox. */
    bool has_start = r->arguments.positional.count > 1;
    int64_t at = has_start ? jinja_as_int(j, r->given[0]) : 0, end = jinja_as_int(j, r->given[has_start]);
    int64_t step = jinja_int_or(j, r->given[2], 1);
    if (!step) return jinja_fail(j, "a range has a step of zero");
    jinja_list items = { 0 };
    while ((step > 0 ? at < end : at > end) && !j->failed) {
        if (items.count == MOST_ITEMS)
            return jinja_fail(j, "a range passes the limit of %d items", MOST_ITEMS);
        jinja_push(j, &items, jinja_int(at));
        if (__builtin_add_overflow(at, step, &at)) break;
    }
    return jinja_collection(JINJA_LIST, items);
}

static void set_pairs(jinja *j, jinja_list *dict, jinja_list pairs) {
    for (size_t i = 0; i < pairs.count && !j->failed; i++) {
        jinja_list pair = jinja_items(j, pairs.items[i]);
        if (pair.count == 2)
            jinja_set(j, dict, pair.items[0], pair.items[1]);
        else
            jinja_mismatch(j, pairs.items[i], "a key and a value");
    }
}

static jinja_value gather(jinja *j, const jinja_request *r) {
    jinja_list dict = { 0 };
    for (size_t i = 0; i < r->arguments.positional.count; i++) {
        jinja_value from = r->arguments.positional.items[i];
        set_pairs(j, &dict, from.kind == JINJA_DICT ? jinja_pairs(j, from.list) : jinja_items(j, from));
    }
    set_pairs(j, &dict, jinja_pairs(j, r->arguments.named));
    return r->variant == JINJA_DICT ? jinja_collection(JINJA_DICT, dict)
                                    : jinja_share(j, JINJA_NAMESPACE, dict);
}

static jinja_value raise_exception(jinja *j, const jinja_request *r) {
    jinja_text message = jinja_str(j, r->given[0]);
    jinja_error(j, GGUF_ERR_ARGUMENT, "the template objects: %.*s", JINJA_SHOW(message));
    return JINJA_NOTHING;
}

/* strftime() takes no arguments that could mismatch its format. */
#pragma GCC diagnostic ignored "-Wformat-nonliteral"

static jinja_value strftime_now(jinja *j, const jinja_request *r) {
    jinja_text given = jinja_as_text(j, r->given[0]), out = jinja_text_of("");
    char format[256] = "", date[1024];
    if (given.size >= sizeof format) jinja_refuse(j, "date format", jinja_bytes(given));
    memcpy(format, given.data, GGUF_MIN(given.size, sizeof format - 1));
    time_t now = time(NULL);
    struct tm local;
    if (!j->date) tzset();
    const struct tm *when = j->date ? j->date : localtime_r(&now, &local);
    if (!jinja_step(j, 256) || !when) return jinja_fail(j, "the date is unknown");
    jinja_append(j, &out, (jinja_text){ date, strftime(date, sizeof date, format, when) });
    return jinja_string(out);
}

static jinja_value left_out(jinja *j, const jinja_request *r) {
    static const char *const names[] = { "cycler", "joiner", "lipsum" };
    jinja_refuse(j, "function", gguf_str_of(names[r->variant]));
    return JINJA_NOTHING;
}

const jinja_builtin jinja_globals[] = {
    { "range", "start stop step", range },
    { "dict", "*", gather, JINJA_DICT },
    { "namespace", "*", gather, JINJA_NAMESPACE },
    { "raise_exception", "message", raise_exception },
    { "strftime_now", "format", strftime_now },
    { "cycler", "*", left_out, 0 },
    { "joiner", "*", left_out, 1 },
    { "lipsum", "*", left_out, 2 },
    { 0 },
};
