#include "inspect/hash.h"

#include <inttypes.h>
#include <xxhash.h>

#include "inspect/scan.h"
#include "inspect/value.h"

typedef struct {
    XXH64_state_t *tensor, *model;
    inspect_digest *digests;
} hasher;

static inspect_digest digest_of(const XXH64_state_t *state) {
    inspect_digest digest;
    snprintf(digest.text, sizeof digest.text, "%016" PRIx64, (uint64_t)XXH64_digest(state));
    return digest;
}

static void hash_piece(void *context, const inspect_piece *piece) {
    hasher *h = context;
    if (!piece->first_value) XXH64_reset(h->tensor, 0);
    XXH64_update(h->tensor, piece->bytes, piece->size);
    XXH64_update(h->model, piece->bytes, piece->size);
    if (piece->is_last) h->digests[piece->tensor] = digest_of(h->tensor);
}

inspect_digest *inspect_hash(const gguf_source *source, const gguf_env *env, gguf_error *err) {
    hasher h = { XXH64_createState(), XXH64_createState(),
                 gguf_alloc(source->tensor_count + 1, sizeof *h.digests, err) };
    bool ok = (h.tensor && h.model && h.digests) || gguf_fail_memory(err);
    if (ok) XXH64_reset(h.model, 0);
    ok = ok && inspect_scan(source, hash_piece, &h, "hashing", env, err);
    if (ok) h.digests[source->tensor_count] = digest_of(h.model);
    XXH64_freeState(h.tensor);
    XXH64_freeState(h.model);
    if (ok) return h.digests;
    free(h.digests);
    return NULL;
}

void inspect_print_hashes(FILE *stream, const gguf_source *source, const inspect_digest *digests) {
    for (size_t i = 0; i <= source->tensor_count; i++) {
        fprintf(stream, "%-8s  %s  ", "xxh64", digests[i].text);
        inspect_write_raw(stream, gguf_str_of(source->path));
        if (i < source->tensor_count) {
            fputc(':', stream);
            inspect_write_raw(stream, gguf_str_of(source->tensors[i].name));
        }
        fputc('\n', stream);
    }
}

void inspect_json_hashes(json_writer *json, const gguf_source *source, const inspect_digest *digests) {
    json_begin_object(json, "xxh64");
    json_put_text(json, "model", digests[source->tensor_count].text);
    json_begin_object(json, "tensors");
    for (size_t i = 0; i < source->tensor_count; i++)
        json_put_text(json, source->tensors[i].name, digests[i].text);
    json_end_object(json);
    json_end_object(json);
}
