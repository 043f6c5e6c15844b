/* The files of one commit. */
#ifndef CONVERT_HUB_LISTING_H
#define CONVERT_HUB_LISTING_H

#include "libgguf/support/memory.h"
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
    bool is_of_cache; /* It lists only what the cache holds, with no hashes. */
} hub_listing;

/* Copies the strings. */
bool hub_listing_add(hub_listing *listing, hub_file file, gguf_error *err);
/* NULL if there is none. */
const hub_file *hub_listing_find(const hub_listing *listing, const char *path);
void hub_listing_free(hub_listing *listing);

#endif
