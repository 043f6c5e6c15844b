/* Attributes, items and slices. */
#include "run/text/jinja/builtins.h"
#include "run/text/jinja/evaluate.h"

static bool find_attribute(jinja *j, jinja_value object, jinja_text name, jinja_value *out) {
    if (object.kind == JINJA_NAMESPACE) {
        const jinja_value *member = jinja_lookup(j, *object.shared, jinja_string(name));
        if (member) *out = *member;
        return member != NULL;
    }
    if (object.kind == JINJA_LOOP && jinja_loop_attribute(j, object.loop, name, out)) return true;
    const jinja_builtin *method = jinja_find_method(object.kind, name);
    jinja_value *subject = method ? jinja_alloc(j, 1, sizeof *subject) : NULL;
    if (!subject) return false;
    *subject = object;
    *out = (jinja_value){ JINJA_FUNCTION, .function = { method, subject } };
    return true;
}

/* The byte offset of a character, or the text's size. */
static size_t offset_of(jinja *j, jinja_text text, size_t index) {
    size_t at = 0;
    for (jinja_step(j, index / 4); index && at < text.size; index--) jinja_next_character(text, &at);
    return at;
}

static jinja_value cut_characters(jinja *j, jinja_text text, size_t first, size_t count) {
    jinja_text rest = jinja_cut(text, offset_of(j, text, first), text.size);
    return jinja_string(jinja_cut(rest, 0, offset_of(j, rest, count)));
}

static int64_t length_of(jinja *j, jinja_value sequence) {
    return (int64_t)(sequence.kind == JINJA_STRING ? jinja_character_count(j, sequence.text)
                                                   : sequence.list.count);
}

static bool find_item(jinja *j, jinja_value object, jinja_value key, jinja_value *out) {
    if (object.kind == JINJA_DICT) {
        const jinja_value *member = jinja_lookup(j, object.list, key);
        if (member) *out = *member;
        return member != NULL;
    }
    if (!jinja_is_whole(key) || (object.kind != JINJA_STRING && !jinja_is_array(object))) return false;
    int64_t length = length_of(j, object), index = key.integer + (key.integer < 0 ? length : 0);
    if (index < 0 || index >= length) return false;
    *out =
        jinja_is_array(object) ? object.list.items[index] : cut_characters(j, object.text, (size_t)index, 1);
    return true;
}

jinja_value jinja_attribute(jinja *j, jinja_value object, jinja_text name) {
    if (object.kind == JINJA_UNDEFINED) return jinja_mismatch(j, object, "something with attributes");
    jinja_value found = jinja_undefined(name);
    if (!find_attribute(j, object, name, &found)) find_item(j, object, jinja_string(name), &found);
    return found;
}

jinja_value jinja_item(jinja *j, jinja_value object, jinja_value key) {
    if (object.kind == JINJA_UNDEFINED) return jinja_mismatch(j, object, "something with items");
    jinja_value found = key.kind == JINJA_STRING ? jinja_undefined(key.text) : JINJA_NOTHING;
    if (!find_item(j, object, key, &found) && key.kind == JINJA_STRING)
        find_attribute(j, object, key.text, &found);
    return found;
}

/* A bound within the sequence, or just outside it on the side that the slice runs to. */
static int64_t settle_bound(jinja *j, jinja_value bound, int64_t fallback, int64_t length, bool backwards) {
    int64_t index = bound.kind == JINJA_NONE ? fallback : jinja_as_int(j, bound);
    if (index < 0) index += length;
    return GGUF_MAX(GGUF_MIN(index, length - backwards), -(int64_t)backwards);
}

jinja_value jinja_slice(jinja *j, jinja_value object, jinja_value start, jinja_value end, jinja_value step) {
    bool is_string = object.kind == JINJA_STRING;
    if (!is_string && !jinja_is_array(object)) return jinja_mismatch(j, object, "a list or a string");
    int64_t length = length_of(j, object), stride = jinja_int_or(j, step, 1);
    if (!stride) return jinja_fail(j, "a slice has a step of zero");
    bool backwards = stride < 0;
    stride = GGUF_MAX(GGUF_MIN(stride, length + 1), -length - 1);
    int64_t first = settle_bound(j, start, backwards ? length : 0, length, backwards);
    int64_t limit = settle_bound(j, end, backwards ? INT64_MIN : length, length, backwards);
    size_t distance = (size_t)GGUF_MAX(limit - first, 0);
    if (stride == 1 && is_string) return cut_characters(j, object.text, (size_t)first, distance);
    if (stride == 1 && distance)
        return jinja_collection(object.kind, (jinja_list){ object.list.items + first, distance });

    jinja_list items = jinja_items(j, object), chosen = { 0 };
    jinja_text text = jinja_text_of("");
    for (int64_t i = first; (backwards ? i > limit : i < limit) && (size_t)i < items.count; i += stride)
        if (is_string)
            jinja_append(j, &text, items.items[i].text);
        else
            jinja_push(j, &chosen, items.items[i]);
    return is_string ? jinja_string(text) : jinja_collection(object.kind, chosen);
}
