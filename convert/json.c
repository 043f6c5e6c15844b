#include "convert/json.h"

#include <ctype.h>
#include <math.h>
#include <pthread.h>

#include "convert/folder.h"
#include "libgguf/support/infile.h"
#include "libgguf/support/json_scanner.h"
#include "libgguf/support/text.h"

/* cJSON has no spelling for NaN, so it passes through as this string, which valid UTF-8 never has. */
#define NAN_STAND_IN "\xc0\x81"

/* A value takes about 100 bytes in cJSON's tree, however short its text. */
enum { MOST_VALUES = 1 << 22, MOST_DEPTH = 500 };

/* Rewrites the few spellings that cJSON cannot take. Lines keep their numbers. */
typedef struct {
    const char *copied; /* The text before this is in `out`. */
    gguf_buffer out;    /* Stays empty if there is nothing to rewrite. */
    size_t values;
    ptrdiff_t deepest;
} rewriter;

static void replace(rewriter *r, const char *at, size_t length, gguf_str with) {
    gguf_buffer_append(&r->out, r->copied, (size_t)(at - r->copied));
    gguf_buffer_append(&r->out, with.data, with.size);
    r->copied = at + length;
}

/* The value of the \uXXXX at `at`, or -1. */
static long escaped_unit(const char *at, const char *end) {
    char digits[5] = { 0 };
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u') return -1;
    for (int i = 0; i < 4; i++) {
        digits[i] = at[2 + i];
        if (!isxdigit((unsigned char)digits[i])) return -1;
    }
    return strtol(digits, NULL, 16);
}

static bool is_high_surrogate(long unit) { return unit >= 0xD800 && unit < 0xDC00; }
static bool is_low_surrogate(long unit) { return unit >= 0xDC00 && unit < 0xE000; }

/* Returns the length of the escape at `at`, or 0 if it is malformed. */
static size_t rewrite_escape(rewriter *r, const char *at, const char *end) {
    if (at[1] != 'u') return 2;
    long unit = escaped_unit(at, end);
    char bytes[4];
    if (is_high_surrogate(unit) && is_low_surrogate(escaped_unit(at + 6, end))) return 12;
    if (is_high_surrogate(unit) || is_low_surrogate(unit)) /* Encoded, so that it stays distinct. */
        replace(r, at, 6, (gguf_str){ bytes, gguf_utf8_encode((uint32_t)unit, bytes) });
    if (unit == 0) replace(r, at, 6, gguf_str_of(JSON_NUL));
    return unit < 0 ? 0 : 6;
}

/* Returns the place of a malformed escape, or NULL. */
static const char *rewrite_string(rewriter *r, gguf_str string) {
    for (const char *at = string.data, *end = at + string.size; end - at >= 2;) {
        size_t length = *at == '\\' ? rewrite_escape(r, at, end) : 1;
        if (!length) return at;
        at += length;
    }
    return NULL;
}

static void rewrite_word(rewriter *r, gguf_str word) {
    static const char *const spellings[][2] = {
        { "NaN", "\"" NAN_STAND_IN "\"" },
        { "Infinity", "1e999" },
        { "-Infinity", "-1e999" },
    };
    for (size_t i = 0; i < GGUF_COUNT_OF(spellings); i++)
        if (json_starts_with(word, spellings[i][0][0]) && gguf_str_equal(word, gguf_str_of(spellings[i][0])))
            replace(r, word.data, word.size, gguf_str_of(spellings[i][1]));
}

/* Returns the place of a NUL or a malformed escape, where cJSON would silently cut a string; or NULL. */
static const char *rewrite(rewriter *r, gguf_str text) {
    const char *fault = memchr(text.data, '\0', text.size);
    json_scanner s = json_scan(text);
    for (gguf_str token; !fault && (token = json_scan_token(&s)).size;) {
        char first = token.data[0];
        r->values += first == ',' || first == '[' || first == '{';
        r->deepest = GGUF_MAX(r->deepest, s.depth);
        if (first == '"')
            fault = rewrite_string(r, token);
        else
            rewrite_word(r, token);
    }
    if (r->out.size) replace(r, s.end, 0, gguf_str_of(""));
    return fault;
}

static bool drop_overridden_members(cJSON *object, gguf_error *err) {
    gguf_strmap seen = { 0 };
    bool ok = true;
    /* From last to first. The first member's `prev` is the last. */
    for (cJSON *member = object->child->prev, *before; ok && member; member = before) {
        uint32_t later;
        before = member == object->child ? NULL : member->prev;
        ok = gguf_strmap_add(&seen, gguf_str_of(member->string), 0, &later, err);
        if (ok && later != GGUF_STRMAP_NONE) cJSON_Delete(cJSON_DetachItemViaPointer(object, member));
    }
    gguf_strmap_free(&seen);
    return ok;
}

/* MOST_DEPTH limits this recursion. */
static bool correct_tree(cJSON *item, gguf_error *err) {
    if (cJSON_IsString(item) && strcmp(item->valuestring, NAN_STAND_IN) == 0) {
        item->type = cJSON_Number;
        item->valuedouble = NAN;
    }
    if (cJSON_IsObject(item) && item->child && !drop_overridden_members(item, err)) return false;
    for (cJSON *child = item->child; child; child = child->next)
        if (!correct_tree(child, err)) return false;
    return true;
}

