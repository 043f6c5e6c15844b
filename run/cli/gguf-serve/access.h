/* Who may use the server.
 *
 * Any web page can make its browser send a request to this machine, and then names itself as the Origin. It
 * can also point a name of its own at this machine (DNS rebinding), which shows as the Host. */
#ifndef RUN_CLI_GGUF_SERVE_ACCESS_H
#define RUN_CLI_GGUF_SERVE_ACCESS_H

#include "libgguf/support/env.h"
#include "libgguf/support/sha.h"
#include "run/cli/gguf-serve/options.h"
#include "run/serve/fault.h"

typedef struct {
    const options *o;
    char machine[256];   /* Its host name. */
    gguf_sha_text *keys; /* Their hashes, which are all of one length. */
    size_t key_count, key_capacity;
} access_rules;

/* Close them even after a failure. */
bool access_open(access_rules *a, const options *o, gguf_env *env, gguf_error *err);
void access_close(access_rules *a);

/* These take headers, any of which may be NULL. */
bool access_check_site(const access_rules *a, bool is_loopback, const char *host, const char *origin,
                       serve_fault *fault);
bool access_check_key(const access_rules *a, const char *authorization, const char *api_key,
                      serve_fault *fault);

#endif
