/* A line is "KIND  DIGEST  PATH:TENSOR", or ends after PATH for the whole model. */
#include "inspect/show/manifest.h"

#include <strings.h>

#include "convert/lines.h"
#include "libgguf/support/show.h"
#include "libgguf/support/text.h"

static bool append(inspect_manifest *m, inspect_manifest_line line, gguf_error *err) {
    inspect_manifest_line *lines = gguf_grow(m->lines, &m->capacity, m->count + 1, sizeof *lines, err);
    if (!lines) return false;
    m->lines = lines;
    lines[m->count++] = line;
    return true;
}

static char *take_word(char **at) {
    char *word = *at + strspn(*at, " \t"), *end = word + strcspn(word, " \t");
    *at = end + strspn(end, " \t");
    *end = '\0';
    return word;
}

static gguf_str without_trailing_space(gguf_str text) {
    while (text.size && (text.data[text.size - 1] == ' ' || text.data[text.size - 1] == '\t')) text.size--;
    return text;
}

typedef struct {
    const gguf_source *source;
    /* Names as --hash prints them, less the trailing spaces that editors add and remove. */
    const char *path;
    gguf_strmap tensors;
    gguf_arena arena;
} printed_names;

static const char *keep_printed(printed_names *names, const char *name, gguf_error *err) {
    gguf_buffer text = { 0 };
    char escape[4];
    for (gguf_str rest = gguf_str_of(name); rest.size;) {
        gguf_str shown = show_next(&rest, escape);
        gguf_buffer_append(&text, shown.data, shown.size);
    }
    const char *kept = NULL;
    if (gguf_buffer_finish(&text, err))
        kept = gguf_arena_copy(&names->arena, text.data,
                               without_trailing_space((gguf_str){ text.data, text.size }).size, err);
    gguf_buffer_free(&text);
    return kept;
}

static bool list_printed_names(printed_names *names, gguf_error *err) {
    for (uint32_t i = 0; i < names->source->tensor_count; i++) {
        const char *name = keep_printed(names, names->source->tensors[i].name, err);
        if (!name || !gguf_strmap_add(&names->tensors, gguf_str_of(name), i, NULL, err)) return false;
    }
    return (names->path = keep_printed(names, names->source->path, err)) != NULL;
}

/* llama-gguf-hash prints a name as it is. */
static const char *tensor_printed_as(const printed_names *names, const char *text) {
    const gguf_tensor *exact = gguf_source_tensor(names->source, text);
    if (exact) return exact->name;
    uint32_t index = gguf_strmap_find(&names->tensors, without_trailing_space(gguf_str_of(text)));
    return index == GGUF_STRMAP_NONE ? NULL : names->source->tensors[index].name;
}

/* A path may hold colons too. Returns the tensor's name, cut off from the path, or NULL. */
static const char *take_tensor(char *label, const printed_names *names) {
    const char *tensor = NULL;
    char *colon = strchr(label, ':'), *last = strrchr(label, ':');
    while (colon && !(tensor = tensor_printed_as(names, colon + 1))) colon = strchr(colon + 1, ':');
    label[without_trailing_space(gguf_str_of(label)).size] = '\0';
    if (!colon && last && !strpbrk(last, "/\\") && !gguf_ends_with(last, ".gguf") &&
        strcmp(label, names->path) != 0) {
        colon = last;
        tensor = last + 1;
    }
    if (colon) *colon = '\0';
    return tensor;
}

static bool parse_line(inspect_manifest *m, char *text, size_t number, const printed_names *names,
                       gguf_error *err) {
    static const size_t digits[INSPECT_HASH_COUNT] = { 16, GGUF_SHA1_DIGITS, GGUF_SHA256_DIGITS };
    const char *name = take_word(&text), *digest = take_word(&text);
    if (!*name || *name == '#' || strcasecmp(name, "uuid") == 0) return true;
    for (inspect_hash_kind kind = 0; kind < INSPECT_HASH_COUNT; kind++)
        if (strcasecmp(name, inspect_hash_name(kind)) == 0 && strlen(digest) == digits[kind] && *text &&
            strspn(digest, "0123456789abcdefABCDEF") == digits[kind])
            return append(
                m,
                (inspect_manifest_line){
                    .kind = kind, .digest = digest, .path = text, .tensor = take_tensor(text, names) },
                err);
    return gguf_fail(err, GGUF_ERR_FORMAT, "line %zu is not \"KIND DIGEST PATH[:TENSOR]\"; %s", number,
                     strlen(name) == GGUF_SHA256_DIGITS
                         ? "check hashes of whole files with `sha256sum -c`"
                         : "give the saved output of --hash or llama-gguf-hash");
}

