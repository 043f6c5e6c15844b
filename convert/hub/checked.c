#include "convert/hub/checked.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

enum { PIECE_BYTES = 1 << 18, LEAST_SHOWN_BYTES = 1 << 26 };

/* A sum that differs proves nothing, since the sums may be damaged. Then the whole blob is hashed. */
typedef enum { BY_SUMS, SOUND, REPLACED, FAILED } verdict;

typedef struct {
    gguf_filter filter;
    hub_blob blob;
    hub_repairer *repair;
    void *context;
    gguf_listener *listener;
    _Atomic verdict verdict;
    gguf_infile sums, replacement;
    gguf_error failure;
    atomic_uchar *passed; /* A bit for each chunk, so that a job with many passes pays for one. */
    gguf_arena arena;
} checked;

/* Hashing opens an output, which only one thread may do at a time. */
static pthread_mutex_t settling = PTHREAD_MUTEX_INITIALIZER;

static bool hash_whole(const checked *self, const gguf_infile *file, bool with_progress, bool *is_sound,
                       gguf_error *err) {
    *is_sound = false;
    if (file->size != self->blob.size) return true;
    gguf_env env = { .listener = with_progress && file->size >= LEAST_SHOWN_BYTES ? self->listener : NULL };
    hub_hasher hasher = { 0 };
    hub_hasher_start(&hasher, &self->blob);
    gguf_progress_begin(&env, "checking", file->size, "B");
    bool ok = hub_hasher_read(&hasher, file, &env, err);
    gguf_progress_end(&env);
    *is_sound = ok && hub_hasher_finish(&hasher);
    hub_hasher_release(&hasher);
    return ok;
}

static verdict check_or_replace(checked *self, const gguf_infile *file, bool with_progress, gguf_error *err) {
    bool is_sound;
    if (!hash_whole(self, file, with_progress, &is_sound, err)) return FAILED;
    if (is_sound) return SOUND;
    gguf_env env = { .listener = self->listener };
    bool ok = self->repair(self->context, file, &env, err) &&
              gguf_infile_open(&self->replacement, file->path, &env, err) &&
              hash_whole(self, &self->replacement, with_progress, &is_sound, err) &&
              (is_sound || gguf_fail(err, GGUF_ERR_FORMAT,
                                     "a fresh copy is damaged too; check the disk, or move the cache with "
                                     "HF_HUB_CACHE"));
    gguf_env_release(&env);
    if (!ok) gguf_error_set_file(err, file->path);
    return ok ? REPLACED : FAILED;
}

static void settle(checked *self, const gguf_infile *file, bool with_progress) {
    pthread_mutex_lock(&settling);
    if (self->verdict == BY_SUMS) self->verdict = check_or_replace(self, file, with_progress, &self->failure);
    pthread_mutex_unlock(&settling);
}

/* What was read from a file. */
typedef struct {
    const char *bytes;
    uint64_t start, end;
} extent;

static bool has_sum(const gguf_infile *file, uint64_t number, const extent *read, uint64_t sum) {
    uint64_t start = number * HUB_CHUNK_BYTES;
    size_t size = (size_t)GGUF_MIN(file->size - start, HUB_CHUNK_BYTES);
    if (start >= read->start && start + size <= read->end)
        return hub_sum_of(read->bytes + (start - read->start), size) == sum;
    gguf_error ignored;
    char chunk[HUB_CHUNK_BYTES];
    return gguf_infile_read_directly(file, start, chunk, size, &ignored) && hub_sum_of(chunk, size) == sum;
}

static bool passes(checked *self, const gguf_infile *file, const extent *read) {
    gguf_error ignored;
    uint64_t sums[HUB_SUMS_AT_ONCE], first = 0, count = 0, end = gguf_div_up(read->end, HUB_CHUNK_BYTES);
    for (uint64_t number = read->start / HUB_CHUNK_BYTES; number < end; number++) {
        unsigned char bit = (unsigned char)(1U << number % 8);
        if (self->passed[number / 8] & bit) continue;
        if (number >= first + count) {
            first = number, count = GGUF_MIN(end - number, HUB_SUMS_AT_ONCE);
            if (!gguf_infile_read(&self->sums, first * sizeof *sums, sums, (size_t)count * sizeof *sums,
                                  &ignored))
                return false;
        }
        if (!has_sum(file, number, read, sums[number - first])) return false;
        atomic_fetch_or(&self->passed[number / 8], bit);
    }
    return true;
}

static bool read_checked(gguf_filter *filter, const gguf_infile *file, uint64_t offset, void *out,
                         size_t size, gguf_error *err) {
    checked *self = (checked *)filter;
    if (self->verdict == BY_SUMS) {
        if (!gguf_infile_read_directly(file, offset, out, size, err)) return false;
        if (!size || passes(self, file, &(extent){ out, offset, offset + size })) return true;
        settle(self, file, false); /* The caller's own progress is being shown. */
    }
    if (self->verdict != FAILED)
        return gguf_infile_read_directly(self->verdict == SOUND ? file : &self->replacement, offset, out,
                                         size, err);
    *err = self->failure;
    return false;
}

/* Reads of a mapping bypass the filter, so all of the file is checked first. */
static bool may_map(gguf_filter *filter, const gguf_infile *file) {
    checked *self = (checked *)filter;
    gguf_error ignored;
    char *piece = gguf_alloc_aligned(PIECE_BYTES, 1, &ignored);
    bool ok = piece != NULL;
    for (uint64_t at = 0; ok && self->verdict == BY_SUMS && at < file->size; at += PIECE_BYTES)
        ok = read_checked(filter, file, at, piece, (size_t)GGUF_MIN(file->size - at, PIECE_BYTES), &ignored);
    free(piece);
    return ok && (self->verdict == BY_SUMS || self->verdict == SOUND);
}

static void release(gguf_filter *filter) {
    checked *self = (checked *)filter;
    gguf_infile_close(&self->sums);
    gguf_infile_close(&self->replacement);
    gguf_arena_free(&self->arena);
    free(self);
}

bool hub_check_reads(gguf_infile *file, const hub_blob *blob, hub_repairer *repair, void *context,
                     gguf_listener *listener, gguf_error *err) {
    checked *self = gguf_alloc(1, sizeof *self, err);
    if (!self) return false;
    *self = (checked){ .filter = { read_checked, may_map, release },
                       .blob = *blob,
                       .repair = repair,
                       .context = context,
                       .listener = listener };
    file->filter = &self->filter;
    size_t bit_bytes = (size_t)(file->size / HUB_CHUNK_BYTES / 8 + 1);
    if (!(self->blob.repository =
              gguf_arena_copy(&self->arena, blob->repository, strlen(blob->repository), err)) ||
        !(self->blob.hash = gguf_arena_copy(&self->arena, blob->hash, strlen(blob->hash), err)) ||
        !(self->passed = gguf_arena_alloc(&self->arena, bit_bytes, 1, err)))
        return false;
    if (file->size != blob->size || !hub_sums_open(&self->sums, blob)) settle(self, file, true);
    if (self->verdict == REPLACED) file->size = blob->size, file->is_watched = false;
    if (self->verdict == FAILED) *err = self->failure;
    return self->verdict != FAILED;
}
