#define _XOPEN_SOURCE 700 /* realpath() */

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "inspect/edit/edit.h"
#include "libgguf/reader.h"
#include "libgguf/support/outfile.h"

enum { SECTOR = 512 }; /* A disk writes this much whole, or not at all. */

char *edit_target(const char *path, const gguf_env *env, gguf_error *err) {
    struct stat status;
    char *target = realpath(path, NULL);
    if (!target || stat(target, &status) != 0 || access(target, W_OK) != 0) {
        gguf_error_set_errno(err, errno, path, "edit it in place");
    } else if (strstr(target, "/models--") && strstr(target, "/blobs/")) {
        gguf_error_set(
            err, GGUF_ERR_ARGUMENT,
            "it lies in the Hugging Face cache, where files must match their hashes; write a copy with -o");
        gguf_error_set_file(err, path);
    } else {
        if (status.st_nlink > 1) gguf_note(env, "%s has other hard links, which keep the old contents", path);
        return target;
    }
    free(target);
    return NULL;
}

/* Whether the plan's tensors lie just where the file has them. */
static bool stays_put(const gguf_shard *shard, const gguf_plan *plan, size_t header_bytes) {
    if (!plan->tensor_count || plan->tensor_count != shard->tensor_count ||
        gguf_round_up(header_bytes, shard->alignment) != shard->data_offset)
        return false;
    uint64_t end = 0;
    for (size_t i = 0; i < plan->tensor_count; i++) {
        if (shard->offsets[i] != end) return false;
        end += gguf_round_up(gguf_tensor_bytes(&plan->tensors[i]), shard->alignment);
    }
    return shard->file.size >= shard->data_offset + end;
}

static bool write_sector(const gguf_infile *file, const char *target, uint64_t offset, const char *bytes,
                         size_t size, bool *done, gguf_error *err) {
    struct stat read, written;
    int fd = open(target, O_WRONLY | O_CLOEXEC);
    if (fd < 0) return gguf_fail_errno(err, errno, file->path, "edit it in place");
    *done = fstat(file->fd, &read) == 0 && fstat(fd, &written) == 0 && read.st_dev == written.st_dev &&
            read.st_ino == written.st_ino && written.st_nlink == 1;
    bool ok = !*done || (gguf_write_fully(fd, file->path, offset, bytes, size, err) &&
                         (fsync(fd) == 0 || gguf_fail_errno(err, errno, file->path, "write it")));
    close(fd);
    return ok;
}

bool edit_patch_header(const gguf_source *source, const gguf_plan *plan, const char *target, bool *done,
                       gguf_error *err) {
    size_t count;
    const gguf_shard *shard = gguf_source_shards(source, &count);
    gguf_buffer new = { 0 };
    char *old = NULL;
    gguf_header_encode(&plan->keys, plan->tensors, plan->tensor_count, shard->alignment, &new);
    *done = false;
    bool ok = gguf_buffer_finish(&new, err);
    if (ok && stays_put(shard, plan, new.size)) {
        /* The version stays, and a shorter header's tail becomes padding. */
        size_t first = strlen("GGUF") + sizeof shard->version, end = (size_t)shard->data_offset;
        while (new.size < end && !new.failed) gguf_buffer_append(&new, "", 1);
        ok = gguf_buffer_finish(&new, err) && (old = gguf_alloc(end, 1, err)) &&
             gguf_infile_read(&shard->file, 0, old, end, err);
        while (ok && first < end && old[first] == new.data[first]) first++;
        while (ok && first < end && old[end - 1] == new.data[end - 1]) end--;
        if (ok && (first == end || first / SECTOR == (end - 1) / SECTOR))
            ok = write_sector(&shard->file, target, first, new.data + first, end - first, done, err);
    }
    free(old);
    gguf_buffer_free(&new);
    return ok;
}
