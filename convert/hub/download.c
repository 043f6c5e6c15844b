#include "convert/hub/download.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "convert/hub/cache.h"
#include "libgguf/support/outfile.h"

typedef struct {
    http_client *client;
    const hub_repository *repo;
    const gguf_env *env;
    const hub_file *file;
    hub_places places;
    int fd;
    gguf_sha sha;   /* Of the bytes in the incomplete blob. */
    uint64_t size;  /* Their number. */
    uint64_t shown; /* The most that it has been, so that progress counts no byte twice. */
} transfer;

static void show_progress(transfer *t, uint64_t size) {
    if (size <= t->shown) return;
    gguf_progress_advance(t->env, size - t->shown, t->file->path);
    t->shown = size;
}

static void start_hash(transfer *t) {
    t->size = 0;
    t->sha = gguf_sha_start(t->file->in_lfs ? GGUF_SHA256 : GGUF_SHA1);
    if (t->file->in_lfs) return;
    char header[32]; /* Git hashes this before the bytes, NUL included. */
    gguf_sha_add(&t->sha, header,
                 (size_t)snprintf(header, sizeof header, "blob %" PRIu64, t->file->size) + 1);
}

static bool start_over(transfer *t, gguf_error *err) {
    start_hash(t);
    return ftruncate(t->fd, 0) == 0 || gguf_fail_errno(err, errno, t->places.incomplete, "empty it");
}

static bool hash_earlier_part(transfer *t, gguf_error *err) {
    char piece[1 << 16];
    start_hash(t);
    for (ssize_t got; (got = pread(t->fd, piece, sizeof piece, (off_t)t->size)) != 0;
         t->size += (uint64_t)got) {
        if (got < 0) return gguf_fail_errno(err, errno, t->places.incomplete, "read it");
        gguf_sha_add(&t->sha, piece, (size_t)got);
    }
    return t->size <= t->file->size || start_over(t, err);
}

static bool receive(void *context, uint64_t position, const char *bytes, size_t size, gguf_error *err) {
    transfer *t = context;
    if (position == 0 && t->size && !start_over(t, err)) return false; /* The server ignored the range. */
    if (position != t->size || size > t->file->size - t->size)
        return start_over(t, err) &&
               gguf_fail(err, GGUF_ERR_FORMAT,
                         "the server sends bytes that do not fit its listed size of %" PRIu64
                         "; try again, and check any proxy on the way",
                         t->file->size);
    if (!gguf_write_fully(t->fd, t->places.incomplete, t->size, bytes, size, err)) return false;
    gguf_sha_add(&t->sha, bytes, size);
    t->size += size;
    show_progress(t, t->size);
    return true;
}

/* Goes on for as long as tries get further than any before them. */
static bool get_the_rest(transfer *t, const char *url, gguf_error *err) {
    uint64_t furthest = t->size;
    for (unsigned failures = 0; t->size < t->file->size;) {
        http_response response;
        if (http_get(t->client, url, &(http_request){ t->size, receive, t }, &response, err)) {
            response.transient = true;
            gguf_error_set(err, GGUF_ERR_IO,
                           "the server sent %" PRIu64 " of its %" PRIu64 " bytes; try again later", t->size,
                           t->file->size);
        }
        if (t->size == t->file->size) break;
        hub_explain_refusal(t->repo, &response, err);
        failures = t->size > furthest ? 0 : failures + 1;
        furthest = GGUF_MAX(furthest, t->size);
        if (!response.transient || !http_wait_to_retry(failures)) return false;
    }
    return true;
}

static bool has_right_hash(const transfer *t) {
    return strcmp(gguf_sha_digest(t->sha).text, t->file->hash) == 0;
}

static bool fill_blob(void *context, int fd, gguf_error *err) {
    transfer *t = context;
    t->fd = fd;
    char *url = hub_file_url(t->repo, t->file, err);
    bool ok = url && hash_earlier_part(t, err), resumed = t->size > 0;
    ok = ok && get_the_rest(t, url, err);
    if (ok && resumed && !has_right_hash(t)) {
        gguf_note(t->env, "the part of %s from an earlier download was damaged; starting it again",
                  t->file->path);
        ok = start_over(t, err) && get_the_rest(t, url, err);
    }
    if (ok && !has_right_hash(t))
        ok = start_over(t, err) &&
             gguf_fail(
                 err, GGUF_ERR_FORMAT,
                 "the bytes received do not have the listed hash, and were discarded; try again, and check "
                 "any proxy on the way");
    free(url);
    if (!ok && !err->file[0]) gguf_error_set(err, err->status, "%s: %s", t->file->path, err->what);
    return ok;
}

bool hub_download(http_client *client, const hub_repository *repo, const hub_file *files, size_t count,
                  const char *label, const gguf_env *env, gguf_error *err) {
    transfer *transfers = gguf_alloc(count, sizeof *transfers, err);
    if (!transfers) return false;
    bool ok = true;
    uint64_t missing = 0;
    for (size_t i = 0; ok && i < count; i++) {
        transfer *t = &transfers[i];
        *t = (transfer){ client, repo, env, &files[i] };
        ok = hub_places_init(&t->places, repo, t->file, err);
        if (ok) t->shown = hub_cache_held(&t->places, t->file);
        missing += t->file->size - t->shown;
    }
    gguf_progress_begin(env, label, missing, "B");
    for (size_t i = 0; i < count; i++) {
        transfer *t = &transfers[i];
        ok = ok && hub_cache_provide(&t->places, t->file, fill_blob, t, env, err);
        if (ok) show_progress(t, t->file->size);
        hub_places_release(&t->places);
    }
    gguf_progress_end(env);
    free(transfers);
    return ok;
}
