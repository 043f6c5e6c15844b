#ifndef INSPECT_OPEN_H
#define INSPECT_OPEN_H

#include "libgguf/source.h"
#include "libgguf/support/env.h"

/* model_open(), which also takes an importance matrix in the older .dat format, and shows it as its GGUF form
 * would be. Unless `with_values`, only the header of a file on the Hub is fetched. */
gguf_source *inspect_open(const char *model, bool with_values, gguf_env *env, gguf_error *err);
/* Whether the tensors can be read. */
bool inspect_has_values(const gguf_source *source);

#endif
