/* Everything that goes beyond POSIX. Each call has a fallback that does not. */
#ifndef LIBGGUF_SUPPORT_PLATFORM_H
#define LIBGGUF_SUPPORT_PLATFORM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

/* The cores that the affinity mask and the cgroup's quota allow; at least 1. */
unsigned gguf_platform_cores(void);
/* The memory of the machine, or the cgroup's limit if that is less. */
uint64_t gguf_platform_memory(void);
/* The bytes of this process that are resident, once freed memory has been given back; 0 if unknown. */
uint64_t gguf_platform_resident(void);
/* The most that have been resident at once; 0 if unknown. */
uint64_t gguf_platform_peak_resident(void);
/* Whether this is an ARM CPU with the dot product instructions. */
bool gguf_platform_has_dotprod(void);
/* Seconds on the monotonic clock. */
double gguf_platform_seconds(void);
/* The CPU time of the calling thread. */
double gguf_platform_thread_seconds(void);
/* When the file was last written, in nanoseconds. Only good for comparing. */
uint64_t gguf_platform_write_time(const struct stat *status);

/* A file in `folder` that has no name, and so vanishes however the process ends. -1 if there is no such
 * thing. */
int gguf_platform_open_unnamed(const char *folder);
/* These return 0 or an errno value. */
int gguf_platform_name_file(int fd, const char *path);
/* An exclusive lock, until the file is closed. Without `wait`, EWOULDBLOCK says that another process has it.
 * Some network file systems have no locks, and some grant them to everyone. */
int gguf_platform_lock(int fd, bool wait);
/* Sets the size, and reserves the disk space now where the file system can. */
int gguf_platform_reserve(int fd, uint64_t size);

/* The last four are hints, and may do nothing. This one starts writeback, without waiting for the disk. */
void gguf_platform_start_flushing(int fd);
/* Starts to read a range into the page cache. It waits only while the disk's queue is full. */
void gguf_platform_read_ahead(int fd, uint64_t offset, uint64_t size);
/* Prefaults a range of a mapped file in one call. */
void gguf_platform_load_pages(const void *mapped, size_t size);
/* For allocated memory that will all be used, and not in order. */
void gguf_platform_use_huge_pages(void *memory, size_t size);

#endif
