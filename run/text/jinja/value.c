#include "run/text/jinja/value.h"

jinja_value jinja_share(jinja *j, jinja_kind kind, jinja_list list) {
    jinja_list *shared = jinja_alloc(j, 1, sizeof list);
    if (!shared) return JINJA_NOTHING;
    *shared = list;
    return (jinja_value){ kind, .shared = shared };
}

static bool reserve(jinja *j, jinja_list *list, size_t more) {
    if (!jinja_step(j, 1)) return false;
    if (list->count + more <= list->capacity) return true;
    size_t capacity = 2 * list->count + more;
    jinja_value *items = jinja_alloc(j, capacity, sizeof *items);
    if (!items) return false;
    if (list->count) memcpy(items, list->items, list->count * sizeof *items);
    *list = (jinja_list){ items, list->count, capacity };
    return true;
}

void jinja_push(jinja *j, jinja_list *list, jinja_value item) {
    if (reserve(j, list, 1)) list->items[list->count++] = item;
}

jinja_value *jinja_lookup(jinja *j, jinja_list dict, jinja_value key) {
    if (!jinja_step(j, dict.count / 16)) return NULL;
    for (size_t i = 0; i < dict.count; i += 2)
        if (jinja_equal(j, dict.items[i], key)) return &dict.items[i + 1];
    return NULL;
}

void jinja_set(jinja *j, jinja_list *dict, jinja_value key, jinja_value value) {
    jinja_value *slot = jinja_lookup(j, *dict, key);
    if (slot) {
        *slot = value;
    } else if (reserve(j, dict, 2)) {
        dict->items[dict->count++] = key;
        dict->items[dict->count++] = value;
    }
}

jinja_list jinja_pairs(jinja *j, jinja_list dict) {
    jinja_list pairs = { 0 };
    for (size_t i = 0; i < dict.count; i += 2)
        jinja_push(j, &pairs, jinja_collection(JINJA_TUPLE, (jinja_list){ dict.items + i, 2 }));
    return pairs;
}

const char *jinja_kind_name(jinja_value value) {
    static const char *const names[] = {
        [JINJA_UNDEFINED] = "undefined",   [JINJA_NONE] = "none",           [JINJA_BOOL] = "a boolean",
        [JINJA_INT] = "an integer",        [JINJA_FLOAT] = "a float",       [JINJA_STRING] = "a string",
        [JINJA_LIST] = "a list",           [JINJA_TUPLE] = "a tuple",       [JINJA_DICT] = "a dictionary",
        [JINJA_GENERATOR] = "a generator", [JINJA_LOOP] = "a loop",         [JINJA_MACRO] = "a macro",
        [JINJA_NAMESPACE] = "a namespace", [JINJA_FUNCTION] = "a function",
    };
    return names[value.kind];
}

jinja_value jinja_mismatch(jinja *j, jinja_value value, const char *wanted) {
    if (value.kind == JINJA_UNDEFINED && value.text.size)
        return jinja_fail(j, "\"%.*s\" is undefined", JINJA_SHOW(value.text));
    return jinja_fail(j, "a value is %s, where %s is needed", jinja_kind_name(value), wanted);
}

jinja_text jinja_as_text(jinja *j, jinja_value value) {
    if (value.kind == JINJA_STRING) return value.text;
    jinja_mismatch(j, value, "a string");
    return jinja_text_of("");
}

int64_t jinja_as_int(jinja *j, jinja_value value) {
    if (jinja_is_whole(value)) return value.integer;
    jinja_mismatch(j, value, "an integer");
    return 0;
}

jinja_list jinja_as_dict(jinja *j, jinja_value value) {
    if (value.kind == JINJA_DICT) return value.list;
    jinja_mismatch(j, value, "a dictionary");
    return (jinja_list){ 0 };
}

