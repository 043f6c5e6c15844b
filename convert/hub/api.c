#include "convert/hub/api.h"

#include "convert/json.h"

enum { MOST_PAGE_BYTES = 32 << 20, MOST_PAGES = 200, MOST_FILES = 1 << 20 };
#define MOST_FILE_BYTES ((int64_t)1 << 42)

#define NOT_THE_HUB "; check HF_ENDPOINT, and any proxy on the way"

void hub_explain_refusal(const hub_repository *repo, const http_response *response, gguf_error *err) {
    const char *code = response->error_code;
    const char *log_in =
        !repo->token ? repo->withholds_token ? "unset HF_HUB_DISABLE_IMPLICIT_TOKEN, so that HF_TOKEN is sent"
                                             : "set HF_TOKEN to an access token that may read it"
        : repo->token_is_stored ? "check that the stored token may read it and has not expired: run "
                                  "hf auth login, or set HF_TOKEN"
                                : "check that HF_TOKEN holds a valid token that may read it";
    if (strcmp(code, "GatedRepo") == 0)
        gguf_error_set(err, GGUF_ERR_IO,
                       "the repository is gated; accept its terms on its page on the Hub, and %s", log_in);
    else if (strcmp(code, "RevisionNotFound") == 0)
        gguf_error_set(err, GGUF_ERR_IO,
                       "the repository has no revision \"%s\"; name a branch, a tag or a commit that exists",
                       repo->revision);
    else if (repo->commit[0] && strcmp(code, "RepoNotFound") != 0 && response->status == 404)
        gguf_error_set(err, GGUF_ERR_IO, "the server does not have it (HTTP status 404)" NOT_THE_HUB);
    else if (strcmp(code, "RepoNotFound") == 0 || response->status == 404)
        gguf_error_set(err, GGUF_ERR_IO,
                       "the repository%s was not found; check the spelling, and if it is private, %s",
                       code[0] || strcmp(repo->revision, "main") == 0 ? "" : " or its revision", log_in);
    else if (response->status == 401 || response->status == 403)
        gguf_error_set(
            err, GGUF_ERR_IO,
            "access was denied (HTTP status %ld), so the repository is private, gated or missing; check "
            "the spelling, and %s",
            response->status, log_in);
    else if (response->status == 429 && !repo->token)
        gguf_error_set(err, err->status, "%s, or set HF_TOKEN, since the Hub allows more to those who log in",
                       err->what);
}

static bool collect(void *context, uint64_t position, const char *bytes, size_t size, gguf_error *err) {
    if (position + size > MOST_PAGE_BYTES)
        return gguf_fail(err, GGUF_ERR_FORMAT, "the server's answer is absurdly long" NOT_THE_HUB);
    gguf_buffer_append(context, bytes, size);
    return true;
}

static cJSON *get_json(http_client *client, const hub_repository *repo, const char *url, bool retry,
                       http_response *response, gguf_error *err) {
    gguf_buffer text = { 0 };
    bool ok;
    unsigned failures = 0;
    do {
        text.size = 0;
        ok = http_get(client, url, &(http_request){ .receive = collect, .context = &text }, response, err);
    } while (!ok && retry && http_wait_to_retry(client, response, ++failures));
    if (!ok) hub_explain_refusal(repo, response, err);
    ok = ok && gguf_buffer_finish(&text, err);
    cJSON *json = ok ? json_parse_any((gguf_str){ text.data, text.size }, repo->name, err) : NULL;
    if (ok && !json) gguf_error_set(err, err->status, "the server's answer is not JSON" NOT_THE_HUB);
    gguf_buffer_free(&text);
    return json;
}

bool hub_ask_commit(http_client *client, hub_repository *repo, bool retry, gguf_error *err) {
    gguf_buffer url = { 0 };
    http_response response = { 0 };
    gguf_buffer_printf(&url, "%s/api/models/%s/revision/", repo->endpoint, repo->name);
    http_append_encoded(&url, repo->revision, "");
    cJSON *json =
        gguf_buffer_finish(&url, err) ? get_json(client, repo, url.data, retry, &response, err) : NULL;
    bool ok =
        json && (hub_repository_set_commit(repo, json_text(json, "sha", "")) ||
                 gguf_fail(err, GGUF_ERR_FORMAT, "the server's answer names no valid commit" NOT_THE_HUB));
    cJSON_Delete(json);
    gguf_buffer_free(&url);
    return ok;
}

static bool add_file(hub_listing *listing, const cJSON *entry, gguf_error *err) {
    const cJSON *lfs = json_member(entry, "lfs"), *content = lfs ? lfs : entry;
    const char *path = json_text(entry, "path", NULL), *hash = json_text(content, "oid", "");
    int64_t size;
    if (!path || !json_integer(json_member(content, "size"), &size) || size < 0 || size > MOST_FILE_BYTES)
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "the server lists a file with no name or no valid size" NOT_THE_HUB);
    return hub_listing_add(listing, (hub_file){ path, hash, (uint64_t)size, lfs != NULL }, err);
}

static bool add_page(hub_listing *listing, const cJSON *page, gguf_error *err) {
    if (!cJSON_IsArray(page))
        return gguf_fail(err, GGUF_ERR_FORMAT, "the server's answer is no list of files" NOT_THE_HUB);
    for (const cJSON *entry = page->child; entry; entry = entry->next)
        if (strcmp(json_text(entry, "type", ""), "file") == 0 && !add_file(listing, entry, err)) return false;
    return true;
}

bool hub_ask_listing(http_client *client, const hub_repository *repo, bool retry, hub_listing *out,
                     gguf_error *err) {
    char *url =
        gguf_format(err, "%s/api/models/%s/tree/%s?recursive=true", repo->endpoint, repo->name, repo->commit);
    for (int pages = 1; url; pages++) {
        http_response response;
        cJSON *json = get_json(client, repo, url, retry, &response, err);
        bool ok = json && add_page(out, json, err);
        cJSON_Delete(json);
        free(url);
        if (!ok || !response.next_page[0]) return ok;
        if (pages == MOST_PAGES || out->count > MOST_FILES)
            return gguf_fail(
                err, GGUF_ERR_UNSUPPORTED,
                "the list of its files does not end; download the model by other means, and name its folder");
        url = gguf_format(err, "%s", response.next_page);
    }
    return false;
}

char *hub_file_url(const hub_repository *repo, const hub_file *file, gguf_error *err) {
    gguf_buffer url = { 0 };
    gguf_buffer_printf(&url, "%s/%s/resolve/%s/", repo->endpoint, repo->name, repo->commit);
    http_append_encoded(&url, file->path, "/");
    if (!gguf_buffer_finish(&url, err)) gguf_buffer_free(&url);
    return url.data;
}
