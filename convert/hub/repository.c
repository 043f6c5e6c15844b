#include "convert/hub/repository.h"

#include <ctype.h>
#include <strings.h>
#include <unistd.h>

#include "libgguf/support/infile.h"
#include "libgguf/support/text.h"

enum { USUAL_PATIENCE = 30, MOST_PATIENCE = 86400 };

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

/* The path in the variable `name`, or else the place of `entry` in the Hugging Face home. */
static char *find_path(const char *name, const char *entry, gguf_error *err) {
    const struct {
        const char *start, *middle, *end;
    } choices[] = {
        { setting(name, NULL), "", "" },
        { setting("HF_HOME", NULL), "/", entry },
        { setting("XDG_CACHE_HOME", NULL), "/huggingface/", entry },
        { "~", "/.cache/huggingface/", entry },
    };
    size_t i = 0;
    while (!choices[i].start) i++;
    const char *start = choices[i].start;
    bool in_home = start[0] == '~' && (!start[1] || start[1] == '/');
    const char *home = in_home ? setting("HOME", NULL) : "";
    if (home) return gguf_format(err, "%s%s%s%s", home, start + in_home, choices[i].middle, choices[i].end);
    gguf_error_set(err, GGUF_ERR_ARGUMENT,
                   "HOME is not set; set HF_HOME to the folder that should hold downloads");
    return NULL;
}

static bool read_token(hub_repository *repo, gguf_env *env, gguf_error *err) {
    gguf_buffer token = { 0 };
    gguf_error homeless;
    char *path = find_path("HF_TOKEN_PATH", "token", &homeless);
    gguf_buffer_printf(&token, "%s", setting("HF_TOKEN", ""));
    bool ok = token.size || !path || access(path, R_OK) != 0 ? gguf_buffer_finish(&token, err)
                                                             : hub_read_word(path, &token, env, err);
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

static bool read_address(hub_repository *repo, const char *address, gguf_error *err) {
    const char *rest = address + strlen(HUB_SCHEME);
    if (!(repo->name = gguf_format(err, "%s", rest))) return false;
    char *at = strchr(repo->name, '@');
    if (at) *at = '\0';
    repo->revision = at ? at + 1 : "main";
    if (!is_repository_name(repo->name) || !hub_is_inner_path(repo->revision))
        return gguf_fail(err, GGUF_ERR_ARGUMENT,
                         "it is not the address of a repository; write " HUB_SCHEME "ORG/NAME or " HUB_SCHEME
                         "ORG/NAME@REVISION");
    size_t owner = strcspn(repo->name, "/");
    repo->folder = repo->name[owner]
                       ? gguf_format(err, "models--%.*s--%s", (int)owner, repo->name, repo->name + owner + 1)
                       : gguf_format(err, "models--%s", repo->name);
    return repo->folder != NULL;
}

bool hub_repository_init(hub_repository *repo, const char *address, gguf_env *env, gguf_error *err) {
    long patience = strtol(setting("HF_HUB_DOWNLOAD_TIMEOUT", "0"), NULL, 10);
    *repo = (hub_repository){
        .offline = is_on("HF_HUB_OFFLINE"),
        .patience = patience > 0 ? GGUF_MIN(patience, MOST_PATIENCE) : USUAL_PATIENCE,
    };
    const char *endpoint = setting("HF_ENDPOINT", "https://huggingface.co");
    size_t length = strlen(endpoint);
    while (length && endpoint[length - 1] == '/') length--;
    return read_address(repo, address, err) &&
           (repo->endpoint = gguf_format(err, "%.*s", (int)length, endpoint)) &&
           (repo->cache = find_path("HF_HUB_CACHE", "hub", err)) &&
           (repo->offline || read_token(repo, env, err));
}

void hub_repository_release(hub_repository *repo) {
    free(repo->name);
    free(repo->endpoint);
    free(repo->token);
    free(repo->cache);
    free(repo->folder);
}
