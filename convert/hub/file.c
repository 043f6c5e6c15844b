#include "convert/hub/file.h"

#include "convert/hub/cache.h"
#include "convert/hub/download.h"
#include "convert/hub/ranges.h"
#include "libgguf/reader.h"
#include "libgguf/split.h"

gguf_str hub_file_in(const char *address) {
    if (!gguf_starts_with(address, HUB_SCHEME)) return (gguf_str){ 0 };
    const char *name = strchr(address + strlen(HUB_SCHEME), '/'),
               *path = name ? strpbrk(name + 1, "/@") : NULL;
    if (path && gguf_starts_with(path, "@refs/pr/")) path += strlen("@refs/pr/");
    if (path) path = strchr(path, '/');
    if (!path++) return (gguf_str){ 0 };
    const char *end = strstr(path, ".gguf@");
    if (end) return (gguf_str){ path, (size_t)(end - path) + strlen(".gguf") };
    return gguf_ends_with(path, ".gguf") ? gguf_str_of(path) : (gguf_str){ 0 };
}

static gguf_source *open_cached(const hub_repository *repo, const char *path, gguf_env *env,
                                gguf_error *err) {
    char *snapshot = hub_cache_snapshot(repo, err),
         *file = snapshot ? gguf_format(err, "%s/%s", snapshot, path) : NULL;
    gguf_source *source = file ? gguf_open(file, env, err) : NULL;
    free(file);
    free(snapshot);
    return source;
}

static bool is_part_of(const char *candidate, const char *path) {
    gguf_str ours, theirs;
    size_t count = gguf_shard_path_count(path, &ours);
    return count ? gguf_shard_path_count(candidate, &theirs) == count && gguf_str_equal(ours, theirs)
                 : strcmp(candidate, path) == 0;
}

static bool download(http_client *client, const hub_repository *repo, const char *path, gguf_env *env,
                     gguf_error *err) {
    hub_listing listing = { 0 };
    hub_file *parts = NULL;
    size_t count = 0;
    bool ok = hub_ask_listing(client, repo, &listing, err) &&
              (hub_listing_find(&listing, path) ||
               gguf_fail(err, GGUF_ERR_IO, "the repository has no such file; check the spelling")) &&
              (parts = gguf_alloc(listing.count, sizeof *parts, err));
    for (size_t i = 0; ok && i < listing.count; i++)
        if (is_part_of(listing.files[i].path, path)) parts[count++] = listing.files[i];
    ok = ok && hub_download(client, repo, parts, count, "downloading", env, err) &&
         hub_cache_record_commit(repo, env, err);
    free(parts);
    hub_listing_free(&listing);
    return ok;
}

/* The copy from the last download, or NULL. */
static gguf_source *open_earlier(hub_repository repo, const char *path, gguf_env *env) {
    gguf_error ignored;
    return hub_cache_recall_commit(&repo, env) ? open_cached(&repo, path, env, &ignored) : NULL;
}

static gguf_source *open_file(hub_repository *repo, const char *prefix, const char *path, bool header_only,
                              gguf_env *env, gguf_error *err) {
    gguf_source *source = NULL;
    if (repo->offline) {
        if (!(source = open_earlier(*repo, path, env)))
            gguf_error_set(err, GGUF_ERR_IO,
                           "HF_HUB_OFFLINE is set, and the cache %s has no complete copy; unset it",
                           repo->cache);
        return source;
    }
    http_client *client = http_open(repo->endpoint, repo->token, repo->patience, err);
    bool unreachable = !client;
    if (client && header_only)
        source = hub_open_header(client, repo, prefix, path, &unreachable, err);
    else if (client && hub_ask_commit(client, repo, true, &unreachable, err) &&
             download(client, repo, path, env, err))
        source = open_cached(repo, path, env, err);
    http_close(client);
    if (unreachable && (source = open_earlier(*repo, path, env)))
        gguf_note(env, "using the cached copy of %s, which may be out of date: %s", path, err->what);
    return source;
}

gguf_source *hub_open_file(const char *address, bool header_only, gguf_env *env, gguf_error *err) {
    gguf_str inner = hub_file_in(address);
    hub_repository repo = { 0 };
    char *path = gguf_format(err, "%.*s", (int)inner.size, inner.data);
    char *prefix =
        gguf_format(err, "%.*s%s", (int)(inner.data - 1 - address), address, inner.data + inner.size);
    bool ok = path && prefix && hub_repository_init(&repo, prefix, env, err) &&
              (hub_is_inner_path(path) ||
               gguf_fail(err, GGUF_ERR_ARGUMENT,
                         "it is not the address of a file; write " HUB_SCHEME "ORG/NAME/FILE.gguf"));
    gguf_source *source = ok ? open_file(&repo, prefix, path, header_only, env, err) : NULL;
    if (!source) gguf_error_set_file(err, address);
    hub_repository_release(&repo);
    free(prefix);
    free(path);
    return source;
}
