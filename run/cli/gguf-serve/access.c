#include "run/cli/gguf-serve/access.h"

#include <nettle/memops.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "libgguf/support/text.h"
#include "run/cli/gguf-serve/listener.h"

static gguf_str trimmed(gguf_str text) {
    while (text.size && (*text.data == ' ' || *text.data == '\t')) text.data++, text.size--;
    while (text.size && (text.data[text.size - 1] == ' ' || text.data[text.size - 1] == '\t')) text.size--;
    return text;
}

/* A line with spaces in it may be a comment, or a key with a label, and must not let anyone in. */
static bool add_key(access_rules *a, gguf_str key, size_t line, gguf_error *err) {
    for (size_t i = 0; i < key.size; i++)
        if ((uint8_t)key.data[i] <= ' ' || (uint8_t)key.data[i] > '~')
            return gguf_fail(
                err, GGUF_ERR_FORMAT,
                "line %zu has a space or a character that is not printable ASCII; write only a key "
                "on each line",
                line);
    gguf_sha_text *keys = gguf_grow(a->keys, &a->key_capacity, a->key_count + 1, sizeof *keys, err);
    if (!keys) return false;
    a->keys = keys;
    keys[a->key_count++] = gguf_sha256_of(key);
    return true;
}

static bool read_keys(access_rules *a, gguf_env *env, gguf_error *err) {
    gguf_buffer text = { 0 };
    bool ok = gguf_text_read(a->o->key_file, &text, env, err);
    gguf_str rest = { text.data, text.size }, line;
    for (size_t number = 1; ok && gguf_next_line(&rest, &line); number++) {
        line = trimmed(line);
        ok = !line.size || *line.data == '#' || add_key(a, line, number, err);
    }
    gguf_buffer_free(&text);
    return (ok && (a->key_count || gguf_fail(err, GGUF_ERR_FORMAT,
                                             "it has no key; write a long random word on a line of it"))) ||
           gguf_fail_in_file(err, a->o->key_file);
}

bool access_open(access_rules *a, const options *o, gguf_env *env, gguf_error *err) {
    *a = (access_rules){ o };
    gethostname(a->machine, sizeof a->machine - 1);
    for (size_t i = 0; i < o->allowed_hosts.count; i++)
        if (strpbrk(o->allowed_hosts.items[i], "/:*") && !kind_of_address(o->allowed_hosts.items[i]))
            return gguf_fail(
                err, GGUF_ERR_ARGUMENT,
                "--allow-host takes one name, such as gpu.example.org, with no scheme and no port");
    return !o->key_file || read_keys(a, env, err);
}

void access_close(access_rules *a) { free(a->keys); }

typedef struct {
    char text[256];
} host_name;

/* Of NAME, NAME:PORT or [ADDRESS]:PORT. It is empty for anything else. A tunnel may change the port. */
static host_name name_in(const char *authority) {
    host_name name = { 0 };
    bool is_v6 = *authority == '[';
    size_t size = strcspn(authority += is_v6, is_v6 ? "]" : ":");
    const char *port = authority + size + (authority[size] == ']');
    if (size < sizeof name.text && (!*port || (*port == ':' && !port[1 + strspn(port + 1, "0123456789")])))
        memcpy(name.text, authority, size);
    return name;
}

static bool is_listed(const access_rules *a, const char *name) {
    for (size_t i = 0; *name && i < a->o->allowed_hosts.count; i++)
        if (strcasecmp(name, a->o->allowed_hosts.items[i]) == 0) return true;
    return false;
}

/* Nobody can rebind a number, and behind NAT the server does not know its own. */
static bool is_own(const access_rules *a, bool is_loopback, const char *name) {
    address_kind kind = kind_of_address(name);
    if (!*name) return false;
    return kind == LOOPBACK_ADDRESS || strcasecmp(name, "localhost") == 0 ||
           strcasecmp(name, a->o->host) == 0 || is_listed(a, name) ||
           (!is_loopback && (kind == OTHER_ADDRESS || strcasecmp(name, a->machine) == 0));
}

bool access_check_site(const access_rules *a, bool is_loopback, const char *host, const char *origin,
                       serve_fault *fault) {
    if (host && !is_own(a, is_loopback, name_in(host).text))
        return serve_fail(
            fault, SERVE_FORBIDDEN, "foreign_host", NULL,
            "the Host is no name of this server; use its address, or start it with --allow-host NAME");
    if (!origin) return true;
    const char *site = gguf_starts_with(origin, "http://")    ? origin + strlen("http://")
                       : gguf_starts_with(origin, "https://") ? origin + strlen("https://")
                                                              : "";
    return (host && strcasecmp(site, host) == 0) || is_listed(a, name_in(site).text) ||
           serve_fail(fault, SERVE_FORBIDDEN, "foreign_origin", NULL,
                      "pages of other sites may not use this server");
}

bool access_check_key(const access_rules *a, const char *authorization, const char *api_key,
                      serve_fault *fault) {
    static const char scheme[] = "Bearer ";
    if (!a->key_count) return true;
    bool is_bearer = authorization && strncasecmp(authorization, scheme, strlen(scheme)) == 0;
    gguf_sha_text given = gguf_sha256_of(trimmed(gguf_str_of(is_bearer ? authorization + strlen(scheme)
                                                             : api_key ? api_key
                                                                       : "")));
    int matches = 0;
    for (size_t i = 0; i < a->key_count; i++)
        matches |= memeql_sec(given.text, a->keys[i].text, GGUF_SHA256_DIGITS);
    return matches || serve_fail(fault, SERVE_UNAUTHORIZED, "invalid_api_key", NULL,
                                 "the API key is missing or wrong; send it as \"Authorization: Bearer KEY\"");
}
