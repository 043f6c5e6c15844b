#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "inspect/edit/edit.h"
#include "libgguf/reader.h"
#include "libgguf/support/destination.h"
#include "libgguf/support/outfile.h"

enum { SECTOR = 512 }; /* A disk writes this much whole, or not at all. */

static bool is_same_file(int fd, const struct stat *other) {
    struct stat status;
    return fstat(fd, &status) == 0 && status.st_dev == other->st_dev && status.st_ino == other->st_ino;
}

static bool check_not_cached(const char *path, gguf_error *err) {
    struct stat status;
    char *target = gguf_destination(path, err);
    if (!target && err->status != GGUF_ERR_ARGUMENT) return false;
    bool is_cached = !target || (lstat(target, &status) == 0 && S_ISLNK(status.st_mode));
    free(target);
    if (!is_cached) return true;
    gguf_error_set(
        err, GGUF_ERR_ARGUMENT,
        "it lies in the Hugging Face cache or in Ollama's, where files must match their hashes; write "
        "a copy with -o");
    return gguf_fail_in_file(err, path);
}

/* The locked byte lies past the end, since on SMB a lock stops readers too. Where the disk has no locks, an
 * edit still fails if it finds the file changed. */
static void wait_for_lock(int fd, const char *path, const gguf_env *env) {
    struct flock lock = { .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = (off_t)1 << 62, .l_len = 1 };
    if (fcntl(fd, F_SETLK, &lock) == 0 || (errno != EACCES && errno != EAGAIN)) return;
    gguf_note(env, "waiting for another edit of %s", path);
    while (fcntl(fd, F_SETLKW, &lock) != 0 && errno == EINTR) continue;
}

bool edit_lock(const char *path, edit_request *request, const gguf_env *env, gguf_error *err) {
    struct stat status;
    request->locked = -1;
    if (!edit_is_in_place(request)) return true;
    /* Whatever else it is, opening the model will say so. */
    while (stat(path, &status) == 0 && S_ISREG(status.st_mode)) {
        if (!check_not_cached(path, err)) return false;
        request->locked = open(path, O_WRONLY | O_CLOEXEC);
        if (request->locked < 0) return gguf_fail_errno(err, errno, path, "edit it in place");
        wait_for_lock(request->locked, path, env);
        if (stat(path, &status) == 0 && is_same_file(request->locked, &status)) break;
        edit_unlock(request); /* The edit before ours has put another file there. */
    }
    return true;
}

void edit_unlock(edit_request *request) {
    if (request->locked >= 0) close(request->locked);
    request->locked = -1;
}

/* Whether the plan's tensors lie just where the file has them. */
static bool keeps_offsets(const gguf_part_file *part, const gguf_plan *plan, size_t header_bytes) {
    if (!plan->tensor_count || plan->tensor_count != part->tensor_count ||
        gguf_round_up(header_bytes, part->alignment) != part->data_offset)
        return false;
    uint64_t end = 0;
    for (size_t i = 0; i < plan->tensor_count; i++) {
        if (part->offsets[i] != end) return false;
        end += gguf_round_up(gguf_tensor_bytes(&plan->tensors[i]), part->alignment);
    }
    return part->file.size >= part->data_offset + end;
}

/* Whether `fd` writes to the file that was read, and no other name shows that file. */
static bool is_only_copy(const gguf_infile *file, int fd, const gguf_env *env) {
    struct stat status;
    if (stat(file->path, &status) != 0) return false;
    if (status.st_nlink > 1)
        gguf_note(env, "%s has other hard links, which keep the old contents", file->path);
    return status.st_nlink == 1 && is_same_file(fd, &status) && is_same_file(file->fd, &status);
}

static bool write_sector(const gguf_infile *file, int fd, uint64_t offset, const char *bytes, size_t size,
                         gguf_error *err) {
    return gguf_write_fully(fd, file->path, offset, bytes, size, err) &&
           (fsync(fd) == 0 || gguf_fail_errno(err, errno, file->path, "write it"));
}

bool edit_patch_header(const gguf_source *source, const gguf_plan *plan, int fd, bool *done,
                       const gguf_env *env, gguf_error *err) {
    size_t count;
    const gguf_part_file *part = gguf_source_parts(source, &count);
    gguf_buffer new = { 0 };
    char *old = NULL;
    gguf_header_encode(&plan->keys, plan->tensors, plan->tensor_count, part->alignment, &new);
    *done = false;
    bool ok = gguf_buffer_finish(&new, err);
    if (ok && is_only_copy(&part->file, fd, env) && keeps_offsets(part, plan, new.size)) {
        /* The version stays, and a shorter header's tail becomes padding. */
        size_t first = strlen("GGUF") + sizeof part->version, end = (size_t)part->data_offset;
        while (new.size < end && !new.failed) gguf_buffer_append(&new, "", 1);
        ok = gguf_buffer_finish(&new, err) && (old = gguf_alloc(end, 1, err)) &&
             gguf_infile_read(&part->file, 0, old, end, err);
        while (ok && first < end && old[first] == new.data[first]) first++;
        while (ok && first < end && old[end - 1] == new.data[end - 1]) end--;
        *done = ok && (first == end || first / SECTOR == (end - 1) / SECTOR);
        if (*done) ok = write_sector(&part->file, fd, first, new.data + first, end - first, err);
    }
    free(old);
    gguf_buffer_free(&new);
    return ok;
}
