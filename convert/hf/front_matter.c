#include "convert/hf/front_matter.h"

enum { MAX_ITEMS = 10000 }; /* Repeated ones count, since each is compared with all before it. */

static bool is_one_of(char c, const char *set) { return c && strchr(set, c); }

static gguf_str after(gguf_str text, size_t count) {
    return (gguf_str){ text.data + count, text.size - count };
}

static gguf_str trim(gguf_str text) {
    while (text.size && is_one_of(text.data[0], " \t\n")) text = after(text, 1);
    while (text.size && is_one_of(text.data[text.size - 1], " \t\n")) text.size--;
    return text;
}

static gguf_str take_line(gguf_str *text) {
    gguf_str line = *text;
    gguf_next_line(text, &line);
    return line;
}

static bool is_fence(gguf_str line) {
    return gguf_str_equal(trim(line), gguf_str_of("---")) && line.data[0] == '-';
}

gguf_str front_matter_of(const char *card) {
    gguf_str rest = trim(gguf_str_of(card));
    if (is_fence(take_line(&rest)))
        for (const char *start = rest.data; rest.size;) {
            gguf_str line = take_line(&rest);
            if (is_fence(line)) return (gguf_str){ start, (size_t)(line.data - start) };
        }
    return gguf_str_of("");
}

/* Takes the text up to a comment, the line's end or, outside quotes, one of `stops`. */
static gguf_str take_item(gguf_str *text, const char *stops) {
    size_t size = 0;
    bool quoted = text->size && is_one_of(text->data[0], "'\"");
    for (; size < text->size && text->data[size] != '\n'; size++) {
        char c = text->data[size];
        if (quoted)
            quoted = !size || c != text->data[0];
        else if (is_one_of(c, stops) || (c == '#' && (!size || is_one_of(text->data[size - 1], " \t"))))
            break;
    }
    gguf_str item = { text->data, size };
    *text = after(*text, size);
    return trim(item);
}

/* Removes quotes. False for escapes, mappings, anchors, block texts and the like. */
static bool make_plain(gguf_str *item) {
    char first = item->data[0];
    if (is_one_of(first, "'\"")) {
        if (item->size < 2 || item->data[item->size - 1] != first) return false;
        *item = (gguf_str){ item->data + 1, item->size - 2 };
        return !memchr(item->data, first, item->size) &&
               (first == '\'' || !memchr(item->data, '\\', item->size));
    }
    for (size_t i = 0; i < item->size; i++)
        if (item->data[i] == ':' && (i + 1 == item->size || item->data[i + 1] == ' ')) return false;
    bool is_list = first == '-' && (item->size == 1 || item->data[1] == ' ');
    return !is_list && !is_one_of(first, "[{|>&*!");
}

static bool add(front_matter_list *list, gguf_str item, gguf_error *err) {
    if (!item.size || gguf_str_equal(item, gguf_str_of("null")) || gguf_str_equal(item, gguf_str_of("~")))
        return true;
    if (++list->seen > MAX_ITEMS || !make_plain(&item)) {
        list->incomplete = true;
        return true;
    }
    for (size_t i = 0; i < list->count; i++)
        if (gguf_str_equal(list->items[i], item)) return true;
    if (!item.size) return true;
    gguf_str *items = gguf_grow(list->items, &list->capacity, list->count + 1, sizeof item, err);
    if (!items) return false;
    list->items = items;
    items[list->count++] = item;
    return true;
}

/* "[a, b]", over any number of lines. */
static bool collect_flow(gguf_str rest, front_matter_list *list, gguf_error *err) {
    while (rest.size && rest.data[0] != ']') {
        if (rest.data[0] == '#') {
            take_line(&rest);
        } else if (is_one_of(rest.data[0], ", \t\n")) {
            rest = after(rest, 1);
        } else if (is_one_of(rest.data[0], "[{")) {
            list->incomplete = true;
            break;
        } else if (!add(list, take_item(&rest, ",]"), err)) {
            return false;
        }
    }
    list->incomplete |= !rest.size;
    return true;
}

/* One text, or lines of "- item". */
static bool collect_lines(gguf_str rest, front_matter_list *list, gguf_error *err) {
    size_t before = list->count;
    for (bool first = true; rest.size;) {
        gguf_str line = trim(take_line(&rest));
        if (!line.size || line.data[0] == '#') continue;
        bool dashed = line.data[0] == '-' && (line.size == 1 || line.data[1] == ' ');
        if (!dashed && !first) { /* The item before goes on, so it was not all there. */
            list->count = before;
            list->incomplete = true;
            continue;
        }
        first = false;
        before = list->count;
        line = trim(after(line, dashed));
        if (!add(list, take_item(&line, ""), err)) return false;
    }
    return true;
}

/* Takes "NAME:" off the start of a line. The name may be quoted, and spaces may follow it. */
static bool take_name(gguf_str *line, const char *name) {
    gguf_str rest = *line;
    if (!rest.size || is_one_of(rest.data[0], " \t")) return false;
    gguf_str found = take_item(&rest, ":");
    if (!found.size || !make_plain(&found) || !gguf_str_equal(found, gguf_str_of(name))) return false;
    if (!rest.size || rest.data[0] != ':') return false;
    *line = after(rest, 1);
    return true;
}

bool front_matter_collect(gguf_str matter, const char *name, front_matter_list *list, gguf_error *err) {
    while (matter.size) {
        gguf_str line = take_line(&matter);
        if (!take_name(&line, name)) continue;
        /* The value runs up to the next line that starts with a name. */
        while (matter.size && is_one_of(matter.data[0], " \t\n#-]")) take_line(&matter);
        gguf_str value = trim((gguf_str){ line.data, (size_t)(matter.data - line.data) });
        return value.size && value.data[0] == '[' ? collect_flow(after(value, 1), list, err)
                                                  : collect_lines(value, list, err);
    }
    return true;
}
