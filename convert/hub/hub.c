/* Chooses the files that a conversion needs, and between the Hub and the cache. */
#include "convert/hub/hub.h"

#include "convert/hub/cache.h"
#include "convert/hub/download.h"
#include "convert/json.h"

#define CONFIG "config.json"
#define TOKENIZER "tokenizer.json"
#define WEIGHTS "model.safetensors"
#define INDEX "model.safetensors.index.json"

static const char *const descriptions[] = {
    CONFIG,
    "generation_config.json",
    TOKENIZER,
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "README.md",
};
/* What tokenizer.json makes redundant. */
static const char *const older_vocabularies[] = { "vocab.json", "merges.txt", "vocab.txt" };

/* The distinct files that a snapshot's index names. Start from { 0 }. */
typedef struct {
    cJSON *index;
    const char **names;
    size_t count;
} shard_list;

static void shard_list_free(shard_list *shards) {
    cJSON_Delete(shards->index);
    free(shards->names);
}

static bool read_shard_list(const char *snapshot, shard_list *shards, gguf_env *env, gguf_error *err) {
    if (!json_read_optional(snapshot, INDEX, &shards->index, env, err)) return false;
    const cJSON *map = json_member(shards->index, "weight_map");
    if (!cJSON_IsObject(map) || !map->child)
        return gguf_fail(err, GGUF_ERR_FORMAT, INDEX " has no weight_map; try another revision");
    gguf_strmap seen = { 0 };
    bool ok =
        (shards->names = gguf_alloc((size_t)cJSON_GetArraySize(map), sizeof *shards->names, err)) != NULL;
    for (const cJSON *item = map->child; ok && item; item = item->next) {
        const char *name = cJSON_IsString(item) ? item->valuestring : "";
        uint32_t earlier;
        if (!hub_is_inner_path(name) || !gguf_ends_with(name, ".safetensors"))
            ok = gguf_fail(
                err, GGUF_ERR_FORMAT,
                INDEX
                " names \"%s\", which is not a safetensors file in the repository; try another revision",
                name);
        else if ((ok = gguf_strmap_add(&seen, gguf_str_of(name), 0, &earlier, err)) &&
                 earlier == GGUF_STRMAP_NONE)
            shards->names[shards->count++] = name;
    }
    gguf_strmap_free(&seen);
    return ok;
}

static bool is_cached(const char *snapshot, const char *name) { return hub_cache_size(snapshot, name) >= 0; }

static bool has_weights(const char *snapshot, gguf_env *env) {
    if (is_cached(snapshot, WEIGHTS)) return true;
    gguf_error ignored;
    shard_list shards = { 0 };
    bool complete = read_shard_list(snapshot, &shards, env, &ignored);
    for (size_t i = 0; complete && i < shards.count; i++) complete = is_cached(snapshot, shards.names[i]);
    shard_list_free(&shards);
    return complete;
}

/* The snapshot that the revision stood for at the last download; NULL if there is none, or it lacks a part
 * that every model has. Other programs fetch single files into the same cache. */
static char *cached_snapshot(hub_repository repo, gguf_env *env) {
    gguf_error ignored;
    char *snapshot = hub_cache_recall_commit(&repo, env) ? hub_cache_snapshot(&repo, &ignored) : NULL;
    if (!snapshot) return NULL;
    bool has_tokenizer = is_cached(snapshot, TOKENIZER) || is_cached(snapshot, "tokenizer.model");
    for (size_t i = 0; i < GGUF_COUNT_OF(older_vocabularies); i++)
        has_tokenizer |= is_cached(snapshot, older_vocabularies[i]);
    if (has_tokenizer && is_cached(snapshot, CONFIG) && has_weights(snapshot, env)) return snapshot;
    free(snapshot);
    return NULL;
}

static bool is_among(const char *path, const char *const *names, size_t count) {
    while (count--)
        if (strcmp(path, names[count]) == 0) return true;
    return false;
}

static bool is_description(const hub_listing *listing, const char *path) {
    return is_among(path, descriptions, GGUF_COUNT_OF(descriptions)) ||
           (gguf_starts_with(path, "additional_chat_templates/") && gguf_ends_with(path, ".jinja")) ||
           (is_among(path, older_vocabularies, GGUF_COUNT_OF(older_vocabularies)) &&
            !hub_listing_find(listing, TOKENIZER)) ||
           (strcmp(path, INDEX) == 0 && !hub_listing_find(listing, WEIGHTS));
}

