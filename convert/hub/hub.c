/* Chooses the files that a conversion needs, and between the Hub and the cache. */
#include "convert/hub/hub.h"

#include "convert/folder.h"
#include "convert/hf/weight_files.h"
#include "convert/hub/cache.h"
#include "convert/hub/download.h"
#include "convert/json.h"

#define TOKENIZER "tokenizer.json"

/* What a repository must hold. */
typedef struct {
    const char *name, *config;
    const hf_weight_format *formats;
    bool needs_tokenizer;
} repository_kind;

static const repository_kind checkpoint = { "a transformers checkpoint", "config.json", hf_model_formats,
                                            true },
                             adapter = { "a PEFT adapter", "adapter_config.json", hf_adapter_formats };

static const char *const descriptions[] = {
    "quantize_config.json",
    "quant_config.json",
    "hf_quant_config.json",
    "generation_config.json",
    TOKENIZER,
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "README.md",
    "modules.json",
    "sentence_bert_config.json",
    /* These are only for --like to copy. */
    "config_sentence_transformers.json",
    "preprocessor_config.json",
    "processor_config.json",
    "video_preprocessor_config.json",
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

static bool read_shard_list(const char *snapshot, const hf_weight_format *format, shard_list *shards,
                            gguf_env *env, gguf_error *err) {
    if (!json_read_optional(snapshot, format->index, &shards->index, env, err)) return false;
    const cJSON *map = json_member(shards->index, "weight_map");
    if (!cJSON_IsObject(map) || !map->child)
        return gguf_fail(err, GGUF_ERR_FORMAT, "%s has no weight_map; try another revision", format->index);
    gguf_strmap seen = { 0 };
    bool ok =
        (shards->names = gguf_alloc((size_t)cJSON_GetArraySize(map), sizeof *shards->names, err)) != NULL;
    for (const cJSON *item = map->child; ok && item; item = item->next) {
        const char *name = cJSON_IsString(item) ? item->valuestring : "";
        uint32_t earlier;
        if (!hub_is_inner_path(name) || !gguf_ends_with(name, strrchr(format->pattern, '.')))
            ok = gguf_fail(err, GGUF_ERR_FORMAT,
                           "%s names \"%s\", which is not a %s file in the repository; try another revision",
                           format->index, name, strrchr(format->pattern, '.') + 1);
        else if ((ok = gguf_strmap_add(&seen, gguf_str_of(name), 0, &earlier, err)) &&
                 earlier == GGUF_STRMAP_NONE)
            shards->names[shards->count++] = name;
    }
    gguf_strmap_free(&seen);
    return ok;
}

static bool is_cached(const char *snapshot, const char *name) { return hub_cache_size(snapshot, name) >= 0; }

static bool has_weights(const char *snapshot, const repository_kind *kind, gguf_env *env) {
    const hf_weight_format *format = hf_weight_format_in(snapshot, kind->formats);
    if (format && is_cached(snapshot, format->single)) return true;
    if (!format || !format->index) return false;
    gguf_error ignored;
    shard_list shards = { 0 };
    bool complete = read_shard_list(snapshot, format, &shards, env, &ignored);
    for (size_t i = 0; complete && i < shards.count; i++) complete = is_cached(snapshot, shards.names[i]);
    shard_list_free(&shards);
    return complete;
}

/* The snapshot that the revision stood for at the last download; NULL if there is none, or it lacks a part
 * that every model has. Other programs fetch single files into the same cache. */
static char *cached_snapshot(hub_repository repo, const repository_kind *kind, gguf_env *env) {
    gguf_error ignored;
    char *snapshot = hub_cache_recall_commit(&repo, env) ? hub_cache_snapshot(&repo, &ignored) : NULL;
    if (!snapshot) return NULL;
    if ((!kind->needs_tokenizer || hf_folder_has_tokenizer(snapshot)) && is_cached(snapshot, kind->config) &&
        has_weights(snapshot, kind, env))
        return snapshot;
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
           gguf_ends_with(path, "Pooling/config.json") ||
           (is_among(path, older_vocabularies, GGUF_COUNT_OF(older_vocabularies)) &&
            !hub_listing_find(listing, TOKENIZER));
}

/* The weights that transformers would take. */
static const hf_weight_format *choose_format(const hub_listing *listing, const repository_kind *kind,
                                             gguf_error *err) {
    bool configured = hub_listing_find(listing, kind->config) != NULL, has_gguf = false;
    for (const hf_weight_format *format = kind->formats; configured && format->pattern; format++)
        if (hub_listing_find(listing, format->single) ||
            (format->index && hub_listing_find(listing, format->index)))
            return format;
    for (size_t i = 0; i < listing->count; i++) has_gguf |= gguf_ends_with(listing->files[i].path, ".gguf");
    bool has_adapter = kind != &adapter && hub_listing_find(listing, adapter.config);
    gguf_error_set(err, GGUF_ERR_UNSUPPORTED, "the repository has no %s%s; %s one that holds %s",
                   configured ? kind->formats->single : kind->config,
                   configured ? " or other weights that can be read" : "",
                   has_adapter ? "it holds an adapter, so give it to --lora, and name as the model"
                   : has_gguf  ? "it holds GGUF files, so add the name of one to the address, or name"
                               : "name",
                   kind->name);
    return NULL;
}

/* `chosen` has room for every file of the listing. */
static bool choose_weights(const hub_listing *listing, const hf_weight_format *format, const char *snapshot,
                           hub_file *chosen, size_t *count, gguf_env *env, gguf_error *err) {
    const hub_file *file = hub_listing_find(listing, format->single);
    *count = 0;
    if (file) {
        chosen[(*count)++] = *file;
        return true;
    }
    shard_list shards = { 0 };
    bool ok = read_shard_list(snapshot, format, &shards, env, err);
    for (size_t i = 0; ok && i < shards.count; i++) {
        if ((file = hub_listing_find(listing, shards.names[i])))
            chosen[(*count)++] = *file;
        else
            ok = gguf_fail(err, GGUF_ERR_FORMAT,
                           "%s names %s, which the repository lacks; try another revision", format->index,
                           shards.names[i]);
    }
    shard_list_free(&shards);
    return ok;
}

/* The weights come last and the reference after them, so an interrupted snapshot never looks complete. */
static bool download_listed(http_client *client, const hub_repository *repo, const hub_listing *listing,
                            const repository_kind *kind, const char *snapshot, gguf_env *env,
                            gguf_error *err) {
    const hf_weight_format *format = choose_format(listing, kind, err);
    hub_file *chosen = format ? gguf_alloc(listing->count, sizeof *chosen, err) : NULL;
    if (!chosen) return false;
    size_t count = 0;
    chosen[count++] = *hub_listing_find(listing, kind->config);
    if (!hub_listing_find(listing, format->single))
        chosen[count++] = *hub_listing_find(listing, format->index);
    for (size_t i = 0; i < listing->count; i++)
        if (is_description(listing, listing->files[i].path)) chosen[count++] = listing->files[i];
    bool ok = hub_download(client, repo, chosen, count, "downloading settings", env, err) &&
              choose_weights(listing, format, snapshot, chosen, &count, env, err) &&
              hub_download(client, repo, chosen, count, "downloading weights", env, err) &&
              hub_cache_record_commit(repo, env, err);
    free(chosen);
    return ok;
}

static char *download_commit(http_client *client, const hub_repository *repo, const repository_kind *kind,
                             gguf_env *env, gguf_error *err) {
    hub_listing listing = { 0 };
    char *snapshot = hub_cache_snapshot(repo, err);
    bool ok = snapshot && hub_ask_listing(client, repo, &listing, err) &&
              download_listed(client, repo, &listing, kind, snapshot, env, err);
    hub_listing_free(&listing);
    if (ok) return snapshot;
    free(snapshot);
    return NULL;
}

static char *fetch(hub_repository *repo, const repository_kind *kind, gguf_env *env, gguf_error *err) {
    char *cached = cached_snapshot(*repo, kind, env), *fresh = NULL;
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
        fresh = download_commit(client, repo, kind, env, err);
    http_close(client);
    if (unreachable && cached) {
        gguf_note(env, "using the cached copy of %s, which may be out of date: %s", repo->name, err->what);
        return cached;
    }
    if (unreachable) gguf_error_set(err, err->status, "the cache has no complete copy, and %s", err->what);
    free(cached);
    return fresh;
}

char *hub_fetch(const char *address, bool is_adapter, gguf_env *env, gguf_error *err) {
    hub_repository repo;
    char *snapshot = hub_repository_init(&repo, address, env, err)
                         ? fetch(&repo, is_adapter ? &adapter : &checkpoint, env, err)
                         : NULL;
    hub_repository_release(&repo);
    if (!snapshot) gguf_error_set_file(err, address);
    return snapshot;
}
