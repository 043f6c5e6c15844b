/* XXH64 of each tensor's stored bytes, and of all of them as one stream: the hashes of llama-gguf-hash. */
#ifndef INSPECT_HASH_H
#define INSPECT_HASH_H

#include "libgguf/source.h"
#include "libgguf/support/env.h"
#include "libgguf/support/json_writer.h"

typedef struct {
    char text[17];
} inspect_digest;

/* A digest for each tensor, then the model's. Release with free(). */
inspect_digest *inspect_hash(const gguf_source *source, const gguf_env *env, gguf_error *err);

void inspect_print_hashes(FILE *stream, const gguf_source *source, const inspect_digest *digests);
void inspect_json_hashes(json_writer *json, const gguf_source *source, const inspect_digest *digests);

#endif
