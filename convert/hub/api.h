/* What the Hub says about a repository: the commit behind a revision, and its files. */
#ifndef CONVERT_HUB_API_H
#define CONVERT_HUB_API_H

#include "convert/hub/http.h"
#include "convert/hub/listing.h"
#include "convert/hub/repository.h"

/* Sets repo->commit. Without `retry`, these two give up at the first failure. */
bool hub_ask_commit(http_client *client, hub_repository *repo, bool retry, gguf_error *err);
/* Lists every file of repo->commit. */
bool hub_ask_listing(http_client *client, const hub_repository *repo, bool retry, hub_listing *out,
                     gguf_error *err);

/* Where a file's bytes are. Release with free(). */
char *hub_file_url(const hub_repository *repo, const hub_file *file, gguf_error *err);

/* Rewrites `err` if the failed request's answer means something that the user can correct. */
void hub_explain_refusal(const hub_repository *repo, const http_response *response, gguf_error *err);

#endif
