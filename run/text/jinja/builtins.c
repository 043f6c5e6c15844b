#include "run/text/jinja/builtins.h"

const jinja_builtin *jinja_find_in(const jinja_builtin *table, jinja_text name) {
    for (; table->names; table++)
        if (jinja_word_index(table->names, jinja_bytes(name)) >= 0) return table;
    return NULL;
}

const jinja_builtin *jinja_find_filter(jinja_text name) {
    const jinja_builtin *filter = jinja_find_in(jinja_scalar_filters, name);
    return filter ? filter : jinja_find_in(jinja_list_filters, name);
}

const jinja_builtin *jinja_find_test(jinja_text name) { return jinja_find_in(jinja_tests, name); }

/* `left_out` has those of its kind that jinja2 has and we lack. */
static void fail_on(jinja *j, const char *kind, jinja_text name, const char *left_out) {
    if (jinja_word_index(left_out, jinja_bytes(name)) >= 0) jinja_refuse(j, kind, jinja_bytes(name));
    jinja_fault(j, "there is no %s \"%.*s\"", kind, JINJA_SHOW(name));
}

const jinja_builtin *jinja_need_filter(jinja *j, jinja_text name) {
    const jinja_builtin *filter = jinja_find_filter(name);
    if (!filter)
        fail_on(j, "filter", name,
                "attr batch center filesizeformat forceescape groupby pprint random slice striptags truncate "
                "urlencode urlize wordcount wordwrap xmlattr");
    return filter;
}

const jinja_builtin *jinja_need_test(jinja *j, jinja_text name) {
    const jinja_builtin *test = jinja_find_test(name);
    if (!test) fail_on(j, "test", name, "escaped filter test");
    return test;
}

void jinja_fail_on_method(jinja *j, jinja_text name) {
    /* transformers forbids the methods that change a list or a dictionary, but other engines have them. */
    fail_on(j, "method", name,
            "append clear extend insert pop popitem remove reverse setdefault sort update "
            "casefold center changed encode expandtabs format_map fromkeys isalnum isalpha isascii isdecimal "
            "isidentifier isnumeric isprintable istitle ljust partition rindex rjust rpartition swapcase "
            "translate zfill");
}

static size_t count_words(const char *list) {
    size_t count = *list != 0;
    for (; *list; list++) count += *list == ' ';
    return count;
}

static void bind(jinja *j, const jinja_builtin *builtin, jinja_request *r) {
    jinja_list positional = r->arguments.positional, named = r->arguments.named;
    int name_length = (int)strcspn(builtin->names, " ");
    if (positional.count > count_words(builtin->parameters))
        jinja_fault(j, "\"%.*s\" is given too many arguments", name_length, builtin->names);
    for (size_t i = 0; i < positional.count && !j->failed; i++) r->given[i] = positional.items[i];
    for (size_t i = 0; i < named.count && !j->failed; i += 2) {
        int index = jinja_word_index(builtin->parameters, jinja_bytes(named.items[i].text));
        if (index >= (int)positional.count)
            r->given[index] = named.items[i + 1];
        else
            jinja_fault(j, "\"%.*s\" cannot take the argument \"%.*s\"", name_length, builtin->names,
                        JINJA_SHOW(named.items[i].text));
    }
}

jinja_value jinja_call(jinja *j, const jinja_builtin *builtin, jinja_value subject,
                       jinja_arguments arguments) {
    enum { STEPS_OF_A_CALL = 8 };
    if (!builtin || !jinja_step(j, STEPS_OF_A_CALL) || !jinja_enter(j)) return JINJA_NOTHING;
    jinja_request request = { subject, .arguments = arguments, .variant = builtin->variant };
    if (*builtin->parameters != '*') bind(j, builtin, &request);
    jinja_value result = j->failed ? JINJA_NOTHING : builtin->run(j, &request);
    jinja_leave(j);
    return j->failed ? JINJA_NOTHING : result;
}
