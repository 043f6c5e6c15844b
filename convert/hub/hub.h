/* Checkpoints from the Hugging Face Hub, kept in its standard cache. */
#ifndef CONVERT_HUB_HUB_H
#define CONVERT_HUB_HUB_H

#include "convert/hub/repository.h"

/* Brings the files that a conversion of hf://ORG/NAME[@REVISION] needs into the cache, and returns the
 * snapshot's folder. The repository holds a checkpoint, or a PEFT adapter. Release with free(). */
char *hub_fetch(const char *address, bool is_adapter, gguf_env *env, gguf_error *err);

#endif
