/* Sets a key from a user's KEY=[TYPE:]VALUE. */
#include <errno.h>
#include <float.h>
#include <math.h>

#include "libgguf/keys.h"

typedef union {
    uint64_t bits; /* Little-endian, so every narrower integer starts here too. */
    float f32;
    double f64;
    gguf_str text;
} scalar;

static bool is_real(gguf_kind kind) { return kind == GGUF_KIND_F32 || kind == GGUF_KIND_F64; }

static bool is_signed(gguf_kind kind) { return gguf_kind_name(kind)[0] == 'i'; }

static bool is_integer(gguf_kind kind) { return is_signed(kind) || gguf_kind_name(kind)[0] == 'u'; }

static bool parse_scalar(gguf_kind kind, const char *text, scalar *out) {
    if (kind == GGUF_KIND_STRING) {
        out->text = gguf_str_of(text);
        return true;
    }
    if (kind == GGUF_KIND_BOOL) {
        out->bits = strcmp(text, "true") == 0;
        return out->bits || strcmp(text, "false") == 0;
    }
    char *end;
    bool fits;
    uint64_t largest = UINT64_MAX >> (64 - 8 * gguf_kind_size(kind));
    errno = 0;
    if (is_real(kind)) {
        out->f64 = strtod(text, &end);
        fits = fabs(out->f64) <= (kind == GGUF_KIND_F32 ? FLT_MAX : DBL_MAX);
        if (fits && kind == GGUF_KIND_F32) {
            bool is_zero = out->f64 == 0;
            out->f32 = (float)out->f64;
            fits = is_zero || out->f32 != 0;
        }
    } else if (is_signed(kind)) {
        int64_t number = strtoll(text, &end, 10);
        out->bits = (uint64_t)number;
        fits = (number < 0 ? ~out->bits : out->bits) <= largest / 2;
    } else {
        out->bits = strtoull(text, &end, 10);
        fits = !strchr(text, '-') && out->bits <= largest;
    }
    return fits && end != text && !*end && !errno;
}

/* The types that llama.cpp's loader expects are u32, f32 and bool. */
static gguf_kind kind_by_spelling(const char *text) {
    static const gguf_kind tried[] = { GGUF_KIND_BOOL, GGUF_KIND_U32, GGUF_KIND_I32, GGUF_KIND_I64,
                                       GGUF_KIND_F32 };
    scalar ignored;
    for (size_t i = 0; i < GGUF_COUNT_OF(tried); i++)
        if (parse_scalar(tried[i], text, &ignored)) return tried[i];
    return GGUF_KIND_STRING;
}

static bool take_prefix(const char **text, const char *type) {
    if (!gguf_starts_with(*text, type) || (*text)[strlen(type)] != ':') return false;
    *text += strlen(type) + 1;
    return true;
}

/* Consumes "TYPE:", if there is one. "int" and "float" keep the width that the key has. */
static gguf_kind choose_kind(const char *name, const char **text, const gguf_value *old) {
    static const char *const text_keys[] = { ".name",    ".version",  ".author",   ".description",
                                             ".license", ".basename", ".finetune", ".size_label" };
    for (gguf_kind kind = 0; kind < GGUF_KIND_COUNT; kind++)
        if (kind != GGUF_KIND_ARRAY && take_prefix(text, gguf_kind_name(kind))) return kind;
    if (take_prefix(text, "string")) return GGUF_KIND_STRING;
    if (take_prefix(text, "float")) return old && is_real(old->kind) ? old->kind : GGUF_KIND_F32;
    if (take_prefix(text, "int")) {
        gguf_kind spelled = kind_by_spelling(*text);
        return old && is_integer(old->kind) ? old->kind : is_integer(spelled) ? spelled : GGUF_KIND_U32;
    }
    if (old) return old->kind;
    for (size_t i = 0; i < GGUF_COUNT_OF(text_keys); i++)
        if (gguf_starts_with(name, "general.") && gguf_ends_with(name, text_keys[i])) return GGUF_KIND_STRING;
    return kind_by_spelling(*text);
}

bool gguf_item_parse(gguf_kind kind, const char *text, void *item) {
    scalar value;
    if (kind == GGUF_KIND_ARRAY || !parse_scalar(kind, text, &value)) return false;
    memcpy(item, &value, gguf_kind_size(kind));
    return true;
}

bool gguf_key_check_editable(const char *name, const char *action, gguf_error *err) {
    return (!gguf_starts_with(name, "split.") && strcmp(name, "general.alignment") != 0) ||
           gguf_fail(err, GGUF_ERR_ARGUMENT, "it describes the file's layout, and cannot be %s", action);
}

/* Cuts a final "[INDEX]" off `name`. */
static bool take_index(char *name, size_t *index) {
    char *open = strrchr(name, '[');
    size_t digits = open ? strspn(open + 1, "0123456789") : 0;
    if (!digits || strcmp(open + 1 + digits, "]") != 0) return false;
    *index = (size_t)strtoull(open + 1, NULL, 10);
    *open = '\0';
    return true;
}

static bool assign_item(gguf_keys *keys, const char *name, size_t index, const char *text, gguf_error *err) {
    const gguf_value *old = gguf_keys_find(keys, name);
    if (!old || !old->is_array || index >= old->count)
        return gguf_fail(err, GGUF_ERR_ARGUMENT, "it has no item %zu; gguf-inspect --keys lists the arrays",
                         index);
    size_t size = gguf_kind_size(old->kind);
    char *items = gguf_alloc(old->count, size, err);
    if (!items) return false;
    memcpy(items, old->items, old->count * size);
    take_prefix(&text, gguf_kind_name(old->kind));
    bool ok = gguf_item_parse(old->kind, text, items + index * size) ||
              gguf_fail(err, GGUF_ERR_ARGUMENT, "\"%s\" is not a value of type %s", text,
                        gguf_kind_name(old->kind));
    if (ok) gguf_keys_set_array(keys, name, old->kind, items, old->count);
    free(items);
    return ok && gguf_keys_finish(keys, err);
}

static bool assign(gguf_keys *keys, char *name, const char *text, gguf_error *err) {
    size_t index;
    const gguf_value *old = gguf_keys_find(keys, name);
    if (!gguf_key_check_editable(name, "set", err)) return false;
    if (!old && take_index(name, &index)) return assign_item(keys, name, index, text, err);
    if (old && old->is_array)
        return gguf_fail(
            err, GGUF_ERR_ARGUMENT,
            "it holds an array; set one item as KEY[INDEX]=VALUE, or give gguf-edit a JSON list");
    scalar value;
    gguf_kind kind = choose_kind(name, &text, old);
    if (!parse_scalar(kind, text, &value))
        return gguf_fail(err, GGUF_ERR_ARGUMENT,
                         "\"%s\" is not a value of type %s; to change the type, write KEY=TYPE:VALUE", text,
                         gguf_kind_name(kind));
    gguf_keys_set(keys, name, gguf_scalar(kind, &value));
    return gguf_keys_finish(keys, err);
}

bool gguf_keys_assign(gguf_keys *keys, const char *assignment, gguf_error *err) {
    const char *equals = strchr(assignment, '=');
    if (!equals || equals == assignment)
        return gguf_fail(err, GGUF_ERR_ARGUMENT, "--set takes KEY=[TYPE:]VALUE, not \"%s\"", assignment);
    char *name = gguf_arena_copy(&keys->arena, assignment, (size_t)(equals - assignment), err);
    return name && (assign(keys, name, equals + 1, err) || gguf_fail_in_key(err, name));
}
