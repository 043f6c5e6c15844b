/* A manifest is the saved output of --hash or of llama-gguf-hash. */
#ifndef INSPECT_SHOW_MANIFEST_H
#define INSPECT_SHOW_MANIFEST_H

#include "inspect/show/hash.h"

typedef struct {
    inspect_hash_kind kind;
    const char *digest, *path;
    const char *tensor;  /* NULL for the whole model. */
    const char *problem; /* NULL if the hash matches. */
} inspect_manifest_line;

/* Start from { 0 }. */
typedef struct {
    gguf_buffer text;
    inspect_manifest_line *lines;
    size_t count, capacity;
    size_t failures;
} inspect_manifest;

/* Keeps the lines about `source`, whose path may have changed since, and marks their kinds as `wanted`. */
bool inspect_manifest_read(inspect_manifest *manifest, const char *path, const gguf_source *source,
                           bool wanted[INSPECT_HASH_COUNT], gguf_env *env, gguf_error *err);
/* Fills in the problems. A tensor that no line covers gets a line of its own. */
bool inspect_manifest_check(inspect_manifest *manifest, const gguf_source *source,
                            const inspect_hashes *hashes, gguf_error *err);
void inspect_manifest_free(inspect_manifest *manifest);

void inspect_print_manifest(FILE *stream, const inspect_manifest *manifest);
/* The member "manifest". */
void inspect_json_manifest(json_writer *json, const inspect_manifest *manifest);

#endif
