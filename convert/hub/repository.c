#include "convert/hub/repository.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "libgguf/support/infile.h"
#include "libgguf/support/text.h"

enum { USUAL_TIMEOUT = 30, MOST_TIMEOUT = 86400 };

bool hub_is_hash(const char *text, size_t digits) {
    return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

bool hub_is_inner_path(const char *path) {
    for (const char *c = path; *c; c++)
        if (*c == '\\' || iscntrl((unsigned char)*c)) return false;
    for (size_t length;; path += length + 1) {
        length = strcspn(path, "/");
        if (length <= 2 && strspn(path, ".") == length) return false; /* "", "." or ".." */
        if (!path[length]) return true;
    }
}

bool hub_repository_set_commit(hub_repository *repo, const char *text) {
    if (!hub_is_hash(text, GGUF_SHA1_DIGITS)) return false;
    memcpy(repo->commit, text, sizeof repo->commit);
    return true;
}

static void trim(char *text) {
    size_t start = 0, end = strlen(text);
    while (end && isspace((unsigned char)text[end - 1])) end--;
    while (start < end && isspace((unsigned char)text[start])) start++;
    memmove(text, text + start, end - start);
    text[end - start] = '\0';
}

bool hub_read_word(const char *path, gguf_buffer *out, gguf_env *env, gguf_error *err) {
    gguf_buffer raw = { 0 };
    bool ok = gguf_read_whole(path, GGUF_MIB, &raw, env, err) &&
              gguf_text_decode(path, raw.data, raw.size, out, err);
    if (ok) trim(out->data);
    gguf_buffer_free(&raw);
    return ok;
}

/* An empty variable counts as unset. */
static const char *setting(const char *name, const char *fallback) {
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

static bool is_on(const char *name) {
    const char *value = setting(name, "");
    return !strcmp(value, "1") || !strcasecmp(value, "on") || !strcasecmp(value, "yes") ||
           !strcasecmp(value, "true");
}

/* Appends the value of the $NAME or ${NAME} that starts `text`, and returns its length; 0 if none is set. */
static size_t expand_variable(const char *text, gguf_buffer *out) {
    char name[128];
    size_t start = text[1] == '{' ? 2 : 1, end = start;
    while (isalnum((unsigned char)text[end]) || text[end] == '_') end++;
    snprintf(name, sizeof name, "%.*s", (int)(end - start), text + start);
    const char *value = getenv(name);
    if (!value || (start == 2 && text[end] != '}')) return 0;
    gguf_buffer_printf(out, "%s", value);
    return end + start - 1;
}

/* PATH with ~ and variables expanded, as huggingface_hub does it, and then `ending`. */
static char *expand(const char *path, const char *ending, gguf_error *err) {
    gguf_buffer out = { 0 };
    if (path[0] == '~' && (!path[1] || path[1] == '/')) {
        if (!setting("HOME", NULL)) {
            gguf_error_set(err, GGUF_ERR_ARGUMENT,
                           "HOME is not set; set HF_HOME to the folder that should hold downloads");
            return NULL;
        }
        gguf_buffer_printf(&out, "%s", setting("HOME", ""));
        path++;
    }
    while (*path) {
        size_t taken = *path == '$' ? expand_variable(path, &out) : 0;
        if (!taken) gguf_buffer_append(&out, path, ++taken);
        path += taken;
    }
    gguf_buffer_printf(&out, "%s", ending);
    if (!gguf_buffer_finish(&out, err)) gguf_buffer_free(&out);
    return out.data;
}

char *hub_user_cache(gguf_error *err) { return expand(setting("XDG_CACHE_HOME", "~/.cache"), "", err); }

/* `given` if it is not NULL, or else the place of `entry` in the Hugging Face home. */
static char *find_path(const char *given, const char *entry, gguf_error *err) {
    if (given) return expand(given, "", err);
    if (setting("HF_HOME", NULL)) return expand(setting("HF_HOME", ""), entry, err);
    char *cache = hub_user_cache(err),
         *path = cache ? gguf_format(err, "%s/huggingface%s", cache, entry) : NULL;
    free(cache);
    return path;
}

static bool read_token(hub_repository *repo, gguf_env *env, gguf_error *err) {
    gguf_buffer token = { 0 };
    gguf_error homeless;
    char *path = find_path(setting("HF_TOKEN_PATH", NULL), "/token", &homeless);
    gguf_buffer_printf(&token, "%s", setting("HF_TOKEN", setting("HUGGING_FACE_HUB_TOKEN", "")));
    repo->token_is_stored = !token.size && path && access(path, R_OK) == 0;
    bool ok = repo->token_is_stored ? hub_read_word(path, &token, env, err) : gguf_buffer_finish(&token, err);
    free(path);
    if (ok) trim(token.data);
    for (const char *c = token.data; ok && *c; c++)
        if (!isgraph((unsigned char)*c))
            ok = gguf_fail(
                err, GGUF_ERR_ARGUMENT,
                "the access token holds a space or a control character; check HF_TOKEN or the token file");
    if (ok && token.data[0])
        repo->token = token.data;
    else
        gguf_buffer_free(&token);
    return ok;
}

static bool is_repository_name(const char *name) {
    for (const char *c = name; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr("-._/", *c)) return false;
    /* With "--" allowed, two repositories could share a folder. */
    return hub_is_inner_path(name) && strchr(name, '/') == strrchr(name, '/') && !strstr(name, "--");
}

/* A revision's slashes may be written %2F. */
static char *decode_revision(gguf_str text, gguf_error *err) {
    char *revision = gguf_format(err, "%.*s", (int)text.size, text.data);
    for (char *c = revision; c && (c = strchr(c, '%')); c++) {
        if (!isxdigit((unsigned char)c[1]) || !isxdigit((unsigned char)c[2])) continue;
        long code = strtol((char[]){ c[1], c[2], '\0' }, NULL, 16);
        if (!code) continue;
        *c = (char)code;
        memmove(c + 1, c + 3, strlen(c + 3) + 1);
    }
    return revision;
}

static bool check_address(const hub_repository *repo, gguf_error *err) {
    static const char *const other_kinds[] = { "datasets/", "spaces/", "kernels/", "buckets/" };
    for (size_t i = 0; i < GGUF_COUNT_OF(other_kinds); i++)
        if (gguf_starts_with(repo->name, other_kinds[i]))
            return gguf_fail(err, GGUF_ERR_ARGUMENT,
                             "only models are fetched, as " HUB_SCHEME
                             "ORG/NAME; download it with hf download, and name the copy");
    if (is_repository_name(repo->name) && hub_is_inner_path(repo->revision) &&
        (!repo->file || hub_is_inner_path(repo->file)))
        return true;
    return gguf_fail(err, GGUF_ERR_ARGUMENT, "it is not the address of a %s",
                     repo->file ? "file; write " HUB_SCHEME "ORG/NAME/FILE.gguf"
                                : "repository; write " HUB_SCHEME "ORG/NAME or " HUB_SCHEME
                                  "ORG/NAME@REVISION");
}

static bool read_address(hub_repository *repo, const char *text, gguf_error *err) {
    hub_address address = hub_address_of(text);
    if (!(repo->name = gguf_format(err, "%.*s", (int)address.name.size, address.name.data)) ||
        !(repo->revision =
              decode_revision(address.revision.data ? address.revision : gguf_str_of("main"), err)) ||
        (address.file.data &&
         !(repo->file = gguf_format(err, "%.*s", (int)address.file.size, address.file.data))) ||
        !check_address(repo, err))
        return false;
    size_t owner = strcspn(repo->name, "/");
    repo->folder = repo->name[owner]
                       ? gguf_format(err, "models--%.*s--%s", (int)owner, repo->name, repo->name + owner + 1)
                       : gguf_format(err, "models--%s", repo->name);
    return repo->folder != NULL;
}

bool hub_repository_init(hub_repository *repo, const char *address, gguf_env *env, gguf_error *err) {
    long timeout = strtol(setting("HF_HUB_DOWNLOAD_TIMEOUT", "0"), NULL, 10);
    const char *offline = setting("HF_HUB_OFFLINE", NULL) ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    *repo = (hub_repository){
        .offline = is_on(offline) ? offline : NULL,
        .withholds_token = is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"),
        .timeout = timeout > 0 ? GGUF_MIN(timeout, MOST_TIMEOUT) : USUAL_TIMEOUT,
    };
    const char *endpoint = setting("HF_ENDPOINT", "https://huggingface.co");
    size_t length = strlen(endpoint);
    while (length && endpoint[length - 1] == '/') length--;
    return read_address(repo, address, err) &&
           (repo->endpoint = gguf_format(err, "%.*s", (int)length, endpoint)) &&
           (repo->cache =
                find_path(setting("HF_HUB_CACHE", setting("HUGGINGFACE_HUB_CACHE", NULL)), "/hub", err)) &&
           (repo->offline || repo->withholds_token || read_token(repo, env, err));
}

void hub_repository_release(hub_repository *repo) {
    free(repo->name);
    free(repo->revision);
    free(repo->file);
    free(repo->endpoint);
    free(repo->token);
    free(repo->cache);
    free(repo->folder);
}
