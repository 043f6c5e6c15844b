#include "convert/export/folder.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "convert/export/files.h"
#include "convert/folder.h"
#include "convert/lora/adapter.h"

/* Takes ownership of `entry`, which may be NULL after a failure. */
static bool keep(export_folder *folder, gguf_outfile *entry, gguf_error *err) {
    if (!entry) return false;
    gguf_outfile **entries =
        gguf_grow((void *)folder->entries, &folder->capacity, folder->count + 1, sizeof(gguf_outfile *), err);
    if (!entries) {
        gguf_outfile_close(entry);
        return false;
    }
    folder->entries = entries;
    memmove((void *)(entries + 1), (void *)entries, folder->count++ * sizeof(gguf_outfile *));
    entries[0] = entry;
    return true;
}

static bool refuse(const char *path, const char *problem, gguf_error *err) {
    gguf_error_set(err, GGUF_ERR_ARGUMENT, "%s", problem);
    return gguf_fail_in_file(err, path);
}

bool export_folder_open(export_folder *folder, const char *path, gguf_error *err) {
    folder->is_old = access(path, F_OK) == 0;
    if (!keep(folder, gguf_outfile_open_folder(path, folder->env, err), err)) return false;
    folder->path = gguf_outfile_inside(folder->entries[0]);
    return !hf_folder_has(folder->path, LORA_CONFIG) ||
           refuse(
               path,
               "it holds an adapter, which transformers would apply to the new model; choose another folder",
               err);
}

bool export_folder_has(const export_folder *folder, const char *name) {
    return gguf_strmap_find(&folder->names, gguf_str_of(name)) != GGUF_STRMAP_NONE;
}

/* Gives the newest entry its name. */
static bool name_entry(export_folder *folder, gguf_str name, gguf_error *err) {
    name.data = gguf_arena_copy(&folder->memory, name.data, name.size, err);
    return name.data && gguf_strmap_add(&folder->names, name, (uint32_t)folder->count, NULL, err);
}

/* Where the files of a subfolder go, which is opened the first time. */
static const char *inside(export_folder *folder, gguf_str name, gguf_error *err) {
    uint32_t number = gguf_strmap_find(&folder->names, name);
    if (number != GGUF_STRMAP_NONE) return gguf_outfile_inside(folder->entries[folder->count - number]);
    char *path = gguf_format(err, "%s/%.*s", folder->path, (int)name.size, name.data);
    struct stat status;
    bool ok = path &&
              (lstat(path, &status) != 0 || !S_ISLNK(status.st_mode) ||
               refuse(path, "it is a link to a folder that another model may use; remove the link", err)) &&
              keep(folder, gguf_outfile_open_folder(path, folder->env, err), err) &&
              name_entry(folder, name, err);
    free(path);
    return ok ? gguf_outfile_inside(folder->entries[0]) : NULL;
}

gguf_outfile *export_folder_add(export_folder *folder, const char *name, uint64_t size, mode_t access,
                                gguf_error *err) {
    const char *base = gguf_base_name(name);
    const char *parent =
        base == name ? folder->path : inside(folder, (gguf_str){ name, (size_t)(base - name) - 1 }, err);
    char *path = parent ? gguf_format(err, "%s/%s", parent, base) : NULL;
    bool ok = path && keep(folder, gguf_outfile_open_entry(path, access, folder->env, err), err) &&
              name_entry(folder, gguf_str_of(name), err) &&
              (!size || gguf_outfile_reserve(folder->entries[0], size, err));
    free(path);
    folder->files++;
    folder->bytes += size;
    return ok ? folder->entries[0] : NULL;
}

bool export_folder_put(export_folder *folder, const char *name, gguf_str content, mode_t access,
                       gguf_error *err) {
    gguf_outfile *file = export_folder_add(folder, name, content.size, access, err);
    return file && gguf_outfile_write(file, 0, content.data, content.size, err);
}

typedef struct {
    const export_folder *folder;
    gguf_buffer paths; /* Each ends with a NUL. */
} leftovers;

static bool add_leftover(void *context, const export_file *file, gguf_error *err) {
    leftovers *earlier = context;
    struct stat status;
    if (lstat(file->path, &status) != 0) return gguf_fail_errno(err, errno, file->path, "open it");
    if (export_folder_has(earlier->folder, file->name) || S_ISDIR(status.st_mode)) return true;
    gguf_buffer_append(&earlier->paths, file->path, strlen(file->path) + 1);
    return !gguf_env_is_input(earlier->folder->env, &status) ||
           refuse(file->path, "it is an input, which is never removed; choose another folder", err);
}

bool export_folder_commit(export_folder *folder, gguf_error *err) {
    leftovers earlier = { folder };
    unsigned kinds = EXPORT_SETTING | EXPORT_WEIGHTS | (folder->keeps_tokenizer ? 0 : EXPORT_TOKENIZER);
    bool ok =
        (!folder->is_old || export_files_visit(folder->path, kinds, false, add_leftover, &earlier, err)) &&
        gguf_buffer_finish(&earlier.paths, err) && gguf_outfile_commit(folder->entries, folder->count, err);
    for (size_t at = 0; ok && at < earlier.paths.size; at += strlen(earlier.paths.data + at) + 1) {
        const char *path = earlier.paths.data + at;
        ok = unlink(path) == 0 || gguf_fail_errno(err, errno, path, "remove it");
        if (ok)
            gguf_note(folder->env, "%s is removed, since it belongs to the model that was there before",
                      path);
    }
    gguf_buffer_free(&earlier.paths);
    return ok;
}

void export_folder_close(export_folder *folder) {
    for (size_t i = 0; i < folder->count; i++) gguf_outfile_close(folder->entries[i]);
    free((void *)folder->entries);
    gguf_strmap_free(&folder->names);
    gguf_arena_free(&folder->memory);
}
