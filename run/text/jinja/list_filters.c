/* Filters of lists, and of whatever else a loop can go through. */
#include "run/text/jinja/builtins.h"
#include "run/text/jinja/operators.h"
#include "run/text/jinja/print.h"
#include "run/text/jinja/scan.h"
#include "run/text/jinja/sort.h"

/* Follows a path such as "function.name" or "calls.0". With none, it is the item itself. */
static jinja_value follow(jinja *j, jinja_value item, jinja_value path) {
    if (path.kind != JINJA_STRING) return jinja_is_given(path) ? jinja_item(j, item, path) : item;
    for (size_t start = 0, end = 0; end < path.text.size; start = end + 1) {
        end = jinja_find(j, path.text, jinja_text_of("."), start);
        if (end == JINJA_NOWHERE) end = path.text.size;
        jinja_scanner s = { j, jinja_cut(path.text, start, end) };
        jinja_value index = jinja_scan_number(&s, true);
        item = jinja_item(j, item, s.at && s.at == s.text.size ? index : jinja_string(s.text));
    }
    return item;
}

/* What items are ordered or told apart by: one for each, unless there was a failure. */
static jinja_list keys_of(jinja *j, jinja_list items, jinja_value case_sensitive, jinja_value path) {
    jinja_list keys = { 0 };
    for (size_t i = 0; i < items.count && !j->failed; i++) {
        jinja_value key = follow(j, items.items[i], path);
        if (key.kind == JINJA_STRING && !jinja_truth(case_sensitive))
            key.text = jinja_recase(j, key.text, JINJA_LOWER);
        jinja_push(j, &keys, key);
    }
    return keys;
}

static jinja_value length(jinja *j, const jinja_request *r) {
    jinja_value value = r->subject;
    if (value.kind == JINJA_STRING) return jinja_int((int64_t)jinja_character_count(j, value.text));
    if (value.kind == JINJA_DICT) return jinja_int((int64_t)value.list.count / 2);
    if (value.kind == JINJA_GENERATOR) return jinja_mismatch(j, value, "a list");
    return jinja_int((int64_t)jinja_items(j, value).count);
}

static jinja_value to_list(jinja *j, const jinja_request *r) {
    return jinja_collection(JINJA_LIST, jinja_items(j, r->subject));
}

enum { FIRST, LAST };

static jinja_value either_end(jinja *j, const jinja_request *r) {
    jinja_list items = jinja_items(j, r->subject);
    if (!items.count) return JINJA_NOTHING;
    if (r->subject.kind == JINJA_GENERATOR)
        *r->subject.shared = (jinja_list){ items.items + 1, items.count - 1 };
    return items.items[r->variant == LAST ? items.count - 1 : 0];
}

static jinja_value reverse(jinja *j, const jinja_request *r) {
    jinja_kind kind = r->subject.kind;
    jinja_value whole = kind == JINJA_STRING ? r->subject : to_list(j, r);
    jinja_value reversed = jinja_slice(j, whole, jinja_none(), jinja_none(), jinja_int(-1));
    if (kind == JINJA_STRING || kind == JINJA_GENERATOR) return reversed;
    return jinja_share(j, JINJA_GENERATOR, reversed.list);
}

static jinja_value join(jinja *j, const jinja_request *r) {
    jinja_list items = jinja_items(j, r->subject);
    jinja_text separator = jinja_str(j, r->given[0]), out = jinja_text_of("");
    for (size_t i = 0; i < items.count && !j->failed; i++) {
        if (i) jinja_append(j, &out, separator);
        jinja_append(j, &out, jinja_str(j, follow(j, items.items[i], r->given[1])));
    }
    return jinja_string(out);
}

static jinja_value sum(jinja *j, const jinja_request *r) {
    jinja_list items = jinja_items(j, r->subject);
    jinja_value total = jinja_is_given(r->given[1]) ? r->given[1] : jinja_int(0);
    for (size_t i = 0; i < items.count && jinja_step(j, 1); i++)
        total = jinja_apply(j, JINJA_ADD, total, follow(j, items.items[i], r->given[0]));
    return total;
}

static jinja_value pairs(jinja *j, const jinja_request *r) {
    jinja_list dict = r->subject.kind == JINJA_UNDEFINED ? (jinja_list){ 0 } : jinja_as_dict(j, r->subject);
    return jinja_share(j, JINJA_GENERATOR, jinja_pairs(j, dict));
}

static jinja_value sort(jinja *j, const jinja_request *r) {
    jinja_list items = jinja_items(j, r->subject), keys = keys_of(j, items, r->given[1], r->given[2]);
    return jinja_collection(JINJA_LIST, jinja_sort(j, items, keys, jinja_truth(r->given[0])));
}

