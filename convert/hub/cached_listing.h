/* A commit's listing in the cache, for when the Hub cannot be asked. */
#ifndef CONVERT_HUB_CACHED_LISTING_H
#define CONVERT_HUB_CACHED_LISTING_H

#include "convert/hub/listing.h"
#include "convert/hub/repository.h"

/* Keeps the listing of repo->commit in the cache, if that can be written. */
void hub_listing_save(const hub_listing *listing, const hub_repository *repo);
/* The one that we or huggingface_hub kept, or else that of the folder `snapshot`. */
bool hub_listing_recall(hub_listing *listing, const hub_repository *repo, const char *snapshot,
                        gguf_error *err);

#endif
