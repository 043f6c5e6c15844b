/* A GGUF file on the Hub: hf://ORG/NAME/PATH.gguf, with an optional @REVISION after NAME or at the end. */
#ifndef CONVERT_HUB_FILE_H
#define CONVERT_HUB_FILE_H

#include "libgguf/source.h"
#include "libgguf/support/env.h"

/* The PATH in such an address; its `data` is NULL for any other. */
gguf_str hub_file_in(const char *address);

/* Brings the file, and the other parts of a split one, into the cache, and opens it there. With `header_only`
 * it asks for just the start of each, and stores nothing; then the tensors cannot be read. */
gguf_source *hub_open_file(const char *address, bool header_only, gguf_env *env, gguf_error *err);

#endif
