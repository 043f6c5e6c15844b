/* --remove, --set and --set-file. Beyond gguf_keys_assign(), a value may be a list in JSON. */
#include <stdio.h>
#include <sys/stat.h>

#include "convert/json.h"
#include "inspect/edit/edit.h"
#include "inspect/footprint.h"
#include "libgguf/support/text.h"

/* Consumes "TYPE[]:". */
static bool take_list_type(const char **text, gguf_kind *kind) {
    for (gguf_kind tried = 0; tried < GGUF_KIND_COUNT; tried++) {
        const char *name = gguf_kind_name(tried);
        if (!gguf_starts_with(*text, name) || !gguf_starts_with(*text + strlen(name), "[]:")) continue;
        *text += strlen(name) + strlen("[]:");
        *kind = tried;
        return true;
    }
    return false;
}

/* `*list` gets NULL if the text is no JSON list. Fails only for want of memory. */
static bool parse_list(const char *text, cJSON **list, gguf_error *err) {
    cJSON *json = json_parse_any(gguf_str_of(text), "", err);
    bool ok = json || err->status != GGUF_ERR_MEMORY;
    *list = cJSON_IsArray(json) ? json : NULL;
    if (!*list) cJSON_Delete(json);
    return ok;
}

static gguf_kind kind_by_items(const cJSON *list) {
    int64_t ignored;
    if (!list->child || cJSON_IsString(list->child)) return GGUF_KIND_STRING;
    if (cJSON_IsBool(list->child)) return GGUF_KIND_BOOL;
    for (const cJSON *item = list->child; item; item = item->next)
        if (!json_integer(item, &ignored)) return GGUF_KIND_F32;
    return GGUF_KIND_I32;
}

static bool read_item(const cJSON *item, gguf_kind kind, void *out) {
    char text[32] = "";
    int64_t integer;
    if (kind == GGUF_KIND_STRING) {
        if (cJSON_IsString(item)) *(gguf_str *)out = json_restore_nuls(item->valuestring, item->valuestring);
        return cJSON_IsString(item);
    }
    if (cJSON_IsBool(item))
        snprintf(text, sizeof text, cJSON_IsTrue(item) ? "true" : "false");
    else if (cJSON_IsNumber(item)) /* An integer that a double does not hold exactly must not pass for one. */
        snprintf(text, sizeof text, json_integer(item, &integer) ? "%.0f" : "%.17e", item->valuedouble);
    return gguf_item_parse(kind, text, out);
}

static bool store_list(gguf_keys *keys, const char *name, gguf_kind kind, const cJSON *list,
                       gguf_error *err) {
    size_t size = gguf_kind_size(kind), count = 0;
    char *items = gguf_alloc((size_t)cJSON_GetArraySize(list), size, err);
    bool ok = items != NULL;
    for (const cJSON *item = list->child; ok && item; item = item->next, count++)
        ok = read_item(item, kind, items + count * size) ||
             gguf_fail(err, GGUF_ERR_ARGUMENT,
                       "item %zu is not a value of type %s; to change the type, write KEY=TYPE[]:LIST", count,
                       gguf_kind_name(kind));
    if (ok) gguf_keys_set_array(keys, name, kind, items, count);
    free(items);
    return ok;
}

/* `*done` stays false if the key is not to be an array. */
static bool set_if_list(gguf_keys *keys, const char *name, const char *text, bool *done, gguf_error *err) {
    const gguf_value *old = gguf_keys_find(keys, name);
    gguf_kind kind = old && old->is_array ? old->kind : GGUF_KIND_COUNT;
    if (!take_list_type(&text, &kind) && old && !old->is_array) return true;
    cJSON *list;
    if (!parse_list(text, &list, err)) return false;
    *done = list != NULL;
    bool ok = list ? store_list(keys, name, kind == GGUF_KIND_COUNT ? kind_by_items(list) : kind, list, err)
                   : kind == GGUF_KIND_COUNT ||
                         gguf_fail(err, GGUF_ERR_ARGUMENT,
                                   "an array takes a list in JSON, such as [1, 2] or [\"a\", \"b\"]; set one "
                                   "item with --set KEY[INDEX]=VALUE");
    cJSON_Delete(list);
    return ok;
}