static jinja_value sort_pairs(jinja *j, const jinja_request *r) {
    jinja_list items = jinja_pairs(j, jinja_as_dict(j, r->subject));
    bool by_value = jinja_equal(j, r->given[1], jinja_string_of("value"));
    jinja_list keys = keys_of(j, items, r->given[0], jinja_int(by_value));
    return jinja_collection(JINJA_LIST, jinja_sort(j, items, keys, jinja_truth(r->given[2])));
}

static jinja_value extreme(jinja *j, const jinja_request *r) {
    jinja_list items = jinja_items(j, r->subject), keys = keys_of(j, items, r->given[0], r->given[1]);
    jinja_list sorted = jinja_sort(j, items, keys, r->variant == LAST);
    return sorted.count ? sorted.items[0] : JINJA_NOTHING;
}

static jinja_value unique(jinja *j, const jinja_request *r) {
    jinja_list items = jinja_items(j, r->subject), keys = keys_of(j, items, r->given[0], r->given[1]);
    jinja_list seen = { 0 }, kept = { 0 };
    for (size_t i = 0; i < keys.count && i < items.count; i++) {
        if (jinja_lookup(j, seen, keys.items[i])) continue;
        jinja_set(j, &seen, keys.items[i], jinja_none());
        jinja_push(j, &kept, items.items[i]);
    }
    return jinja_share(j, JINJA_GENERATOR, kept);
}

/* Takes the first positional argument off. */
static jinja_value shift(jinja_arguments *arguments) {
    jinja_list all = arguments->positional;
    if (!all.count) return JINJA_NOTHING;
    arguments->positional = (jinja_list){ all.items + 1, all.count - 1 };
    return all.items[0];
}

/* map and select take even none for an empty list. */
static jinja_list items_if_any(jinja *j, jinja_value value) {
    return jinja_truth(value) ? jinja_items(j, value) : (jinja_list){ 0 };
}

static jinja_value map_item(jinja *j, jinja_value item, jinja_arguments arguments) {
    const jinja_value *path = jinja_lookup(j, arguments.named, jinja_string_of("attribute"));
    if (arguments.positional.count || !path) {
        const jinja_builtin *filter = jinja_need_filter(j, jinja_as_text(j, shift(&arguments)));
        return jinja_call(j, filter, item, arguments);
    }
    const jinja_value *fallback = jinja_lookup(j, arguments.named, jinja_string_of("default"));
    jinja_value value = follow(j, item, *path);
    return value.kind == JINJA_UNDEFINED && fallback && jinja_is_given(*fallback) ? *fallback : value;
}

static jinja_value map(jinja *j, const jinja_request *r) {
    jinja_list items = items_if_any(j, r->subject), mapped = { 0 };
    for (size_t i = 0; i < items.count && !j->failed; i++)
        jinja_push(j, &mapped, map_item(j, items.items[i], r->arguments));
    return jinja_share(j, JINJA_GENERATOR, mapped);
}

enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

static bool passes(jinja *j, jinja_value item, jinja_arguments arguments, bool by_attribute) {
    if (by_attribute) item = follow(j, item, shift(&arguments));
    if (!arguments.positional.count) return jinja_truth(item);
    const jinja_builtin *test = jinja_need_test(j, jinja_as_text(j, shift(&arguments)));
    return jinja_truth(jinja_call(j, test, item, arguments));
}

static jinja_value choose(jinja *j, const jinja_request *r) {
    jinja_list items = items_if_any(j, r->subject), chosen = { 0 };
    for (size_t i = 0; i < items.count && jinja_step(j, 1); i++)
        if (passes(j, items.items[i], r->arguments, r->variant & BY_ATTRIBUTE) == !(r->variant & REJECTS))
            jinja_push(j, &chosen, items.items[i]);
    return jinja_share(j, JINJA_GENERATOR, chosen);
}

const jinja_builtin jinja_list_filters[] = {
    { "length count", "", length },
    { "list", "", to_list },
    { "first", "", either_end, FIRST },
    { "last", "", either_end, LAST },
    { "reverse", "", reverse },
    { "join", "d attribute", join },
    { "sum", "attribute start", sum },
    { "items", "", pairs },
    { "sort", "reverse case_sensitive attribute", sort },
    { "dictsort", "case_sensitive by reverse", sort_pairs },
    { "min", "case_sensitive attribute", extreme, FIRST },
    { "max", "case_sensitive attribute", extreme, LAST },
    { "unique", "case_sensitive attribute", unique },
    { "map", "*", map },
    { "select", "*", choose },
    { "reject", "*", choose, REJECTS },
    { "selectattr", "*", choose, BY_ATTRIBUTE },
    { "rejectattr", "*", choose, BY_ATTRIBUTE | REJECTS },
    { 0 },
};
