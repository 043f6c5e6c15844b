#define _GNU_SOURCE
#define _DARWIN_C_SOURCE
#include "libgguf/support/platform.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif
#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(__APPLE__)
#include <mach/mach.h>
#include <sys/sysctl.h>
#endif

#include "libgguf/support/memory.h"

/* The first two numbers in a small file. One that is absent, negative or a word such as "max" is 0. */
static void read_numbers(const char *path, uint64_t numbers[2]) {
    char line[128] = "";
    FILE *file = fopen(path, "r");
    if (file && !fgets(line, sizeof line, file)) line[0] = '\0';
    if (file) fclose(file);
    char *at = line;
    for (int i = 0; i < 2; i++) {
        long long number = strtoll(at, &at, 10);
        numbers[i] = number > 0 ? (uint64_t)number : 0;
    }
}

/* Our cgroup, from the line ID:CONTROLLERS:GROUP that lists `controller`. That of version 2 lists "". */
static void find_cgroup(const char *controller, char *group, size_t size) {
    char line[512], wanted[32], listed[sizeof line + 2];
    snprintf(wanted, sizeof wanted, ",%s,", controller);
    FILE *file = fopen("/proc/self/cgroup", "r");
    while (file && fgets(line, sizeof line, file)) {
        const char *first = strchr(line, ':'), *second = first ? strchr(first + 1, ':') : NULL;
        if (!second) continue;
        snprintf(listed, sizeof listed, ",%.*s,", (int)(second - first - 1), first + 1);
        if (strstr(listed, wanted)) snprintf(group, size, "%.*s", (int)strcspn(second + 1, "\n"), second + 1);
    }
    if (file) fclose(file);
}

/* The least limit in the file `name` of our cgroup and of those above it. A quota is divided by its period,
 * which follows it in the file, or else is in the file `period`. */
static uint64_t cgroup_limit(const char *controller, const char *name, const char *period) {
    char group[512] = "", path[640];
    find_cgroup(controller, group, sizeof group);
    for (uint64_t least = UINT64_MAX, numbers[3];;) {
        snprintf(path, sizeof path, "/sys/fs/cgroup/%s%s/%s", controller, group, name);
        read_numbers(path, numbers);
        if (period) {
            snprintf(path, sizeof path, "/sys/fs/cgroup/%s%s/%s", controller, group, period);
            read_numbers(path, numbers + 1);
        }
        if (numbers[0]) least = GGUF_MIN(least, gguf_div_up(numbers[0], GGUF_MAX(numbers[1], 1)));
        char *last = strrchr(group, '/');
        if (!last) return least;
        *last = '\0';
    }
}

unsigned gguf_platform_cores(void) {
    long online = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) online = CPU_COUNT(&allowed);
#endif
    uint64_t version_2 = cgroup_limit("", "cpu.max", NULL),
             version_1 = cgroup_limit("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
             cores = GGUF_MIN(version_1, version_2);
    return online < 1 ? 1 : (unsigned)GGUF_MIN(cores, (uint64_t)online);
}

uint64_t gguf_platform_memory(void) {
    uint64_t version_2 = cgroup_limit("", "memory.max", NULL),
             version_1 = cgroup_limit("memory", "memory.limit_in_bytes", NULL),
             memory = GGUF_MIN(version_1, version_2);
    long pages = sysconf(_SC_PHYS_PAGES);
    return pages > 0 ? GGUF_MIN(memory, (uint64_t)pages * (uint64_t)sysconf(_SC_PAGESIZE)) : memory;
}

uint64_t gguf_platform_resident(void) {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
#ifdef __APPLE__
    mach_task_basic_info_data_t info;
    mach_msg_type_number_t count = MACH_TASK_BASIC_INFO_COUNT;
    kern_return_t result = task_info(mach_task_self(), MACH_TASK_BASIC_INFO, (task_info_t)&info, &count);
    return result == KERN_SUCCESS ? info.resident_size : 0;
#else
    uint64_t pages[2]; /* Mapped, resident. */
    read_numbers("/proc/self/statm", pages);
    return pages[1] * (uint64_t)sysconf(_SC_PAGESIZE);
#endif
}