/* A file's text is a string, unless the key holds an array already. */
static bool set_from_file(gguf_keys *keys, const char *name, const char *path, gguf_env *env,
                          gguf_error *err) {
    const gguf_value *old = gguf_keys_find(keys, name);
    if (old && !old->is_array && old->kind != GGUF_KIND_STRING)
        return gguf_fail(err, GGUF_ERR_ARGUMENT, "it holds a %s, and --set-file gives text; use --set",
                         gguf_kind_name(old->kind));
    gguf_buffer text = { 0 };
    bool done = false, ok = gguf_text_read(path, &text, env, err) &&
                            (!old || !old->is_array || set_if_list(keys, name, text.data, &done, err));
    if (ok && !done)
        gguf_keys_set(keys, name, gguf_scalar(GGUF_KIND_STRING, &(gguf_str){ text.data, text.size }));
    gguf_buffer_free(&text);
    return ok;
}

static bool set_key(gguf_keys *keys, const char *assignment, bool from_file, gguf_env *env, gguf_error *err) {
    const char *equals = strchr(assignment, '=');
    if (!equals || equals == assignment)
        return gguf_fail(err, GGUF_ERR_ARGUMENT, "%s, not \"%s\"",
                         from_file ? "--set-file takes KEY=PATH" : "--set takes KEY=[TYPE:]VALUE",
                         assignment);
    const char *name = gguf_arena_copy(&keys->arena, assignment, (size_t)(equals - assignment), err);
    bool done = from_file, ok = name && gguf_key_check_editable(name, "set", err);
    if (ok && from_file)
        ok = set_from_file(keys, name, equals + 1, env, err);
    else if (ok && equals[-1] != ']')
        ok = set_if_list(keys, name, equals + 1, &done, err);
    return (ok && (done || gguf_keys_assign(keys, assignment, err))) || gguf_fail_in_key(err, name);
}

static bool remove_key(gguf_keys *keys, const char *name, gguf_error *err) {
    bool ok = gguf_key_check_editable(name, "removed", err) &&
              (gguf_keys_remove(keys, name) ||
               gguf_fail(err, GGUF_ERR_ARGUMENT, "there is no such key; gguf-inspect --keys lists them"));
    return ok || gguf_fail_in_key(err, name);
}

bool edit_keys(gguf_keys *keys, const edit_request *r, gguf_env *env, gguf_error *err) {
    bool ok = true;
    for (size_t i = 0; ok && i < r->removals.count; i++) ok = remove_key(keys, r->removals.items[i], err);
    for (size_t i = 0; ok && i < r->assignments.count; i++)
        ok = set_key(keys, r->assignments.items[i], false, env, err);
    for (size_t i = 0; ok && i < r->files.count; i++) ok = set_key(keys, r->files.items[i], true, env, err);
    return ok && gguf_keys_finish(keys, err);
}

/* The array that "KEY=..." or "KEY[3]=..." sets, or NULL. */
static const gguf_value *array_set_by(const gguf_keys *keys, const char *assignment) {
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(assignment, "[="), assignment);
    const gguf_value *value = gguf_keys_find(keys, name);
    return value && value->is_array ? value : NULL;
}

uint64_t edit_keys_bytes(const gguf_keys *keys, const edit_request *r) {
    enum { PARSED_ITEM_BYTES = 128 };
    uint64_t copies = 0, parsing = 0;
    for (size_t i = 0; i < r->assignments.count; i++) {
        const gguf_value *array = array_set_by(keys, r->assignments.items[i]);
        if (array) copies += inspect_value_bytes(array);
    }
    for (size_t i = 0; i < r->files.count; i++) {
        const gguf_value *array = array_set_by(keys, r->files.items[i]);
        const char *equals = strchr(r->files.items[i], '=');
        struct stat file;
        uint64_t size = equals && stat(equals + 1, &file) == 0 ? (uint64_t)file.st_size : 0;
        copies += size + (array ? inspect_value_bytes(array) : 0);
        parsing = GGUF_MAX(parsing, 3 * size + (array ? (uint64_t)array->count * PARSED_ITEM_BYTES : 0));
    }
    uint64_t writing = inspect_writing_bytes(keys);
    return copies + GGUF_MAX(parsing, writing);
}
