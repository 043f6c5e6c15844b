/* Hashes of each tensor's stored bytes, and of all of them as one stream: those of llama-gguf-hash. */
#ifndef INSPECT_SHOW_HASH_H
#define INSPECT_SHOW_HASH_H

#include "libgguf/source.h"
#include "libgguf/support/env.h"
#include "libgguf/support/json_writer.h"
#include "libgguf/support/sha.h"

typedef enum { INSPECT_XXH64, INSPECT_SHA1, INSPECT_SHA256, INSPECT_HASH_COUNT } inspect_hash_kind;

const char *inspect_hash_name(inspect_hash_kind kind);

/* For each kind NULL, or a digest for each tensor and then the model's. */
typedef struct {
    gguf_sha_text *digests[INSPECT_HASH_COUNT];
} inspect_hashes;

/* Reads the model once. Free the result even after a failure. */
bool inspect_hash(const gguf_source *source, const bool wanted[INSPECT_HASH_COUNT], inspect_hashes *out,
                  const gguf_env *env, gguf_error *err);
void inspect_hashes_free(inspect_hashes *hashes);

void inspect_print_hashes(FILE *stream, const gguf_source *source, const inspect_hashes *hashes);
/* A member for each kind. */
void inspect_json_hashes(json_writer *json, const gguf_source *source, const inspect_hashes *hashes);

#endif
