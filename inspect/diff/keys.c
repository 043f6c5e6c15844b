#include "inspect/diff/keys.h"

#include "inspect/value.h"
#include "libgguf/support/show.h"

enum { ITEMS_SHOWN = 5, TEXT_SHOWN = 60, TEXT_BEFORE = 20 };

static bool are_lists_of_one_kind(const diff_key *key) {
    return key->a && key->b && key->a->is_array && key->b->is_array && key->a->kind == key->b->kind;
}

static bool count_missing_from(const gguf_value *list, const gguf_value *other, size_t *count,
                               gguf_error *err) {
    gguf_strmap known = { 0 };
    bool ok = true;
    for (size_t i = 0; ok && i < other->count; i++)
        ok = gguf_strmap_add(&known, ((const gguf_str *)other->items)[i], 0, NULL, err);
    for (size_t i = 0; ok && i < list->count; i++)
        *count += gguf_strmap_find(&known, ((const gguf_str *)list->items)[i]) == GGUF_STRMAP_NONE;
    gguf_strmap_free(&known);
    return ok;
}

static bool add_if_changed(diff_keys *out, diff_key key, gguf_error *err) {
    if (gguf_starts_with(key.name.data, "split.") || (key.a && key.b && gguf_value_equal(key.a, key.b)))
        return true;
    bool ok = !are_lists_of_one_kind(&key) || key.a->kind != GGUF_KIND_STRING ||
              (count_missing_from(key.a, key.b, &key.only_in_a, err) &&
               count_missing_from(key.b, key.a, &key.only_in_b, err));
    out->items[out->count++] = key;
    return ok;
}

bool diff_compare_keys(const gguf_keys *a, const gguf_keys *b, diff_keys *out, gguf_error *err) {
    gguf_strmap places = { 0 };
    bool *is_matched = gguf_alloc(b->count, sizeof *is_matched, err);
    bool ok = is_matched && (out->items = gguf_alloc(a->count + b->count, sizeof *out->items, err));
    for (uint32_t i = 0; ok && i < b->count; i++)
        ok = gguf_strmap_add(&places, b->items[i].name, i, NULL, err);
    for (size_t i = 0; ok && i < a->count; i++) {
        uint32_t place = gguf_strmap_find(&places, a->items[i].name);
        const gguf_value *other = place == GGUF_STRMAP_NONE ? NULL : &b->items[place].value;
        if (other) is_matched[place] = true;
        ok = add_if_changed(out, (diff_key){ a->items[i].name, &a->items[i].value, other }, err);
    }
    for (size_t i = 0; ok && i < b->count; i++)
        ok = is_matched[i] ||
             add_if_changed(out, (diff_key){ b->items[i].name, NULL, &b->items[i].value }, err);
    gguf_strmap_free(&places);
    free(is_matched);
    return ok;
}

void diff_keys_free(diff_keys *keys) { free(keys->items); }

/* A string is shown from byte `from` on. */
static void print_item(FILE *stream, const gguf_value *value, size_t index, size_t from) {
    if (index >= value->count) {
        fputs("(absent)", stream);
    } else if (value->kind == GGUF_KIND_STRING) {
        gguf_str text = ((const gguf_str *)value->items)[index];
        fputs(from ? "\"..." : "\"", stream);
        inspect_write_brief(stream, (gguf_str){ text.data + from, text.size - from }, TEXT_SHOWN);
        fputc('"', stream);
    } else {
        const char *item = (const char *)value->items + index * gguf_kind_size(value->kind);
        inspect_print_value_briefly(stream, &(gguf_value){ .kind = value->kind, .count = 1, .items = item });
    }
}

static void print_side(FILE *stream, const gguf_value *value, bool with_type) {
    if (value && (with_type || value->is_array)) fprintf(stream, "%s ", inspect_type_of(value).text);
    if (value && value->is_array)
        inspect_print_value_briefly(stream, value);
    else
        print_item(stream, value ? value : &(gguf_value){ 0 }, 0, 0);
}

