#include "convert/hub/partial.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "convert/hub/cache.h"

#define LEFT ".incomplete"
#define OWNED ".ggufkit.incomplete"

enum { IDLE_SECONDS = 120 };

typedef struct {
    char text[80];
} host_mark;

/* ".HOST." */
static host_mark this_host(void) {
    char name[65] = "";
    host_mark mark;
    gethostname(name, sizeof name - 1);
    snprintf(mark.text, sizeof mark.text, ".%.*s.", (int)strcspn(name, "/"), name);
    return mark;
}

/* `ending` follows the hash. A process on another machine counts as ended once its file has not changed for a
 * while. */
static bool is_left_over(const char *ending, const struct stat *status) {
    if (strcmp(ending, LEFT) == 0) return true;
    if (!gguf_ends_with(ending, OWNED)) return false;
    host_mark host = this_host();
    pid_t owner =
        gguf_starts_with(ending, host.text) ? (pid_t)strtol(ending + strlen(host.text), NULL, 10) : 0;
    return (owner > 0 && (owner == getpid() || (kill(owner, 0) != 0 && errno == ESRCH))) ||
           difftime(time(NULL), status->st_mtime) > IDLE_SECONDS;
}

/* The path of the largest partial download that is left over, or NULL. With `tidy`, the others are removed.
 */
static char *find_largest(const char *blob, bool tidy) {
    gguf_error ignored;
    const char *hash = gguf_base_name(blob);
    char *folder = gguf_format(&ignored, "%.*s", (int)(hash - blob), blob), *largest = NULL;
    DIR *entries = folder ? opendir(folder) : NULL;
    for (const struct dirent *entry; entries && (entry = readdir(entries));) {
        struct stat status;
        char *path = gguf_starts_with(entry->d_name, hash)
                         ? gguf_format(&ignored, "%s%s", folder, entry->d_name)
                         : NULL;
        if (path && lstat(path, &status) == 0 && S_ISREG(status.st_mode) &&
            is_left_over(path + strlen(blob), &status)) {
            if (status.st_size > hub_cache_size(largest)) {
                char *smaller = largest;
                largest = path, path = smaller;
            }
            if (tidy && path) unlink(path);
        }
        free(path);
    }
    if (entries) closedir(entries);
    free(folder);
    return largest;
}

uint64_t hub_partial_left_over(const char *blob) {
    char *path = find_largest(blob, false);
    int64_t size = hub_cache_size(path);
    free(path);
    return size < 0 ? 0 : (uint64_t)size;
}

bool hub_partial_open(hub_partial *partial, const char *blob, gguf_error *err) {
    *partial =
        (hub_partial){ blob, gguf_format(err, "%s%s%ld" OWNED, blob, this_host().text, (long)getpid()), -1 };
    if (!partial->path) return false;
    char *earlier = find_largest(blob, true);
    /* Of two processes that try this, one wins, and the other starts from nothing. */
    if (earlier && access(earlier, W_OK) == 0) (void)rename(earlier, partial->path);
    free(earlier);
    partial->fd = open(partial->path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    return partial->fd >= 0 || gguf_fail_errno(err, errno, partial->path, "create it");
}

bool hub_partial_commit(hub_partial *partial, uint64_t size, gguf_error *err) {
    if (fsync(partial->fd) != 0) return gguf_fail_errno(err, errno, partial->blob, "store it");
    if (hub_cache_size(partial->path) != (int64_t)size)
        return gguf_fail(err, GGUF_ERR_IO, "another process interfered with its download; try again");
    if (rename(partial->path, partial->blob) != 0)
        return gguf_fail_errno(err, errno, partial->blob, "store it");
    char *needless = find_largest(partial->blob, true);
    if (needless) unlink(needless);
    free(needless);
    return true;
}

void hub_partial_close(hub_partial *partial) {
    gguf_error ignored;
    int64_t size = hub_cache_size(partial->path);
    char *left = size > 0 ? gguf_format(&ignored, "%s" LEFT, partial->blob) : NULL;
    if (left) (void)rename(partial->path, left);
    if (size == 0) unlink(partial->path);
    if (partial->fd >= 0) close(partial->fd);
    free(left);
    free(partial->path);
}
