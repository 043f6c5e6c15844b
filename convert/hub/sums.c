#include "convert/hub/sums.h"

#include <inttypes.h>
#include <stdio.h>

#include "convert/hub/cache.h"
#include "quant/kernels/kernels.h"

enum { PIECE_BYTES = 1 << 18 };

uint64_t hub_sum_of(const void *chunk, size_t size) { return quant_active()->checksum(chunk, size); }

static uint64_t size_offset(const hub_blob *blob) {
    return gguf_div_up(blob->size, HUB_CHUNK_BYTES) * sizeof(uint64_t);
}

static char *path_of(const hub_blob *blob, bool beside_blob, gguf_error *err) {
    if (beside_blob) return gguf_format(err, "%s/" HUB_OWN_FOLDER "/%s.xxh3", blob->repository, blob->hash);
    char *folder = hub_user_cache(err),
         *path = folder ? gguf_format(err, "%s/ggufkit/sums/%s.xxh3", folder, blob->hash) : NULL;
    free(folder);
    return path;
}

static bool open_in(gguf_infile *sums, const hub_blob *blob, bool beside_blob) {
    gguf_error ignored;
    gguf_env env = { 0 };
    uint64_t size;
    char *path = path_of(blob, beside_blob, &ignored);
    bool ok = path && gguf_infile_open(sums, path, &env, &ignored) &&
              gguf_infile_read(sums, size_offset(blob), &size, sizeof size, &ignored) && size == blob->size;
    sums->is_watched = false; /* A wrong sum only costs a look at the whole blob. */
    if (!ok) gguf_infile_close(sums);
    free(path);
    gguf_env_release(&env);
    return ok;
}

/* The user's own come first, since they may stand in for damaged ones that cannot be replaced. */
bool hub_sums_open(gguf_infile *sums, const hub_blob *blob) {
    *sums = (gguf_infile){ 0 };
    return blob->size > HUB_SMALL_BLOB_BYTES && (open_in(sums, blob, false) || open_in(sums, blob, true));
}

static gguf_outfile *create_sums(const hub_blob *blob) {
    gguf_error ignored;
    char *own = path_of(blob, false, &ignored), *beside = path_of(blob, true, &ignored);
    gguf_outfile *sums =
        !blob->is_input && beside && hub_cache_size(own) < 0 ? hub_cache_create(beside, &ignored) : NULL;
    if (!sums && own) sums = hub_cache_create(own, &ignored);
    free(own);
    free(beside);
    return sums;
}

void hub_hasher_release(hub_hasher *hasher) {
    gguf_outfile_close(hasher->sums);
    hasher->sums = NULL;
}

void hub_hasher_start(hub_hasher *hasher, const hub_blob *blob) {
    bool is_git = strlen(blob->hash) == GGUF_SHA1_DIGITS;
    hasher->blob = *blob;
    hasher->size = 0;
    hasher->sha = gguf_sha_start(is_git ? GGUF_SHA1 : GGUF_SHA256);
    char header[32]; /* Git hashes this before the bytes, NUL included. */
    int length = snprintf(header, sizeof header, "blob %" PRIu64, blob->size) + 1;
    if (is_git) gguf_sha_add(&hasher->sha, header, (size_t)length);
    if (!hasher->sums && blob->size > HUB_SMALL_BLOB_BYTES) hasher->sums = create_sums(blob);
}

/* Sums only save time, so the job goes on without those that cannot be written. */
static void write_sums(hub_hasher *hasher, uint64_t offset, const uint64_t *sums, size_t count) {
    gguf_error ignored;
    if (hasher->sums && !gguf_outfile_write(hasher->sums, offset, sums, count * sizeof *sums, &ignored))
        hub_hasher_release(hasher);
}

static void end_chunk(hub_hasher *hasher, size_t size) {
    uint64_t number = (hasher->size - 1) / HUB_CHUNK_BYTES;
    size_t slot = (size_t)(number % HUB_SUMS_AT_ONCE);
    hasher->unwritten[slot] = hub_sum_of(hasher->chunk, size);
    if (slot + 1 == HUB_SUMS_AT_ONCE || hasher->size == hasher->blob.size)
        write_sums(hasher, (number - slot) * sizeof(uint64_t), hasher->unwritten, slot + 1);
}

void hub_hasher_add(hub_hasher *hasher, const void *bytes, size_t size) {
    gguf_sha_add(&hasher->sha, bytes, size);
    for (const char *at = bytes; size;) {
        size_t held = (size_t)(hasher->size % HUB_CHUNK_BYTES), part = GGUF_MIN(size, HUB_CHUNK_BYTES - held);
        memcpy(hasher->chunk + held, at, part);
        at += part, size -= part, hasher->size += part;
        if (held + part == HUB_CHUNK_BYTES || hasher->size == hasher->blob.size)
            end_chunk(hasher, held + part);
    }
}

bool hub_hasher_read(hub_hasher *hasher, const gguf_infile *file, const gguf_env *env, gguf_error *err) {
    char *piece = gguf_alloc_aligned(PIECE_BYTES, 1, err);
    bool ok = piece != NULL;
    while (ok && hasher->size < file->size) {
        size_t size = (size_t)GGUF_MIN(file->size - hasher->size, PIECE_BYTES);
        if ((ok = gguf_infile_read_directly(file, hasher->size, piece, size, err)))
            hub_hasher_add(hasher, piece, size);
        gguf_progress_advance(env, size, gguf_base_name(file->path));
    }
    free(piece);
    return ok;
}

bool hub_hasher_finish(hub_hasher *hasher) {
    gguf_error ignored;
    if (strcmp(gguf_sha_digest(hasher->sha).text, hasher->blob.hash) != 0) return false;
    write_sums(hasher, size_offset(&hasher->blob), &hasher->size, 1);
    if (hasher->sums) gguf_outfile_commit(&hasher->sums, 1, &ignored);
    hub_hasher_release(hasher);
    return true;
}
