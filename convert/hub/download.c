#include "convert/hub/download.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "convert/hub/cache.h"
#include "convert/hub/partial.h"
#include "convert/hub/sums.h"

/* The Hub refuses a request for tens of gigabytes at once. */
#define MOST_AT_ONCE ((uint64_t)1 << 30)

typedef struct {
    http_client *client;
    const hub_repository *repo;
    const gguf_env *env;
    const hub_file *file;
    hub_places places;
    uint64_t shown; /* The most bytes held so far, so that progress counts none twice. */
    hub_partial partial;
    hub_hasher *hasher; /* It has hashed the bytes that are there so far. */
} transfer;

static void show_progress(transfer *t, uint64_t size) {
    if (size <= t->shown) return;
    gguf_progress_advance(t->env, size - t->shown, t->file->path);
    t->shown = size;
}

static void start_hash(transfer *t) {
    hub_hasher_start(t->hasher, &(hub_blob){ t->places.repository, t->file->hash, t->file->size });
}

static bool start_over(transfer *t, gguf_error *err) {
    start_hash(t);
    return ftruncate(t->partial.fd, 0) == 0 || gguf_fail_errno(err, errno, t->partial.path, "empty it");
}

static bool hash_earlier_bytes(transfer *t, gguf_error *err) {
    gguf_infile earlier = { t->partial.path, t->partial.fd, (uint64_t)hub_cache_size(t->partial.path) };
    if (earlier.size > t->file->size) return start_over(t, err);
    start_hash(t);
    return hub_hasher_read(t->hasher, &earlier, &(gguf_env){ 0 }, err);
}

static bool receive(void *context, uint64_t position, const char *bytes, size_t size, gguf_error *err) {
    transfer *t = context;
    const uint64_t *held = &t->hasher->size;
    if (position == 0 && *held && !start_over(t, err)) return false; /* The server ignored the range. */
    if (position != *held || size > t->file->size - *held)
        return start_over(t, err) &&
               gguf_fail(err, GGUF_ERR_FORMAT,
                         "the server sends bytes that do not fit its listed size of %" PRIu64
                         "; try again, and check any proxy on the way",
                         t->file->size);
    if (!gguf_write_fully(t->partial.fd, t->places.blob, position, bytes, size, err)) return false;
    hub_hasher_add(t->hasher, bytes, size);
    show_progress(t, *held);
    return true;
}

/* Retries without limit as long as each try gets further than any before it. */
static bool get_the_rest(transfer *t, const char *url, gguf_error *err) {
    const uint64_t *held = &t->hasher->size, size = t->file->size;
    uint64_t furthest = *held;
    for (unsigned failures = 0; *held < size;) {
        http_response response;
        http_request request = { *held, receive, t,
                                 size > MOST_AT_ONCE ? GGUF_MIN(size - *held, MOST_AT_ONCE) : 0 };
        bool ok = http_get(t->client, url, &request, &response, err);
        failures = *held > furthest ? 0 : failures + 1;
        furthest = GGUF_MAX(furthest, *held);
        if (*held == size || (ok && !failures)) continue;
        if (ok) {
            response.transient = true;
            gguf_error_set(err, GGUF_ERR_IO,
                           "the server sent %" PRIu64 " of its %" PRIu64 " bytes; try again later", *held,
                           size);
        }
        hub_explain_refusal(t->repo, &response, err);
        if (!http_wait_to_retry(t->client, &response, failures)) return false;
    }
    return true;
}

static bool fill_partial(transfer *t, const char *url, gguf_error *err) {
    if (!hash_earlier_bytes(t, err)) return false;
    for (bool resumed = t->hasher->size > 0;; resumed = false) {
        if (!get_the_rest(t, url, err)) return false;
        if (hub_hasher_finish(t->hasher)) return true;
        if (!start_over(t, err)) return false;
        if (!resumed)
            return gguf_fail(
                err, GGUF_ERR_FORMAT,
                "the bytes received do not have the listed hash, and were discarded; try again, and "
                "check any proxy on the way");
        gguf_note(t->env, "the part of %s from an earlier download was damaged; starting it again",
                  t->file->path);
    }
}

static bool make_blob(void *context, gguf_error *err) {
    transfer *t = context;
    hub_hasher hasher = { 0 };
    char *url = NULL;
    t->hasher = &hasher;
    bool ok = hub_partial_open(&t->partial, t->places.blob, err) &&
              (url = hub_file_url(t->repo, t->file, err)) && fill_partial(t, url, err) &&
              hub_partial_commit(&t->partial, t->file->size, err);
    t->hasher = NULL;
    hub_hasher_release(&hasher);
    hub_partial_close(&t->partial);
    free(url);
    if (!ok && !err->file[0]) gguf_error_set(err, err->status, "%s: %s", t->file->path, err->what);
    return ok;
}

static uint64_t bytes_on_disk(const transfer *t) {
    uint64_t size = t->file->size;
    if (hub_cache_size(t->places.entry) == (int64_t)size || hub_cache_size(t->places.blob) == (int64_t)size)
        return size;
    uint64_t left_over = hub_partial_left_over(t->places.blob);
    return left_over > size ? 0 : left_over;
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
        if (ok) t->shown = label ? bytes_on_disk(t) : t->file->size;
        missing += t->file->size - t->shown;
    }
    gguf_progress_begin(env, label, missing, "B");
    for (size_t i = 0; i < count; i++) {
        transfer *t = &transfers[i];
        ok = ok && hub_cache_provide(&t->places, t->file, NULL, make_blob, t, env, err);
        if (ok) show_progress(t, t->file->size);
        hub_places_release(&t->places);
    }
    gguf_progress_end(env);
    free(transfers);
    return ok;
}

bool hub_download_again(http_client *client, const hub_repository *repo, const hub_file *file,
                        const gguf_infile *damaged, const gguf_env *env, gguf_error *err) {
    transfer t = { client, repo, env, file, .shown = file->size };
    bool ok = hub_places_init(&t.places, repo, file, err) &&
              hub_cache_provide(&t.places, file, damaged, make_blob, &t, env, err);
    hub_places_release(&t.places);
    return ok;
}
