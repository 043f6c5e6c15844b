#include "libgguf/support/infile.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libgguf/support/platform.h"

/* Returns the descriptor, or -1. */
static int open_input(const char *path, int flags, struct stat *status, gguf_env *env, gguf_error *err) {
    gguf_file_id *inputs =
        gguf_grow(env->inputs, &env->input_capacity, env->input_count + 1, sizeof *inputs, err);
    if (!inputs) return -1;
    env->inputs = inputs;
    int fd = open(path, O_RDONLY | O_CLOEXEC | flags);
    if (fd < 0 || fstat(fd, status) != 0) {
        gguf_error_set_errno(err, errno, path, "open it");
        if (fd >= 0) close(fd);
        return -1;
    }
    inputs[env->input_count++] = (gguf_file_id){ status->st_dev, status->st_ino };
    return fd;
}

bool gguf_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool gguf_infile_open_directly(gguf_infile *file, const char *path, gguf_env *env, gguf_error *err) {
    struct stat status;
    *file = (gguf_infile){ 0 };
    int fd = open_input(path, O_NONBLOCK, &status, env, err); /* Do not hang on a named pipe. */
    if (fd < 0) return false;
    if (S_ISREG(status.st_mode))
        *file = (gguf_infile){ .path = gguf_format(err, "%s", path),
                               .fd = fd,
                               .size = (uint64_t)status.st_size,
                               .is_watched = true,
                               .write_time = gguf_platform_write_time(&status) };
    else
        gguf_error_set(err, GGUF_ERR_IO, "it is %s; name a regular file",
                       S_ISDIR(status.st_mode) ? "a folder" : "a pipe or a device");
    if (file->path) return true;
    close(fd);
    return gguf_fail_in_file(err, path);
}

bool gguf_input_is_provided(const char *path, const gguf_env *env) {
    return env->provider && env->provider->has(env->provider, path);
}

bool gguf_inputs_are_remote(const gguf_env *env) {
    return env->provider && env->provider->is_remote(env->provider);
}

bool gguf_infile_open(gguf_infile *file, const char *path, gguf_env *env, gguf_error *err) {
    if (!gguf_input_is_provided(path, env)) return gguf_infile_open_directly(file, path, env, err);
    *file = (gguf_infile){ 0 };
    if (env->provider->open(env->provider, file, path, env, err)) return true;
    gguf_infile_close(file);
    return gguf_fail_in_file(err, path);
}

void gguf_infile_close(gguf_infile *file) {
    if (file->filter) file->filter->release(file->filter);
    if (file->path && file->fd >= 0) close(file->fd);
    free(file->path);
    *file = (gguf_infile){ 0 };
}

static bool refuse_cut(const char *path, uint64_t end, gguf_error *err) {
    gguf_error_set(err, GGUF_ERR_FORMAT,
                   "the file is cut short before byte %" PRIu64 "; copy or download it again", end);
    return gguf_fail_in_file(err, path);
}

bool gguf_infile_check_unchanged(const gguf_infile *file, gguf_error *err) {
    struct stat status;
    if (!file->is_watched) return true;
    if (fstat(file->fd, &status) != 0) return gguf_fail_errno(err, errno, file->path, "read it");
    uint64_t size = (uint64_t)status.st_size;
    if (size == file->size && gguf_platform_write_time(&status) == file->write_time) return true;
    gguf_error_set(err, GGUF_ERR_IO, "the file was %s while it was in use; leave it alone during a run",
                   size < file->size ? "cut short" : "changed");
    return gguf_fail_in_file(err, file->path);
}

bool gguf_infile_read(const gguf_infile *file, uint64_t offset, void *out, size_t size, gguf_error *err) {
    if (!file->filter) return gguf_infile_read_directly(file, offset, out, size, err);
    return file->filter->read(file->filter, file, offset, out, size, err) ||
           gguf_fail_in_file(err, file->path);
}

void gguf_infile_read_ahead(const gguf_infile *file, uint64_t offset, uint64_t size) {
    if (file->fd >= 0) gguf_platform_read_ahead(file->fd, offset, size);
}

bool gguf_infile_read_directly(const gguf_infile *file, uint64_t offset, void *out, size_t size,
                               gguf_error *err) {
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(file->fd, (char *)out + done, GGUF_MIN(size - done, (size_t)1 << 30),
                            (off_t)(offset + done));
        if (got < 0 && errno == EINTR) continue;
        if (got < 0) return gguf_fail_errno(err, errno, file->path, "read it");
        if (got == 0) return refuse_cut(file->path, offset + size, err);
        done += (size_t)got;
    }
    return gguf_infile_check_unchanged(file, err);
}

static bool refuse_large(uint64_t limit, gguf_error *err) {
    return gguf_fail(err, GGUF_ERR_UNSUPPORTED,
                     "it is larger than the %" PRIu64
                     " MiB that such a file may have; check that it is the right one",
                     limit / GGUF_MIB);
}

static bool read_provided(const char *path, uint64_t limit, gguf_buffer *out, gguf_env *env,
                          gguf_error *err) {
    gguf_infile file;
    char piece[1 << 15];
    bool ok = gguf_infile_open(&file, path, env, err) && (file.size <= limit || refuse_large(limit, err)) &&
              gguf_env_may_load(env, file.size, err);
    for (uint64_t at = 0; ok && !out->failed && at < file.size; at += sizeof piece) {
        size_t size = (size_t)GGUF_MIN(file.size - at, sizeof piece);
        if ((ok = gguf_infile_read(&file, at, piece, size, err))) gguf_buffer_append(out, piece, size);
    }
    gguf_infile_close(&file);
    return ok;
}

static bool read_stream(const char *path, uint64_t limit, gguf_buffer *out, gguf_env *env, gguf_error *err) {
    struct stat status;
    int fd = open_input(path, 0, &status, env, err);
    if (fd < 0) return false;
    char piece[1 << 15];
    uint64_t total = 0;
    uint64_t size = (uint64_t)status.st_size;
    bool ok = size > limit || gguf_env_may_load(env, size, err);
    for (ssize_t got; ok && !out->failed && (got = read(fd, piece, sizeof piece)) != 0;) {
        if (got < 0) {
            ok = errno == EINTR || gguf_fail_errno(err, errno, path, "read it");
            continue;
        }
        total += (uint64_t)got;
        gguf_buffer_append(out, piece, (size_t)got);
        if (GGUF_MAX(total, size) > limit) ok = refuse_large(limit, err);
    }
    if (ok && total < size && fstat(fd, &status) == 0 && (uint64_t)status.st_size < size)
        ok = refuse_cut(path, size, err);
    close(fd);
    return ok;
}

bool gguf_read_whole(const char *path, uint64_t limit, gguf_buffer *out, gguf_env *env, gguf_error *err) {
    bool ok = (gguf_input_is_provided(path, env) ? read_provided : read_stream)(path, limit, out, env, err);
    return (ok && gguf_buffer_finish(out, err)) || gguf_fail_in_file(err, path);
}
