/* The cache, laid out and locked as huggingface_hub does it:
 *
 *   models--ORG--NAME/refs/REVISION           holds the commit's hash
 *                     blobs/HASH              a file's bytes; HASH.incomplete until they are checked
 *                     snapshots/COMMIT/PATH   a relative link to the blob
 *   .locks/models--ORG--NAME/HASH.lock        held with flock() while the blob is written */
#ifndef CONVERT_HUB_CACHE_H
#define CONVERT_HUB_CACHE_H

#include "convert/hub/api.h"

/* The folder of repo->commit. Release with free(). */
char *hub_cache_snapshot(const hub_repository *repo, gguf_error *err);
/* The size of the regular file FOLDER/NAME, or -1 if there is none. */
int64_t hub_cache_size(const char *folder, const char *name);

/* Sets repo->commit to what the revision stood for at the last download. False if there was none. */
bool hub_cache_recall_commit(hub_repository *repo, gguf_env *env);
bool hub_cache_record_commit(const hub_repository *repo, gguf_env *env, gguf_error *err);

/* The places of one file. */
typedef struct {
    char *entry, *blob, *incomplete, *lock;
} hub_places;

/* Refuses a name or hash that could lead out of the cache. Release the result even after a failure. */
bool hub_places_init(hub_places *places, const hub_repository *repo, const hub_file *file, gguf_error *err);
void hub_places_release(hub_places *places);
/* How many of the file's bytes are on the disk already. */
uint64_t hub_cache_held(const hub_places *places, const hub_file *file);

/* Calls `fill` if no process has made the blob yet, and puts the file in the snapshot. `fill` gets the
 * incomplete blob open for appending, and succeeds only if it then holds the right bytes. */
typedef bool hub_filler(void *context, int fd, gguf_error *err);
bool hub_cache_provide(const hub_places *places, const hub_file *file, hub_filler *fill, void *context,
                       const gguf_env *env, gguf_error *err);

#endif