static bool item_differs(const diff_key *key, size_t i) {
    return i >= key->a->count || i >= key->b->count || !gguf_items_equal(key->a, i, key->b, i);
}

static void print_lists(FILE *stream, const diff_key *key) {
    size_t longest = GGUF_MAX(key->a->count, key->b->count), changed = 0;
    for (size_t i = 0; i < longest; i++) changed += item_differs(key, i);
    if (key->a->count != key->b->count) fprintf(stream, "%zu -> ", key->a->count);
    fprintf(stream, "%zu items, %zu of them changed", key->b->count, changed);
    if (key->only_in_a || key->only_in_b)
        fprintf(stream, "; %zu lost, %zu new", key->only_in_a, key->only_in_b);
    else if (key->a->kind == GGUF_KIND_STRING && key->a->count == key->b->count)
        fputs("; the same ones, in another order", stream);
    for (size_t i = 0, shown = 0; i < longest && shown < ITEMS_SHOWN; i++) {
        if (!item_differs(key, i)) continue;
        fprintf(stream, "\n    [%zu] ", i);
        print_item(stream, key->a, i, 0);
        fputs(" -> ", stream);
        print_item(stream, key->b, i, 0);
        shown++;
    }
}

/* Two long strings, such as chat templates, are shown from where they first differ. */
static bool print_if_long_texts(FILE *stream, const diff_key *key) {
    if (!key->a || !key->b || key->a->is_array || key->b->is_array || key->a->kind != GGUF_KIND_STRING ||
        key->b->kind != GGUF_KIND_STRING)
        return false;
    const gguf_str *a = key->a->items, *b = key->b->items;
    if (a->size + b->size <= TEXT_SHOWN) return false;
    size_t same = 0;
    while (same < a->size && same < b->size && a->data[same] == b->data[same]) same++;
    size_t from = same > TEXT_SHOWN - TEXT_BEFORE ? same - TEXT_BEFORE : 0;
    while (from && (a->data[from] & 0xC0) == 0x80) from--;
    fprintf(stream, "%zu -> %zu bytes, the same up to byte %zu\n       ", a->size, b->size, same);
    print_item(stream, key->a, 0, from);
    fputs("\n    -> ", stream);
    print_item(stream, key->b, 0, from);
    return true;
}

static void print_key(FILE *stream, const diff_key *key) {
    fputs("  ", stream);
    show_escaped(stream, key->name);
    fputs(": ", stream);
    if (are_lists_of_one_kind(key)) {
        print_lists(stream, key);
    } else if (!print_if_long_texts(stream, key)) {
        bool retyped = key->a && key->b && key->a->kind != key->b->kind;
        print_side(stream, key->a, retyped);
        fputs(" -> ", stream);
        print_side(stream, key->b, retyped);
    }
    fputc('\n', stream);
}

void diff_print_keys(FILE *stream, const diff_keys *keys) {
    for (int of_tokenizer = 0; of_tokenizer < 2; of_tokenizer++) {
        size_t shown = 0;
        for (size_t i = 0; i < keys->count; i++) {
            if (gguf_starts_with(keys->items[i].name.data, "tokenizer.") != of_tokenizer) continue;
            if (!shown++) fputs(of_tokenizer ? "tokenizer\n" : "keys\n", stream);
            print_key(stream, &keys->items[i]);
        }
        if (shown) fputc('\n', stream);
    }
}

static void json_side(json_writer *json, const char *name, const char *type_name, const gguf_value *value) {
    if (!value) {
        json_put_null(json, name);
        return;
    }
    json_put_name(json, gguf_str_of(name));
    inspect_json_value(json, value);
    json_put_text(json, type_name, inspect_type_of(value).text);
}

void diff_json_keys(json_writer *json, const diff_keys *keys) {
    json_begin_array(json, "keys");
    for (const diff_key *key = keys->items; key < keys->items + keys->count; key++) {
        json_begin_object(json, NULL);
        json_put_str(json, "key", key->name);
        json_side(json, "a", "a_type", key->a);
        json_side(json, "b", "b_type", key->b);
        json_end_object(json);
    }
    json_end_array(json);
}