static void refuse_syntax(gguf_str text, const char *fault, gguf_error *err) {
    const char *meaning = text.size && text.data[0] == '{' ? NULL : gguf_identify_bytes(text.data, text.size);
    size_t line = 1;
    for (const char *at = text.data; at < fault; at++) line += *at == '\n';
    if (meaning && !gguf_starts_with(meaning, "JSON"))
        gguf_error_set(err, GGUF_ERR_FORMAT, "not JSON: it is %s", meaning);
    else
        gguf_error_set(err, GGUF_ERR_FORMAT,
                       "its JSON is invalid or cut short in line %zu; mend it, or download it again", line);
}

/* cJSON does not say why it failed, so its allocator does. */
static _Thread_local bool is_out_of_memory;

static void *allocate(size_t size) {
    void *block = malloc(size);
    is_out_of_memory |= !block;
    return block;
}

static void set_allocator(void) { cJSON_InitHooks(&(cJSON_Hooks){ .malloc_fn = allocate, .free_fn = free }); }

static cJSON *parse_rewritten(gguf_str text, gguf_error *err) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_allocator);
    is_out_of_memory = false;
    const char *stop = text.data, *end = text.data + text.size;
    cJSON *root = cJSON_ParseWithLengthOpts(text.data, text.size, &stop, false);
    while (root && stop < end && isspace((unsigned char)*stop)) stop++;
    if (!root && is_out_of_memory)
        (void)gguf_fail_memory(err);
    else if (!root || stop < end)
        refuse_syntax(text, stop, err);
    else if (correct_tree(root, err))
        return root;
    cJSON_Delete(root);
    return NULL;
}

cJSON *json_parse_any(gguf_str text, const char *name, gguf_error *err) {
    if (!text.size) text.data = "";
    rewriter r = { .copied = text.data };
    const char *fault = rewrite(&r, text);
    cJSON *root = NULL;
    if (fault)
        refuse_syntax(text, fault, err);
    else if (r.values > MOST_VALUES || r.deepest > MOST_DEPTH)
        gguf_error_set(err, GGUF_ERR_FORMAT,
                       "its JSON passes the limit of %d %s; check that it is the right file",
                       r.deepest > MOST_DEPTH ? MOST_DEPTH : MOST_VALUES,
                       r.deepest > MOST_DEPTH ? "levels of nesting" : "values");
    else if (gguf_buffer_finish(&r.out, err))
        root = parse_rewritten(r.out.size ? (gguf_str){ r.out.data, r.out.size } : text, err);
    gguf_buffer_free(&r.out);
    if (!root) gguf_error_set_file(err, name);
    return root;
}

cJSON *json_parse(gguf_str text, const char *name, gguf_error *err) {
    cJSON *root = json_parse_any(text, name, err);
    if (!root || cJSON_IsObject(root)) return root;
    cJSON_Delete(root);
    gguf_error_set(err, GGUF_ERR_FORMAT, "its JSON is not an object; check that it is the right file");
    gguf_error_set_file(err, name);
    return NULL;
}

cJSON *json_read(const char *path, gguf_env *env, gguf_error *err) {
    gguf_buffer text = { 0 };
    if (!gguf_settings_read(path, &text, env, err)) return NULL;
    cJSON *root = json_parse((gguf_str){ text.data, text.size }, path, err);
    gguf_buffer_free(&text);
    return root;
}

bool json_read_optional(const char *folder, const char *name, cJSON **out, gguf_env *env, gguf_error *err) {
    *out = NULL;
    if (!hf_folder_has(folder, name)) return true;
    char *path = gguf_format(err, "%s/%s", folder, name);
    if (path) *out = json_read(path, env, err);
    free(path);
    return *out != NULL;
}

const cJSON *json_member(const cJSON *object, const char *name) {
    const cJSON *member = cJSON_IsObject(object) ? cJSON_GetObjectItemCaseSensitive(object, name) : NULL;
    return cJSON_IsNull(member) ? NULL : member;
}

const char *json_text(const cJSON *object, const char *name, const char *fallback) {
    const cJSON *member = json_member(object, name);
    return member && cJSON_IsString(member) ? member->valuestring : fallback;
}

bool json_integer(const cJSON *item, int64_t *out) {
    /* From 2^53 on, the number in the text may have been rounded. */
    if (!cJSON_IsNumber(item) || !(fabs(item->valuedouble) < 0x1p53)) return false;
    if (item->valuedouble != floor(item->valuedouble)) return false;
    *out = (int64_t)item->valuedouble;
    return true;
}

gguf_str json_restore_nuls(const char *text, char *out) {
    size_t size = 0;
    while (*text) {
        bool is_nul = gguf_starts_with(text, JSON_NUL);
        out[size++] = (char)(is_nul ? '\0' : *text);
        text += is_nul ? strlen(JSON_NUL) : 1;
    }
    out[size] = '\0';
    return (gguf_str){ out, size };
}

json_shown json_show(const cJSON *item) {
    json_shown shown = { "missing" };
    if (cJSON_IsNumber(item) && !isfinite(item->valuedouble)) /* cJSON would print null. */
        return isnan(item->valuedouble) ? (json_shown){ "NaN" }
               : item->valuedouble > 0  ? (json_shown){ "Infinity" }
                                        : (json_shown){ "-Infinity" };
    if (item && !cJSON_PrintPreallocated((cJSON *)item, shown.text, sizeof shown.text, false))
        shown = (json_shown){ "a long value" };
    return shown;
}
