/* The structural checks, on a model that is about to be written. */
#ifndef INSPECT_VET_H
#define INSPECT_VET_H

#include "libgguf/writer.h"

/* What to do about a fault in a part of the model (the keys' types, the architecture, the tokenizer) that is
 * sound in the source. Any other fault gets a note. */
typedef enum { INSPECT_NOTE, INSPECT_REFUSE } inspect_policy;

bool inspect_vet(const gguf_plan *plan, const gguf_source *source, inspect_policy policy, const gguf_env *env,
                 gguf_error *err);

#endif
