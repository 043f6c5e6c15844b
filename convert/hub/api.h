/* What the Hub says about a repository: the commit behind a revision, and its files. */
#ifndef CONVERT_HUB_API_H
#define CONVERT_HUB_API_H

#include "convert/hub/http.h"
#include "convert/hub/repository.h"
#include "libgguf/support/str.h"

/* As the server gave it: `path` and `hash` are not yet known to be harmless. */
typedef struct {
    const char *path, *hash;
    uint64_t size;
    bool in_lfs; /* Then the hash is the SHA-256 of the bytes; otherwise it is git's SHA-1 of the blob. */
} hub_file;

/* Start from { 0 }. */
typedef struct {
    hub_file *files;
    size_t count, capacity;
    gguf_strmap index;
    gguf_arena arena;
} hub_listing;

/* Sets repo->commit. `*unreachable` says whether a failure is the network's or the server's. */
bool hub_ask_commit(http_client *client, hub_repository *repo, bool retry, bool *unreachable,
                    gguf_error *err);
/* Lists every file of repo->commit. */
bool hub_ask_listing(http_client *client, const hub_repository *repo, hub_listing *out, gguf_error *err);
/* NULL if there is none. */
const hub_file *hub_listing_find(const hub_listing *listing, const char *path);
void hub_listing_free(hub_listing *listing);

/* Where a file's bytes are. Release with free(). */
char *hub_file_url(const hub_repository *repo, const hub_file *file, gguf_error *err);

/* Rewrites `err` if the failed request's answer means something that the user can mend. */
void hub_explain_refusal(const hub_repository *repo, const http_response *response, gguf_error *err);

#endif
