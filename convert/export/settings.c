#include "convert/export/settings.h"

#include <errno.h>
#include <sys/stat.h>

#include "convert/export/files.h"
#include "convert/export/paths.h"
#include "convert/folder.h"
#include "convert/json.h"
#include "libgguf/support/text.h"

#define IDENTIFIER "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

typedef struct {
    export_folder *folder;
    const char *checkpoint;
    gguf_buffer modules; /* Of Python, that are still to be copied. Each name ends with a NUL. */
} copier;

static bool put_as_private(const copier *c, const char *name, const gguf_buffer *content, gguf_error *err) {
    char *path = gguf_format(err, "%s/%s", c->checkpoint, name);
    struct stat status;
    bool ok = path && (stat(path, &status) == 0 || gguf_fail_errno(err, errno, path, "open it")) &&
              export_folder_put(c->folder, name, (gguf_str){ content->data, content->size },
                                (status.st_mode & EXPORT_ANY_ACCESS) | S_IRUSR | S_IWUSR, err);
    free(path);
    return ok;
}

/* If `text` starts with a module's name, and then one of the characters `ends`. */
static void add_module(copier *c, const char *text, const char *ends) {
    size_t length = strspn(text, IDENTIFIER);
    if (!length || !text[length] || !strchr(ends, text[length])) return;
    gguf_buffer_append(&c->modules, text, length);
    gguf_buffer_append(&c->modules, ".py", sizeof ".py");
}

/* A class is "MODULE.CLASS". One of another repository is "ORG/NAME--MODULE.CLASS", and needs no file here.
 */
static void add_classes(copier *c, const cJSON *auto_map) {
    for (const cJSON *entry = auto_map ? auto_map->child : NULL; entry; entry = entry->next)
        for (const cJSON *item = entry->child ? entry->child : entry; item;
             item = item == entry ? NULL : item->next)
            if (cJSON_IsString(item) && !strstr(item->valuestring, "--"))
                add_module(c, item->valuestring, ".");
}

/* The files beside it that a module imports. */
static void add_imports(copier *c, const char *code) {
    static const char *const starts[] = { "from .", "from . import " };
    for (size_t i = 0; i < GGUF_COUNT_OF(starts); i++)
        for (const char *at = code; (at = strstr(at, starts[i]));)
            add_module(c, at += strlen(starts[i]), " \r\n");
}

static bool copy_module(copier *c, const char *name, gguf_error *err) {
    if (export_folder_has(c->folder, name) || !hf_folder_has(c->checkpoint, name)) return true;
    gguf_buffer code = { 0 };
    char *path = gguf_format(err, "%s/%s", c->checkpoint, name);
    bool ok = path && gguf_read_whole(path, GGUF_MAX_SETTINGS_BYTES, &code, c->folder->env, err) &&
              put_as_private(c, name, &code, err);
    if (ok && code.size) add_imports(c, code.data); /* This may move `name`. */
    gguf_buffer_free(&code);
    free(path);
    return ok;
}

static bool copy_modules(copier *c, gguf_error *err) {
    for (size_t at = 0; at < c->modules.size && !c->modules.failed; at += strlen(c->modules.data + at) + 1)
        if (!copy_module(c, c->modules.data + at, err)) return false;
    return gguf_buffer_finish(&c->modules, err);
}

bool export_settings_put(export_folder *folder, const char *checkpoint, const char *name, const char *text,
                         gguf_error *err) {
    copier c = { folder, checkpoint };
    gguf_buffer clean = { 0 };
    char *path = gguf_format(err, "%s/%s", checkpoint, name);
    cJSON *json = path ? json_parse(gguf_str_of(text), path, err) : NULL;
    if (json) export_drop_paths(text, &clean);
    add_classes(&c, json_member(json, "auto_map"));
    bool ok = json && gguf_buffer_finish(&clean, err) && put_as_private(&c, name, &clean, err) &&
              copy_modules(&c, err);
    cJSON_Delete(json);
    gguf_buffer_free(&clean);
    gguf_buffer_free(&c.modules);
    free(path);
    return ok;
}

static bool copy_file(void *context, const export_file *file, gguf_error *err) {
    const copier *c = context;
    if (file->kind & EXPORT_FOLDER) return true;
    gguf_buffer content = { 0 };
    bool ok = file->kind & EXPORT_HAS_PATHS
                  ? gguf_settings_read(file->path, &content, c->folder->env, err) &&
                        export_settings_put(c->folder, c->checkpoint, file->name, content.data, err)
                  : gguf_read_whole(file->path, GGUF_MAX_SETTINGS_BYTES, &content, c->folder->env, err) &&
                        put_as_private(c, file->name, &content, err);
    gguf_buffer_free(&content);
    return ok;
}

bool export_settings_copy(export_folder *folder, const char *checkpoint, unsigned kinds, gguf_error *err) {
    return export_files_visit(checkpoint, kinds, true, copy_file, &(copier){ folder, checkpoint }, err);
}
