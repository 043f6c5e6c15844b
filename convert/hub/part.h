/* A blob's bytes until they are checked. The lock on a blob cannot be relied on, so each process writes a
 * file of its own, HASH.HOST.PID.ggufkit.incomplete. One that gives up leaves it as HASH.incomplete. */
#ifndef CONVERT_HUB_PART_H
#define CONVERT_HUB_PART_H

#include "libgguf/support/memory.h"

typedef struct {
    const char *blob; /* Borrowed. */
    char *path;
    int fd;
} hub_part;

/* The size of the largest part that earlier downloads have left. */
uint64_t hub_part_left_over(const char *blob);
/* Takes that one over, or starts an empty one. Close `part` even after a failure. */
bool hub_part_open(hub_part *part, const char *blob, gguf_error *err);
/* Gives it the blob's name, if it has that size. */
bool hub_part_commit(hub_part *part, uint64_t size, gguf_error *err);
void hub_part_close(hub_part *part);

#endif
