/* A library to preload into a program. It prints the ranges of files that the program asks to have read
 * ahead. */
#include <fcntl.h>
#include <stdio.h>

#ifdef POSIX_FADV_WILLNEED
int posix_fadvise(int fd, off_t offset, off_t len, int advise) {
    (void)fd;
    if (advise == POSIX_FADV_WILLNEED)
        fprintf(stderr, "ahead %lld %lld\n", (long long)offset, (long long)len);
    return 0;
}
#endif
