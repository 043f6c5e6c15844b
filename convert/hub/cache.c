#include "convert/hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libgguf/support/outfile.h"

static int64_t size_of(const char *path) {
    struct stat status;
    return path && stat(path, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : -1;
}

int64_t hub_cache_size(const char *folder, const char *name) {
    gguf_error ignored;
    char *path = gguf_format(&ignored, "%s/%s", folder, name);
    int64_t size = size_of(path);
    free(path);
    return size;
}

/* `path` is as it was on return. */
static bool make_parents(char *path, gguf_error *err) {
    bool ok = true;
    for (char *slash = path; ok && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        ok = mkdir(path, 0777) == 0 || errno == EEXIST ||
             gguf_fail_errno(err, errno, path,
                             "make this folder of the download cache (HF_HUB_CACHE moves it)");
    }
    return ok;
}

char *hub_cache_snapshot(const hub_repository *repo, gguf_error *err) {
    return gguf_format(err, "%s/%s/snapshots/%s", repo->cache, repo->folder, repo->commit);
}

static char *reference_path(const hub_repository *repo, gguf_error *err) {
    return gguf_format(err, "%s/%s/refs/%s", repo->cache, repo->folder, repo->revision);
}

bool hub_cache_recall_commit(hub_repository *repo, gguf_env *env) {
    if (hub_repository_set_commit(repo, repo->revision)) return true;
    gguf_error ignored;
    gguf_buffer word = { 0 };
    size_t inputs = env->input_count;
    char *path = reference_path(repo, &ignored);
    bool known =
        path && hub_read_word(path, &word, env, &ignored) && hub_repository_set_commit(repo, word.data);
    env->input_count = inputs; /* A reference gets replaced, and an output may then reuse its inode. */
    gguf_buffer_free(&word);
    free(path);
    return known;
}

bool hub_cache_record_commit(const hub_repository *repo, gguf_env *env, gguf_error *err) {
    hub_repository before = *repo;
    if (hub_cache_recall_commit(&before, env) && strcmp(before.commit, repo->commit) == 0) return true;
    char *path = reference_path(repo, err);
    gguf_outfile *file =
        path && make_parents(path, err) ? gguf_outfile_open(path, &(gguf_env){ .force = true }, err) : NULL;
    bool ok = file && gguf_outfile_write(file, 0, repo->commit, GGUF_SHA1_DIGITS, err) &&
              gguf_outfile_commit(&file, 1, err);
    gguf_outfile_close(file);
    free(path);
    return ok;
}

bool hub_places_init(hub_places *places, const hub_repository *repo, const hub_file *file, gguf_error *err) {
    *places = (hub_places){ 0 };
    if (file->hash[0] == '*') { /* The Hub masks hashes from those who may not read the files. */
        hub_explain_refusal(repo, &(http_response){ .error_code = "GatedRepo" }, err);
        return false;
    }
    if (!hub_is_inner_path(file->path) ||
        !hub_is_hash(file->hash, file->in_lfs ? GGUF_SHA256_DIGITS : GGUF_SHA1_DIGITS))
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "the server lists \"%s\" with an unsafe name or hash; check HF_ENDPOINT",
                         file->path);
    const char *cache = repo->cache, *folder = repo->folder;
    return (places->entry =
                gguf_format(err, "%s/%s/snapshots/%s/%s", cache, folder, repo->commit, file->path)) &&
           (places->blob = gguf_format(err, "%s/%s/blobs/%s", cache, folder, file->hash)) &&
           (places->incomplete = gguf_format(err, "%s.incomplete", places->blob)) &&
           (places->lock = gguf_format(err, "%s/.locks/%s/%s.lock", cache, folder, file->hash));
}

void hub_places_release(hub_places *places) {
    free(places->entry);
    free(places->blob);
    free(places->incomplete);
    free(places->lock);
}

static bool is_whole(const char *path, const hub_file *file) { return size_of(path) == (int64_t)file->size; }

uint64_t hub_cache_held(const hub_places *places, const hub_file *file) {
    if (is_whole(places->entry, file) || is_whole(places->blob, file)) return file->size;
    int64_t size = size_of(places->incomplete);
    return size < 0 || (uint64_t)size > file->size ? 0 : (uint64_t)size;
}

/* Returns a descriptor that holds the lock until it is closed, or -1. */
static int take_lock(char *path, const hub_file *file, const gguf_env *env, gguf_error *err) {
    if (!make_parents(path, err)) return -1;
    for (;;) {
        int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        int result = fd < 0 ? -1 : flock(fd, LOCK_EX | LOCK_NB);
        if (result != 0 && errno == EWOULDBLOCK) {
            gguf_note(env, "waiting for another process that is downloading %s", file->path);
            result = flock(fd, LOCK_EX);
        }
        struct stat status;
        if (result == 0) result = fstat(fd, &status);
        if (result == 0 && status.st_nlink) return fd; /* Some holders remove the file as they leave. */
        if (result != 0) gguf_error_set_errno(err, errno, path, "lock it");
        if (fd >= 0) close(fd);
        if (result != 0) return -1;
    }
}

static bool make_blob(const hub_places *places, hub_filler *fill, void *context, gguf_error *err) {
    if (!make_parents(places->blob, err)) return false;
    int fd = open(places->incomplete, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (fd < 0) return gguf_fail_errno(err, errno, places->incomplete, "create it");
    bool ok = fill(context, fd, err) && ((fsync(fd) == 0 && rename(places->incomplete, places->blob) == 0) ||
                                         gguf_fail_errno(err, errno, places->blob, "store it"));
    if (!ok && size_of(places->incomplete) == 0) unlink(places->incomplete);
    close(fd);
    return ok;
}

static bool link_entry(const hub_places *places, const hub_file *file, gguf_error *err) {
    gguf_buffer target = { 0 };
    for (const char *slash = file->path; (slash = strchr(slash, '/')); slash++)
        gguf_buffer_printf(&target, "../");
    gguf_buffer_printf(&target, "../../blobs/%s", file->hash);
    bool ok = gguf_buffer_finish(&target, err) && make_parents(places->entry, err);
    if (ok) {
        unlink(places->entry);
        /* On a file system without links, the snapshot holds the file itself. */
        ok = symlink(target.data, places->entry) == 0 ||
             ((errno == EPERM || errno == ENOTSUP || errno == ENOSYS) &&
              rename(places->blob, places->entry) == 0) ||
             gguf_fail_errno(err, errno, places->entry, "create it");
    }
    gguf_buffer_free(&target);
    return ok;
}

bool hub_cache_provide(const hub_places *places, const hub_file *file, hub_filler *fill, void *context,
                       const gguf_env *env, gguf_error *err) {
    if (is_whole(places->entry, file)) return true; /* So a full cache may be read-only. */
    int lock = take_lock(places->lock, file, env, err);
    if (lock < 0) return false;
    bool ok = is_whole(places->entry, file) ||
              ((is_whole(places->blob, file) || make_blob(places, fill, context, err)) &&
               link_entry(places, file, err));
    close(lock);
    return ok;
}
