/* A cached listing is { "files": { PATH: { "size": N, "blob_id" or "lfs_sha256": HASH } } }, which is a part
 * of what huggingface_hub keeps in trees/. Ours is kept apart, since one there makes that library refuse a
 * snapshot with fewer files. */
#include "convert/hub/cached_listing.h"

#include <dirent.h>
#include <sys/stat.h>

#include "convert/hub/cache.h"
#include "convert/json.h"

static char *listing_path(const hub_repository *repo, const char *folder, gguf_error *err) {
    return gguf_format(err, "%s/%s/%s/%s.json", repo->cache, repo->folder, folder, repo->commit);
}

void hub_listing_save(const hub_listing *listing, const hub_repository *repo) {
    gguf_error ignored;
    cJSON *json = cJSON_CreateObject(), *files = cJSON_AddObjectToObject(json, "files");
    bool ok = files != NULL;
    for (size_t i = 0; ok && i < listing->count; i++) {
        const hub_file *file = &listing->files[i];
        cJSON *entry = cJSON_AddObjectToObject(files, file->path);
        ok = cJSON_AddNumberToObject(entry, "size", (double)file->size) &&
             cJSON_AddStringToObject(entry, file->in_lfs ? "lfs_sha256" : "blob_id", file->hash);
    }
    char *text = ok ? cJSON_PrintUnformatted(json) : NULL,
         *path = listing_path(repo, HUB_OWN_FOLDER, &ignored);
    if (text && path) hub_cache_put(path, text, &ignored);
    free(path);
    cJSON_free(text);
    cJSON_Delete(json);
}

static bool load(hub_listing *listing, const hub_repository *repo, const char *folder) {
    gguf_error ignored;
    gguf_env env = { 0 };
    char *path = listing_path(repo, folder, &ignored);
    cJSON *json = path ? json_read(path, &env, &ignored) : NULL;
    const cJSON *files = json_member(json, "files");
    bool ok = cJSON_IsObject(files);
    for (const cJSON *entry = ok ? files->child : NULL; ok && entry; entry = entry->next) {
        const char *sha256 = json_text(entry, "lfs_sha256", NULL), *hash = json_text(entry, "blob_id", "");
        int64_t size;
        ok = json_integer(json_member(entry, "size"), &size) && size >= 0 &&
             hub_listing_add(
                 listing, (hub_file){ entry->string, sha256 ? sha256 : hash, (uint64_t)size, sha256 != NULL },
                 &ignored);
    }
    if (!ok) hub_listing_free(listing);
    cJSON_Delete(json);
    free(path);
    gguf_env_release(&env);
    return ok;
}

/* Links to folders are not followed. `skipped` is the length of the snapshot's path and a slash. */
static bool add_folder(hub_listing *listing, const char *folder, size_t skipped, gguf_error *err) {
    DIR *entries = opendir(folder);
    bool ok = true;
    for (const struct dirent *entry; ok && entries && (entry = readdir(entries));) {
        if (!hub_is_inner_path(entry->d_name)) continue;
        struct stat status;
        char *path = gguf_format(err, "%s/%s", folder, entry->d_name);
        if (!path)
            ok = false;
        else if (lstat(path, &status) == 0 && S_ISDIR(status.st_mode))
            ok = add_folder(listing, path, skipped, err);
        else if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
            ok = hub_listing_add(listing, (hub_file){ path + skipped, "", (uint64_t)status.st_size }, err);
        free(path);
    }
    if (entries) closedir(entries);
    return ok;
}

bool hub_listing_recall(hub_listing *listing, const hub_repository *repo, const char *snapshot,
                        gguf_error *err) {
    if (load(listing, repo, HUB_OWN_FOLDER) || load(listing, repo, "trees")) return true;
    listing->is_of_cache = true;
    return add_folder(listing, snapshot, strlen(snapshot) + 1, err);
}
