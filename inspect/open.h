#ifndef INSPECT_OPEN_H
#define INSPECT_OPEN_H

#include "convert/model.h"

/* model_open(), which also takes an importance matrix in the older .dat format, and shows it as its GGUF form
 * would be. */
gguf_source *inspect_open(const char *model, const model_options *options, gguf_env *env, gguf_error *err);
/* Whether the tensors can be read. */
bool inspect_has_values(const gguf_source *source);

#endif