/* 2 for the same path, 1 for the same file name, and otherwise 0. The manifest may come from Windows. */
static int likeness(const char *listed, const char *path) {
    const char *name = gguf_base_name(listed), *backslash = strrchr(name, '\\');
    return !strcmp(listed, path) + (!strcmp(name, gguf_base_name(path)) ||
                                    (backslash && !strcmp(backslash + 1, gguf_base_name(path))));
}

/* A manifest may cover several models. */
static bool keep_one_model(inspect_manifest *m, const char *path, gguf_error *err) {
    if (!m->count) return gguf_fail(err, GGUF_ERR_FORMAT, "it holds no hash; make it with --hash");
    const char *best = m->lines[0].path;
    for (size_t i = 0; i < m->count; i++)
        if (likeness(m->lines[i].path, path) > likeness(best, path)) best = m->lines[i].path;
    size_t kept = 0;
    for (size_t i = 0; i < m->count; i++)
        if (strcmp(m->lines[i].path, best) == 0) m->lines[kept++] = m->lines[i];
    if (kept < m->count && !likeness(best, path))
        return gguf_fail(err, GGUF_ERR_ARGUMENT,
                         "it lists several models, and none is called %s; keep only the lines of one",
                         gguf_base_name(path));
    m->count = kept;
    return true;
}

bool inspect_manifest_read(inspect_manifest *m, const char *path, const gguf_source *source,
                           bool wanted[INSPECT_HASH_COUNT], gguf_env *env, gguf_error *err) {
    printed_names names = { source };
    bool ok = list_printed_names(&names, err) && gguf_text_read(path, &m->text, env, err);
    if (ok) hf_lines_unify_ends(&m->text);
    size_t number = 1;
    for (char *line = m->text.data, *end; ok && line; line = end ? end + 1 : NULL, number++) {
        end = strchr(line, '\n');
        if (end) *end = '\0';
        ok = parse_line(m, line, number, &names, err);
    }
    ok = ok && keep_one_model(m, names.path, err);
    for (size_t i = 0; ok && i < m->count; i++) wanted[m->lines[i].kind] = true;
    gguf_strmap_free(&names.tensors);
    gguf_arena_free(&names.arena);
    return ok || gguf_fail_in_file(err, path);
}

bool inspect_manifest_check(inspect_manifest *m, const gguf_source *source, const inspect_hashes *hashes,
                            gguf_error *err) {
    size_t whole = source->tensor_count;
    bool *is_listed = gguf_alloc(whole + 1, sizeof *is_listed, err), ok = is_listed != NULL;
    for (inspect_manifest_line *line = m->lines; ok && line < m->lines + m->count; line++) {
        const gguf_tensor *tensor = line->tensor ? gguf_source_tensor(source, line->tensor) : NULL;
        size_t index = tensor ? (size_t)(tensor - source->tensors) : whole;
        if (line->tensor && !tensor) {
            line->problem = "missing";
            continue;
        }
        is_listed[index] = true;
        if (strcasecmp(line->digest, hashes->digests[line->kind][index].text) != 0) line->problem = "differs";
    }
    for (size_t i = 0; ok && !is_listed[whole] && i < whole; i++)
        ok = is_listed[i] ||
             append(m,
                    (inspect_manifest_line){ m->lines[0].kind, .tensor = source->tensors[i].name,
                                             .problem = "unlisted" },
                    err);
    for (size_t i = 0; i < m->count; i++) m->failures += m->lines[i].problem != NULL;
    free(is_listed);
    return ok;
}

void inspect_manifest_free(inspect_manifest *m) {
    gguf_buffer_free(&m->text);
    free(m->lines);
}

void inspect_print_manifest(FILE *stream, const inspect_manifest *m) {
    for (const inspect_manifest_line *line = m->lines; line < m->lines + m->count; line++) {
        if (!line->problem) continue;
        fprintf(stream, "%-8s  %-6s  ", line->problem, inspect_hash_name(line->kind));
        show_escaped(stream, gguf_str_of(line->tensor ? line->tensor : "(all tensors, in order)"));
        fputc('\n', stream);
    }
    if (m->failures)
        fprintf(stream, "%zu of %zu hashes fail: these are not the manifest's weights\n", m->failures,
                m->count);
    else
        fprintf(stream, "all %zu hashes match the manifest\n", m->count);
}

void inspect_json_manifest(json_writer *json, const inspect_manifest *m) {
    json_begin_object(json, "manifest");
    json_put_uint(json, "checked", m->count);
    json_begin_array(json, "failures");
    for (const inspect_manifest_line *line = m->lines; line < m->lines + m->count; line++) {
        if (!line->problem) continue;
        json_begin_object(json, NULL);
        json_put_text(json, "hash", inspect_hash_name(line->kind));
        if (line->tensor) json_put_text(json, "tensor", line->tensor);
        json_put_text(json, "problem", line->problem);
        json_end_object(json);
    }
    json_end_array(json);
    json_end_object(json);
}
