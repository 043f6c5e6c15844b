/* The memory that work on the keys takes. With a large vocabulary it outweighs the buffers for tensors. */
#ifndef INSPECT_FOOTPRINT_H
#define INSPECT_FOOTPRINT_H

#include "libgguf/keys.h"
#include "libgguf/support/env.h"

/* For a hash table of the longest list of strings. */
uint64_t inspect_index_bytes(const gguf_keys *keys);
/* For a value, in memory or in a header. */
uint64_t inspect_value_bytes(const gguf_value *value);
/* For checking the keys, and then writing them. */
uint64_t inspect_writing_bytes(const gguf_keys *keys);

/* Call it once, before the first step, with the largest need, so that the figure in a refusal is enough for
 * the whole job. */
bool inspect_has_room(const gguf_env *env, uint64_t bytes, gguf_error *err);

#endif
