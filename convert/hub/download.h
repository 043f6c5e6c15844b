/* Brings files into the cache: resumed where they stopped, and checked against their size and hash. */
#ifndef CONVERT_HUB_DOWNLOAD_H
#define CONVERT_HUB_DOWNLOAD_H

#include "convert/hub/api.h"

/* One stage of progress, called `label`, unless the cache has everything. */
bool hub_download(http_client *client, const hub_repository *repo, const hub_file *files, size_t count,
                  const char *label, const gguf_env *env, gguf_error *err);

#endif