/* Not from getrusage(), where a child starts with its parent's peak. */
uint64_t gguf_platform_peak_resident(void) {
    char line[128];
    uint64_t kib = 0;
    FILE *file = fopen("/proc/self/status", "r");
    while (file && fgets(line, sizeof line, file))
        if (strncmp(line, "VmHWM:", 6) == 0) kib = strtoull(line + 6, NULL, 10);
    if (file) fclose(file);
    return kib * 1024;
}

bool gguf_platform_has_dotprod(void) {
#if defined(__aarch64__) && defined(__linux__)
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif defined(__APPLE__)
    int has = 0;
    return sysctlbyname("hw.optional.arm.FEAT_DotProd", &has, &(size_t){ sizeof has }, NULL, 0) == 0 && has;
#else
    return false;
#endif
}

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double gguf_platform_seconds(void) { return seconds_on(CLOCK_MONOTONIC); }

double gguf_platform_thread_seconds(void) { return seconds_on(CLOCK_THREAD_CPUTIME_ID); }

uint64_t gguf_platform_write_time(const struct stat *status) {
#ifdef __APPLE__
    struct timespec written = status->st_mtimespec;
#else
    struct timespec written = status->st_mtim;
#endif
    return (uint64_t)written.tv_sec * 1000000000 + (uint64_t)written.tv_nsec;
}

int gguf_platform_open_unnamed(const char *folder) {
#ifdef O_TMPFILE
    /* Without /proc the file could never be given a name. */
    if (access("/proc/self/fd", X_OK) == 0) return open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0666);
#endif
    (void)folder;
    return -1;
}

int gguf_platform_name_file(int fd, const char *path) {
    char handle[32];
    snprintf(handle, sizeof handle, "/proc/self/fd/%d", fd);
    return linkat(AT_FDCWD, handle, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0 ? 0 : errno;
}

int gguf_platform_lock(int fd, bool wait) {
    return flock(fd, wait ? LOCK_EX : LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
}

int gguf_platform_reserve(int fd, uint64_t size) {
    if (size > INT64_MAX) return EFBIG;
#ifdef __linux__
    /* Not posix_fallocate(), which writes to every block where the file system lacks the call. */
    if (fallocate(fd, 0, 0, (off_t)size) == 0) return 0;
    if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG) return errno;
#endif
    return ftruncate(fd, (off_t)size) == 0 ? 0 : errno;
}

void gguf_platform_start_flushing(int fd) {
#ifdef SYNC_FILE_RANGE_WRITE
    sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
#endif
    (void)fd;
}

void gguf_platform_read_ahead(int fd, uint64_t offset, uint64_t size) {
#ifdef POSIX_FADV_WILLNEED
    enum {
        PIECE = 128 << 10
    }; /* Linux cuts each call down to the disk's read-ahead, which is this by default. */
    for (uint64_t done = 0; done < size; done += PIECE)
        posix_fadvise(fd, (off_t)(offset + done), (off_t)GGUF_MIN(size - done, PIECE), POSIX_FADV_WILLNEED);
#endif
    (void)fd, (void)offset, (void)size;
}

void gguf_platform_load_pages(const void *mapped, size_t size) {
    size_t into_page = (uintptr_t)mapped % (size_t)sysconf(_SC_PAGESIZE);
    void *start = (char *)mapped - into_page;
#ifdef MADV_POPULATE_READ
    if (madvise(start, size + into_page, MADV_POPULATE_READ) == 0) return;
#endif
    posix_madvise(start, size + into_page, POSIX_MADV_WILLNEED);
}

void gguf_platform_use_huge_pages(void *memory, size_t size) {
#ifdef MADV_HUGEPAGE
    enum { HUGE_PAGE = 2 << 20 };
    size_t skipped = -(uintptr_t)memory % HUGE_PAGE;
    if (size >= skipped + HUGE_PAGE)
        madvise((char *)memory + skipped, (size - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#else
    (void)memory, (void)size;
#endif
}
