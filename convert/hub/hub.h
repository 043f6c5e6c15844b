/* Checkpoints from the Hugging Face Hub, kept in its standard cache. */
#ifndef CONVERT_HUB_HUB_H
#define CONVERT_HUB_HUB_H

#include "libgguf/support/env.h"

#define HUB_SCHEME "hf://"

/* Brings the files that a conversion of hf://ORG/NAME[@REVISION] needs into the cache, and returns the
 * snapshot's folder. Release with free(). */
char *hub_fetch(const char *address, gguf_env *env, gguf_error *err);

#endif
