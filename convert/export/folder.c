#include "convert/export/folder.h"

#include <dirent.h>
#include <errno.h>

#define MOST_SETTINGS_BYTES (256 * GGUF_MIB)

static gguf_outfile *add_entry(export_folder *folder, const char *path, bool is_folder, gguf_error *err) {
    gguf_outfile **entries =
        gguf_grow((void *)folder->entries, &folder->capacity, folder->count + 1, sizeof(gguf_outfile *), err);
    if (!entries) return NULL;
    folder->entries = entries;
    gguf_outfile *entry = (is_folder ? gguf_outfile_open_folder : gguf_outfile_open)(path, folder->env, err);
    if (!entry) return NULL;
    memmove((void *)(entries + 1), (void *)entries, folder->count++ * sizeof(gguf_outfile *));
    return entries[0] = entry;
}

bool export_folder_open(export_folder *folder, const char *path, gguf_error *err) {
    gguf_outfile *entry = add_entry(folder, path, true, err);
    if (entry) folder->path = gguf_outfile_inside(entry);
    return entry != NULL;
}

gguf_outfile *export_folder_add(export_folder *folder, const char *name, uint64_t size, gguf_error *err) {
    char *path = gguf_format(err, "%s/%s", folder->path, name);
    gguf_outfile *file = path ? add_entry(folder, path, false, err) : NULL;
    free(path);
    folder->files++;
    folder->bytes += size;
    return file && (!size || gguf_outfile_reserve(file, size, err)) ? file : NULL;
}

bool export_folder_put(export_folder *folder, const char *name, gguf_str content, gguf_error *err) {
    gguf_outfile *file = export_folder_add(folder, name, content.size, err);
    return file && gguf_outfile_write(file, 0, content.data, content.size, err);
}

/* The subfolders that transformers and sentence-transformers take settings from. */
static bool is_settings_folder(const char *name) {
    return strcmp(name, "additional_chat_templates") == 0 || gguf_ends_with(name, "Pooling");
}

static int is_setting(const struct dirent *entry) {
    static const char *const endings[] = { ".json", ".jinja", ".txt", ".model", ".py" };
    for (size_t i = 0; entry->d_name[0] != '.' && i < GGUF_COUNT_OF(endings); i++)
        if (gguf_ends_with(entry->d_name, endings[i])) return true;
    return false;
}

static int is_outer_setting(const struct dirent *entry) {
    const char *name = entry->d_name;
    bool is_about_weights = strcmp(name, "config.json") == 0 || strstr(name, ".index.") ||
                            gguf_starts_with(name, "quant") || gguf_starts_with(name, "hf_quant") ||
                            gguf_starts_with(name, "adapter_");
    return is_settings_folder(name) || (is_setting(entry) && !is_about_weights);
}

static bool copy_file(export_folder *folder, const char *path, gguf_error *err) {
    gguf_buffer content = { 0 };
    bool ok = gguf_read_whole(path, MOST_SETTINGS_BYTES, &content, folder->env, err) &&
              export_folder_put(folder, gguf_base_name(path), (gguf_str){ content.data, content.size }, err);
    gguf_buffer_free(&content);
    return ok;
}

typedef bool copier(export_folder *folder, const char *path, gguf_error *err);

static bool copy_each(export_folder *folder, const char *from, int (*is_wanted)(const struct dirent *),
                      copier *copy, gguf_error *err) {
    struct dirent **entries;
    int count = scandir(from, &entries, is_wanted, alphasort);
    if (count < 0) return gguf_fail_errno(err, errno, from, "list it");
    bool ok = true;
    for (int i = 0; i < count; i++) {
        char *path = ok ? gguf_format(err, "%s/%s", from, entries[i]->d_name) : NULL;
        ok = path && copy(folder, path, err);
        free(path);
        free(entries[i]);
    }
    free((void *)entries);
    return ok;
}

static bool copy_file_or_folder(export_folder *folder, const char *path, gguf_error *err) {
    if (!is_settings_folder(gguf_base_name(path))) return copy_file(folder, path, err);
    const char *outer = folder->path;
    char *inner = gguf_format(err, "%s/%s", outer, gguf_base_name(path));
    bool ok = inner && export_folder_open(folder, inner, err) &&
              copy_each(folder, path, is_setting, copy_file, err);
    folder->path = outer;
    free(inner);
    return ok;
}

bool export_folder_copy_settings(export_folder *folder, const char *checkpoint, gguf_error *err) {
    return copy_each(folder, checkpoint, is_outer_setting, copy_file_or_folder, err);
}

bool export_folder_commit(export_folder *folder, gguf_error *err) {
    return gguf_outfile_commit(folder->entries, folder->count, err);
}

void export_folder_close(export_folder *folder) {
    for (size_t i = 0; i < folder->count; i++) gguf_outfile_close(folder->entries[i]);
    free((void *)folder->entries);
}
