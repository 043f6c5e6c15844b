#include "quant/pipeline/plan/overrides.h"

#include <ctype.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "libgguf/arch/role.h"
#include "libgguf/support/text.h"
#include "quant/encode/encode.h"

struct override {
    char *pattern;
    char *name; /* See spells_name(). */
    pcre2_code *code;
    pcre2_match_data *match;
    gguf_dtype dtype;
    bool used, wins; /* It matched some tensor; and such a tensor got its type. */
};

bool overrides_parse_type(const char *name, const char *option, gguf_dtype *dtype, gguf_error *err) {
    if (gguf_dtype_named(name, dtype) && quant_can_encode(*dtype)) return true;
    gguf_buffer known = { 0 };
    for (gguf_dtype type = 0; type < GGUF_DTYPE_COUNT; type++)
        if (quant_can_encode(type))
            gguf_buffer_printf(&known, "%s%s", known.size ? ", " : "", gguf_dtype_name(type));
    if (gguf_buffer_finish(&known, err))
        gguf_error_set(err, GGUF_ERR_ARGUMENT,
                       "%s: \"%s\" is not a tensor type that can be written; those are %s", option, name,
                       known.data);
    gguf_buffer_free(&known);
    return false;
}

enum { MAX_NAME = 255 };

/* Whether the pattern has the form ^blk\.0\.name$. `name` has room for the name, in lower case. */
static bool spells_name(const char *pattern, char *name) {
    if (strlen(pattern) > MAX_NAME || *pattern++ != '^') return false;
    for (;; pattern++) {
        if (gguf_starts_with(pattern, "\\."))
            pattern++;
        else if (!isalnum((unsigned char)*pattern) && *pattern != '_')
            return strcmp(pattern, "$") == 0;
        *name++ = (char)tolower((unsigned char)*pattern);
    }
}

static bool add_search(overrides *list, struct override *o, gguf_error *err) {
    size_t *searches =
        gguf_grow(list->searches, &list->search_capacity, list->search_count + 1, sizeof *searches, err);
    if (!searches) return false;
    list->searches = searches;
    searches[list->search_count++] = (size_t)(o - list->items);
    int failure;
    PCRE2_SIZE offset;
    if (!(o->code = pcre2_compile((PCRE2_SPTR)o->pattern, PCRE2_ZERO_TERMINATED, PCRE2_CASELESS, &failure,
                                  &offset, NULL))) {
        PCRE2_UCHAR reason[128];
        pcre2_get_error_message(failure, reason, sizeof reason);
        return gguf_fail(err, GGUF_ERR_ARGUMENT, "--tensor-type: \"%s\" is not a regular expression: %s",
                         o->pattern, (const char *)reason);
    }
    return (o->match = pcre2_match_data_create(1, NULL)) || gguf_fail_memory(err);
}

bool overrides_add(overrides *list, gguf_str text, gguf_error *err) {
    struct override *items = gguf_grow(list->items, &list->capacity, list->count + 1, sizeof *items, err);
    if (!items) return false;
    list->items = items;
    struct override *o = &items[list->count++];
    *o = (struct override){ gguf_format(err, "%.*s", (int)text.size, text.data) };
    if (!o->pattern) return false;
    char *equals = strrchr(o->pattern, '=');
    if (!equals || equals == o->pattern)
        return gguf_fail(err, GGUF_ERR_ARGUMENT,
                         "--tensor-type takes PATTERN=TYPE, such as ffn_down=q6_k, not \"%s\"", o->pattern);
    *equals = '\0';
    if (!overrides_parse_type(equals + 1, "--tensor-type", &o->dtype, err)) return false;
    if (!(o->name = gguf_alloc(strlen(o->pattern), 1, err))) return false;
    if (!spells_name(o->pattern, o->name)) return add_search(list, o, err);
    uint32_t earlier;
    return gguf_strmap_add(&list->names, gguf_str_of(o->name), (uint32_t)list->count - 1, &earlier, err) &&
           (earlier == GGUF_STRMAP_NONE || add_search(list, o, err));
}

bool overrides_add_file(overrides *list, const char *path, gguf_env *env, gguf_error *err) {
    static const char blank[] = " \t\r\n";
    gguf_buffer text = { 0 };
    bool ok =
        gguf_text_read(path, &text, env, err) &&
        (text.data[strspn(text.data, blank)] ||
         gguf_fail(err, GGUF_ERR_FORMAT, "it is empty; list PATTERN=TYPE in it, such as ffn_down=q6_k"));
    for (const char *at = text.data; ok && *(at += strspn(at, blank)); at += strcspn(at, blank))
        ok = overrides_add(list, (gguf_str){ at, strcspn(at, blank) }, err);
    gguf_buffer_free(&text);
    return ok || gguf_fail_in_file(err, path);
}

static size_t find_name(const overrides *list, const char *name) {
    char lower[MAX_NAME];
    size_t length = strlen(name);
    if (length > sizeof lower) return GGUF_STRMAP_NONE;
    for (size_t i = 0; i < length; i++) lower[i] = (char)tolower((unsigned char)name[i]);
    return gguf_strmap_find(&list->names, (gguf_str){ lower, length });
}

static gguf_dtype apply(struct override *o, const gguf_tensor *tensor, gguf_dtype first) {
    if ((o->dtype != tensor->dtype && !gguf_tensor_is_quantizable(tensor)) ||
        (o->code &&
         pcre2_match(o->code, (PCRE2_SPTR)tensor->name, PCRE2_ZERO_TERMINATED, 0, 0, o->match, NULL) < 0))
        return first;
    o->used = true;
    if (first == GGUF_DTYPE_COUNT) first = o->dtype;
    o->wins |= first == o->dtype;
    return first;
}

gguf_dtype overrides_match(overrides *list, const gguf_tensor *tensor, gguf_dtype first) {
    size_t named = find_name(list, tensor->name), i = 0;
    while (i < list->search_count && list->searches[i] < named)
        first = apply(&list->items[list->searches[i++]], tensor, first);
    if (named != GGUF_STRMAP_NONE) first = apply(&list->items[named], tensor, first);
    while (i < list->search_count) first = apply(&list->items[list->searches[i++]], tensor, first);
    return first;
}

bool overrides_check_used(const overrides *list, const gguf_env *env, gguf_error *err) {
    for (size_t i = 0; i < list->count; i++)
        if (!list->items[i].used)
            return gguf_fail(err, GGUF_ERR_ARGUMENT,
                             "the --tensor-type pattern \"%s\" matches no tensor that can be quantized; "
                             "--dry-run lists the names",
                             list->items[i].pattern);
    for (size_t i = 0; i < list->count; i++)
        if (!list->items[i].wins)
            gguf_note(env,
                      "the --tensor-type pattern \"%s\" has no effect: an earlier one, "
                      "--token-embedding-type or --output-tensor-type decides for all that it matches",
                      list->items[i].pattern);
    return true;
}

void overrides_free(overrides *list) {
    for (size_t i = 0; i < list->count; i++) {
        pcre2_match_data_free(list->items[i].match);
        pcre2_code_free(list->items[i].code);
        free(list->items[i].pattern);
        free(list->items[i].name);
    }
    gguf_strmap_free(&list->names);
    free(list->searches);
    free(list->items);
    *list = (overrides){ 0 };
}
