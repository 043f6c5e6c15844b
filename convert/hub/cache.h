/* The cache, laid out and locked as huggingface_hub does it:
 *
 *   models--ORG--NAME/refs/REVISION           holds the commit's hash
 *                     blobs/HASH              a file's bytes, or a link to them
 *                     snapshots/COMMIT/PATH   a relative link to the blob
 *                     .ggufkit/               our listings and sums, which other programs pass over
 *   .locks/models--ORG--NAME/HASH.lock        held with flock() while the blob is written */
#ifndef CONVERT_HUB_CACHE_H
#define CONVERT_HUB_CACHE_H

#include "convert/hub/listing.h"
#include "convert/hub/repository.h"
#include "libgguf/support/outfile.h"

#define HUB_OWN_FOLDER ".ggufkit"

/* The folder of repo->commit. Release with free(). */
char *hub_cache_snapshot(const hub_repository *repo, gguf_error *err);
/* The size of a regular file, or -1 if there is none. */
int64_t hub_cache_size(const char *path);
/* Whether the snapshot has a file of that name and size. */
bool hub_cache_has(const char *snapshot, const hub_file *file);

/* These make the folders on the way to `path`, which is as it was on return, and replace what is there. */
gguf_outfile *hub_cache_create(char *path, gguf_error *err);
bool hub_cache_put(char *path, const char *text, gguf_error *err);

/* Sets repo->commit to what the revision stood for at the last download. False if there was none. */
bool hub_cache_recall_commit(hub_repository *repo);
bool hub_cache_record_commit(const hub_repository *repo, gguf_error *err);

/* The places of one file. */
typedef struct {
    char *repository, *entry, *blob, *lock;
} hub_places;

/* Refuses a name or hash that could lead out of the cache. Release the result even after a failure. */
bool hub_places_init(hub_places *places, const hub_repository *repo, const hub_file *file, gguf_error *err);
void hub_places_release(hub_places *places);

/* Calls `make_blob` if no process has made the blob yet, and puts the file in the snapshot. `damaged` is
 * optional: a copy that does not count. */
typedef bool hub_maker(void *context, gguf_error *err);
bool hub_cache_provide(const hub_places *places, const hub_file *file, const gguf_infile *damaged,
                       hub_maker *make_blob, void *context, const gguf_env *env, gguf_error *err);

/* The path REPOSITORY/blobs/HASH that `path` is, or that its links pass through; NULL if there is none.
 * Release with free(). */
char *hub_cache_blob_behind(const char *path);

#endif
