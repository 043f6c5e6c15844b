/* The methods of dictionaries, lists and loops. */
#include "run/text/jinja/builtins.h"
#include "run/text/jinja/operators.h"

static jinja_value get(jinja *j, const jinja_request *r) {
    const jinja_value *value = jinja_lookup(j, r->subject.list, r->given[0]);
    return value ? *value : r->arguments.positional.count > 1 ? r->given[1] : jinja_none();
}

static jinja_value pairs(jinja *j, const jinja_request *r) {
    return jinja_collection(JINJA_LIST, jinja_pairs(j, r->subject.list));
}

enum { KEYS, VALUES };

static jinja_value column(jinja *j, const jinja_request *r) {
    return jinja_slice(j, jinja_collection(JINJA_LIST, r->subject.list), jinja_int(r->variant), jinja_none(),
                       jinja_int(2));
}

static jinja_value copy(jinja *j, const jinja_request *r) {
    (void)j;
    return r->subject;
}

enum { INDEX, COUNT };

static jinja_value search(jinja *j, const jinja_request *r) {
    int64_t found = 0;
    for (size_t i = 0; i < r->subject.list.count && jinja_step(j, 1); i++) {
        found += jinja_equal(j, r->subject.list.items[i], r->given[0]);
        if (found && r->variant == INDEX) return jinja_int((int64_t)i);
    }
    return r->variant == COUNT ? jinja_int(found) : jinja_fail(j, "index() does not find its item");
}

static jinja_value cycle(jinja *j, const jinja_request *r) {
    jinja_list choices = r->arguments.positional;
    size_t index = (size_t)jinja_as_int(j, jinja_attribute(j, r->subject, jinja_text_of("index0")));
    return choices.count ? choices.items[index % choices.count] : jinja_fail(j, "cycle() is given no items");
}

static const jinja_builtin dict_methods[] = {
    { "get", "key default", get },    { "items", "", pairs }, { "keys", "", column, KEYS },
    { "values", "", column, VALUES }, { "copy", "", copy },   { 0 },
};
static const jinja_builtin list_methods[] = {
    { "index", "value", search, INDEX },
    { "count", "value", search, COUNT },
    { "copy", "", copy },
    { 0 },
};
static const jinja_builtin loop_methods[] = { { "cycle", "*", cycle }, { 0 } };

const jinja_builtin *jinja_find_method(jinja_kind kind, jinja_text name) {
    switch (kind) {
    case JINJA_STRING: return jinja_find_in(jinja_string_methods, name);
    case JINJA_DICT: return jinja_find_in(dict_methods, name);
    case JINJA_LIST:
    case JINJA_TUPLE: return jinja_find_in(list_methods, name);
    case JINJA_LOOP: return jinja_find_in(loop_methods, name);
    default: return NULL;
    }
}
