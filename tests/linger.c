/* Preloaded into llama.cpp's programs. They print through a thread that nobody waits for, and so can lose
 * their last lines on a busy machine. This holds the exit until the other threads are asleep. */
#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static int threads_awake(void) {
    int awake = 0;
    DIR *threads = opendir("/proc/self/task");
    for (const struct dirent *entry; threads && (entry = readdir(threads));) {
        char text[512];
        snprintf(text, sizeof text, "/proc/self/task/%s/stat", entry->d_name);
        FILE *file = entry->d_name[0] == '.' ? NULL : fopen(text, "r");
        const char *name_end = file && fgets(text, sizeof text, file) ? strrchr(text, ')') : NULL;
        awake += name_end && name_end[2] != 'S';
        if (file) fclose(file);
    }
    if (threads) closedir(threads);
    return awake;
}

__attribute__((destructor)) static void linger(void) {
    for (int waits = 0, quiet = 0; waits < 2000 && quiet < 2; waits++) {
        nanosleep(&(struct timespec){ .tv_nsec = 1000000 }, NULL);
        quiet = threads_awake() > 1 ? 0 : quiet + 1;
    }
}
