/* A partial download: a blob's bytes until they are checked. The lock on a blob cannot be relied on, so each
 * process writes a file of its own, HASH.HOST.PID.ggufkit.incomplete. One that gives up leaves it as
 * HASH.incomplete. */
#ifndef CONVERT_HUB_PARTIAL_H
#define CONVERT_HUB_PARTIAL_H

#include "libgguf/support/memory.h"

typedef struct {
    const char *blob; /* Borrowed. */
    char *path;
    int fd;
} hub_partial;

/* The size of the largest one that earlier runs have left. */
uint64_t hub_partial_left_over(const char *blob);
/* Resumes that one, or starts an empty one. Close `partial` even after a failure. */
bool hub_partial_open(hub_partial *partial, const char *blob, gguf_error *err);
/* Gives it the blob's name, if it has that size. */
bool hub_partial_commit(hub_partial *partial, uint64_t size, gguf_error *err);
void hub_partial_close(hub_partial *partial);

#endif
