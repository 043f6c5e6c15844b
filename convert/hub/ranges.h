/* The headers of GGUF files on the Hub, by range requests. */
#ifndef CONVERT_HUB_RANGES_H
#define CONVERT_HUB_RANGES_H

#include "convert/hub/api.h"
#include "libgguf/source.h"

/* PREFIX/PATH names the file in messages. `*unreachable` says whether a failure is the network's or the
 * server's. */
gguf_source *hub_open_header(http_client *client, const hub_repository *repo, const char *prefix,
                             const char *path, bool *unreachable, gguf_error *err);

#endif
