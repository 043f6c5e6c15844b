/* One revision of a repository on the Hub, and the user's settings for reaching it. */
#ifndef CONVERT_HUB_REPOSITORY_H
#define CONVERT_HUB_REPOSITORY_H

#include "convert/hub/address.h"
#include "libgguf/support/env.h"
#include "libgguf/support/memory.h"
#include "libgguf/support/sha.h"

typedef struct {
    char *name;          /* ORG/NAME */
    char *revision;      /* A branch, a tag or a commit. */
    char *file;          /* The path of a GGUF file in it, or NULL. */
    char *endpoint;      /* With no final slash. */
    char *token;         /* Or NULL. */
    char *cache;         /* The folder that all repositories share. */
    char *folder;        /* This one's name in it: models--ORG--NAME. */
    const char *offline; /* The variable that forbids requests, or NULL. */
    bool token_is_stored, withholds_token;
    long timeout;                      /* Seconds of silence that end a transfer. */
    char commit[GGUF_SHA1_DIGITS + 1]; /* What `revision` stands for, once that is known. */
} hub_repository;

/* Reads an address, and the variables that huggingface_hub reads. Release the result even after
 * a failure. */
bool hub_repository_init(hub_repository *repo, const char *address, gguf_env *env, gguf_error *err);
void hub_repository_release(hub_repository *repo);
/* False if `text` is not a commit's hash. */
bool hub_repository_set_commit(hub_repository *repo, const char *text);

/* $XDG_CACHE_HOME, or ~/.cache. Release with free(). */
char *hub_user_cache(gguf_error *err);

/* Every name that becomes part of a path in the cache passes one of these first. */
bool hub_is_hash(const char *text, size_t digits);
/* Whether `path` is relative, and cannot leave the folder that it starts from. */
bool hub_is_inner_path(const char *path);

/* Puts the one word that a small file holds in `out`, without the white space around it. */
bool hub_read_word(const char *path, gguf_buffer *out, gguf_env *env, gguf_error *err);

#endif