static bool check_is_checkpoint(const hub_listing *listing, gguf_error *err) {
    bool configured = hub_listing_find(listing, CONFIG) != NULL;
    if (configured && (hub_listing_find(listing, WEIGHTS) || hub_listing_find(listing, INDEX))) return true;
    const char *remedy = "name a repository that holds a transformers checkpoint in safetensors";
    for (size_t i = 0; i < listing->count; i++)
        if (gguf_ends_with(listing->files[i].path, ".gguf"))
            remedy =
                "it holds GGUF files, so download one and name that, or name the original model's repository";
    return gguf_fail(err, GGUF_ERR_UNSUPPORTED, "the repository has no %s; %s",
                     configured ? WEIGHTS " or " INDEX : CONFIG, remedy);
}

/* `chosen` has room for every file of the listing. */
static bool choose_weights(const hub_listing *listing, const char *snapshot, hub_file *chosen, size_t *count,
                           gguf_env *env, gguf_error *err) {
    const hub_file *file = hub_listing_find(listing, WEIGHTS);
    *count = 0;
    if (file) {
        chosen[(*count)++] = *file;
        return true;
    }
    shard_list shards = { 0 };
    bool ok = read_shard_list(snapshot, &shards, env, err);
    for (size_t i = 0; ok && i < shards.count; i++) {
        if ((file = hub_listing_find(listing, shards.names[i])))
            chosen[(*count)++] = *file;
        else
            ok = gguf_fail(err, GGUF_ERR_FORMAT,
                           INDEX " names %s, which the repository lacks; try another revision",
                           shards.names[i]);
    }
    shard_list_free(&shards);
    return ok;
}

/* The weights come last and the reference after them, so an interrupted snapshot never looks complete. */
static bool download_listed(http_client *client, const hub_repository *repo, const hub_listing *listing,
                            const char *snapshot, gguf_env *env, gguf_error *err) {
    hub_file *chosen = gguf_alloc(listing->count, sizeof *chosen, err);
    if (!chosen) return false;
    size_t count = 0;
    for (size_t i = 0; i < listing->count; i++)
        if (is_description(listing, listing->files[i].path)) chosen[count++] = listing->files[i];
    bool ok = hub_download(client, repo, chosen, count, "downloading settings", env, err) &&
              choose_weights(listing, snapshot, chosen, &count, env, err) &&
              hub_download(client, repo, chosen, count, "downloading weights", env, err) &&
              hub_cache_record_commit(repo, env, err);
    free(chosen);
    return ok;
}

static char *download_commit(http_client *client, const hub_repository *repo, gguf_env *env,
                             gguf_error *err) {
    hub_listing listing = { 0 };
    char *snapshot = hub_cache_snapshot(repo, err);
    bool ok = snapshot && hub_ask_listing(client, repo, &listing, err) &&
              check_is_checkpoint(&listing, err) &&
              download_listed(client, repo, &listing, snapshot, env, err);
    hub_listing_free(&listing);
    if (ok) return snapshot;
    free(snapshot);
    return NULL;
}

static char *fetch(hub_repository *repo, gguf_env *env, gguf_error *err) {
    char *cached = cached_snapshot(*repo, env), *fresh = NULL;
    if (repo->offline) {
        if (!cached)
            gguf_error_set(
                err, GGUF_ERR_IO,
                "HF_HUB_OFFLINE is set, and the cache %s has no complete copy; unset it to download one",
                repo->cache);
        return cached;
    }
    http_client *client = http_open(repo->endpoint, repo->token, repo->patience, err);
    bool unreachable = !client;
    if (client && hub_ask_commit(client, repo, !cached, &unreachable, err))
        fresh = download_commit(client, repo, env, err);
    http_close(client);
    if (unreachable && cached) {
        gguf_note(env, "using the cached copy of %s, which may be out of date: %s", repo->name, err->what);
        return cached;
    }
    if (unreachable) gguf_error_set(err, err->status, "the cache has no complete copy, and %s", err->what);
    free(cached);
    return fresh;
}

char *hub_fetch(const char *address, gguf_env *env, gguf_error *err) {
    hub_repository repo;
    char *snapshot = hub_repository_init(&repo, address, env, err) ? fetch(&repo, env, err) : NULL;
    hub_repository_release(&repo);
    if (!snapshot) gguf_error_set_file(err, address);
    return snapshot;
}
