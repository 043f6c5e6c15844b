/* A library to preload into a program. FAULT="KIND N" strikes at the Nth event, counted from 1:
 *
 *   allocation   that one fails
 *   exhaustion   that one fails, and all after it
 *   kill         SIGKILL comes before that change to a file or a folder; a write is half done by then
 *   stop         SIGSTOP comes there instead, and after SIGCONT the program goes on
 *   cut          the file FAULT_FILE loses its second half before that read
 *
 * At exit it writes "fault events: COUNT" to stderr, so a run with N = 0 tells how many there are. */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static enum fault { NONE, ALLOCATION, EXHAUSTION, KILL, STOP, CUT } chosen;
static long moment;
static atomic_long events;

__attribute__((constructor)) static void choose(void) {
    static const char *const names[] = { "", "allocation ", "exhaustion ", "kill ", "stop ", "cut " };
    const char *setting = getenv("FAULT");
    for (enum fault kind = ALLOCATION; setting && kind <= CUT; kind++) {
        if (strncmp(setting, names[kind], strlen(names[kind])) != 0) continue;
        moment = strtol(setting + strlen(names[kind]), NULL, 10);
        chosen = kind;
    }
}

__attribute__((destructor)) static void report(void) {
    chosen = NONE;
    if (!moment) fprintf(stderr, "fault events: %ld\n", atomic_load(&events));
}

static bool strikes(enum fault kind) {
    if (kind != chosen) return false;
    long event = ++events;
    return event == moment || (kind == EXHAUSTION && moment && event > moment);
}

/* Declares `next`, the function that this one stands in front of. */
#define FIND_NEXT(name)                                                                                      \
    static __typeof__(name) *next;                                                                           \
    if (!next) *(void **)&next = dlsym(RTLD_NEXT, #name)

static bool has_memory(void) {
    if (!strikes(ALLOCATION) && !strikes(EXHAUSTION)) return true;
    errno = ENOMEM;
    return false;
}

void *malloc(size_t size) {
    FIND_NEXT(malloc);
    return has_memory() ? next(size) : NULL;
}

void *calloc(size_t count, size_t size) {
    FIND_NEXT(calloc);
    return has_memory() ? next(count, size) : NULL;
}

void *realloc(void *block, size_t size) {
    FIND_NEXT(realloc);
    return has_memory() ? next(block, size) : NULL;
}

int posix_memalign(void **block, size_t alignment, size_t size) {
    FIND_NEXT(posix_memalign);
    return has_memory() ? next(block, alignment, size) : ENOMEM;
}

ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset) {
    enum { SECTOR = 512 }; /* Nothing tears a write within one. */
    FIND_NEXT(pwrite);
    if (strikes(STOP)) raise(SIGSTOP);
    if (!strikes(KILL)) return next(fd, bytes, size, offset);
    off_t middle = (offset + (off_t)size / 2) / SECTOR * SECTOR;
    if (middle > offset) next(fd, bytes, (size_t)(middle - offset), offset);
    return raise(SIGKILL);
}

#define MAY_BE_KILLED(name, parameters, arguments)                                                           \
    int name parameters {                                                                                    \
        FIND_NEXT(name);                                                                                     \
        if (strikes(STOP)) raise(SIGSTOP);                                                                   \
        return strikes(KILL) ? raise(SIGKILL) : next arguments;                                              \
    }

MAY_BE_KILLED(fsync, (int fd), (fd))
MAY_BE_KILLED(linkat, (int at, const char *from, int to_at, const char *to, int how),
              (at, from, to_at, to, how))
MAY_BE_KILLED(mkdir, (const char *path, mode_t mode), (path, mode))
MAY_BE_KILLED(remove, (const char *path), (path))
MAY_BE_KILLED(rename, (const char *from, const char *to), (from, to))
MAY_BE_KILLED(unlink, (const char *path), (path))

static void may_cut(int fd) {
    struct stat file, victim;
    const char *path = chosen == CUT ? getenv("FAULT_FILE") : NULL;
    if (path && fstat(fd, &file) == 0 && stat(path, &victim) == 0 && file.st_dev == victim.st_dev &&
        file.st_ino == victim.st_ino && strikes(CUT) && truncate(path, file.st_size / 2) != 0)
        abort();
}

ssize_t pread(int fd, void *bytes, size_t size, off_t offset) {
    FIND_NEXT(pread);
    may_cut(fd);
    return next(fd, bytes, size, offset);
}

ssize_t read(int fd, void *bytes, size_t size) {
    FIND_NEXT(read);
    may_cut(fd);
    return next(fd, bytes, size);
}