jinja_list jinja_items(jinja *j, jinja_value value) {
    jinja_list items = { 0 };
    switch (value.kind) {
    case JINJA_UNDEFINED: break;
    case JINJA_LIST:
    case JINJA_TUPLE: return value.list;
    case JINJA_GENERATOR:
        items = *value.shared;
        value.shared->count = 0;
        break;
    case JINJA_DICT:
        for (size_t i = 0; i < value.list.count; i += 2) jinja_push(j, &items, value.list.items[i]);
        break;
    case JINJA_STRING:
        for (size_t start = 0, end = 0; end < value.text.size && !j->failed; start = end) {
            jinja_next_character(value.text, &end);
            jinja_push(j, &items, jinja_string(jinja_cut(value.text, start, end)));
        }
        break;
    default: jinja_mismatch(j, value, "a list");
    }
    return items;
}

bool jinja_truth(jinja_value value) {
    if (jinja_is_number(value)) return jinja_real(value) != 0;
    if (jinja_is_array(value) || value.kind == JINJA_DICT) return value.list.count > 0;
    return value.kind == JINJA_STRING ? value.text.size > 0 : jinja_is_given(value);
}

/* How many items two lists share at their start. */
static size_t common_items(jinja *j, jinja_list a, jinja_list b) {
    size_t i = 0;
    if (!jinja_enter(j)) return 0;
    while (i < a.count && i < b.count && jinja_step(j, 1) && jinja_equal(j, a.items[i], b.items[i])) i++;
    jinja_leave(j);
    return i;
}

static bool equal_dicts(jinja *j, jinja_list a, jinja_list b) {
    if (a.count != b.count || !jinja_enter(j)) return false;
    bool equal = true;
    for (size_t i = 0; equal && i < a.count; i += 2) {
        const jinja_value *other = jinja_lookup(j, b, a.items[i]);
        equal = other && jinja_equal(j, a.items[i + 1], *other);
    }
    jinja_leave(j);
    return equal;
}

#define SIGN_OF_DIFFERENCE(a, b) (((a) > (b)) - ((a) < (b)))

static int order_texts(jinja *j, jinja_text a, jinja_text b) {
    size_t size = GGUF_MIN(a.size, b.size);
    int order = jinja_step(j, size / 64) ? memcmp(a.data, b.data, size) : 0;
    return order ? order : SIGN_OF_DIFFERENCE(a.size, b.size);
}

bool jinja_equal(jinja *j, jinja_value a, jinja_value b) {
    if (jinja_is_whole(a) && jinja_is_whole(b)) return a.integer == b.integer;
    if (jinja_is_number(a) && jinja_is_number(b)) return jinja_real(a) == jinja_real(b);
    if (a.kind != b.kind) return false;
    switch (a.kind) {
    case JINJA_STRING: return a.text.size == b.text.size && order_texts(j, a.text, b.text) == 0;
    case JINJA_LIST:
    case JINJA_TUPLE: return a.list.count == b.list.count && common_items(j, a.list, b.list) == a.list.count;
    case JINJA_DICT: return equal_dicts(j, a.list, b.list);
    case JINJA_GENERATOR:
    case JINJA_NAMESPACE: return a.shared == b.shared;
    case JINJA_LOOP: return a.loop == b.loop;
    case JINJA_MACRO: return a.macro.definition == b.macro.definition;
    case JINJA_FUNCTION: return a.function.builtin == b.function.builtin;
    default: return true;
    }
}

int jinja_order(jinja *j, jinja_value a, jinja_value b) {
    while (jinja_is_array(a) && a.kind == b.kind && jinja_step(j, 1)) {
        size_t same = common_items(j, a.list, b.list);
        if (same == a.list.count || same == b.list.count)
            return SIGN_OF_DIFFERENCE(a.list.count, b.list.count);
        a = a.list.items[same];
        b = b.list.items[same];
    }
    if (jinja_is_whole(a) && jinja_is_whole(b)) return SIGN_OF_DIFFERENCE(a.integer, b.integer);
    if (jinja_is_number(a) && jinja_is_number(b)) return SIGN_OF_DIFFERENCE(jinja_real(a), jinja_real(b));
    if (a.kind == JINJA_STRING && b.kind == JINJA_STRING) return order_texts(j, a.text, b.text);
    if (a.kind == JINJA_UNDEFINED || b.kind == JINJA_UNDEFINED)
        jinja_mismatch(j, a.kind == JINJA_UNDEFINED ? a : b, "something to compare");
    jinja_fault(j, "%s and %s cannot be put in order", jinja_kind_name(a), jinja_kind_name(b));
    return 0;
}
