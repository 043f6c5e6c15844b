/* Brings files into the cache: resumed where they stopped, and checked against their size and hash. */
#ifndef CONVERT_HUB_DOWNLOAD_H
#define CONVERT_HUB_DOWNLOAD_H

#include "convert/hub/api.h"
#include "libgguf/support/infile.h"

/* One stage of progress, called `label`, unless that is NULL or the cache has everything. */
bool hub_download(http_client *client, const hub_repository *repo, const hub_file *files, size_t count,
                  const char *label, const gguf_env *env, gguf_error *err);
/* Replaces the cached copy that is open as `damaged`. Shows no progress, since a stage may be under way. */
bool hub_download_again(http_client *client, const hub_repository *repo, const hub_file *file,
                        const gguf_infile *damaged, const gguf_env *env, gguf_error *err);

#endif
