/* Files that stay on the Hub, and are read by range requests. No hash vouches for such bytes, so they may
 * decide a refusal or a plan, but must not go into a model. */
#ifndef CONVERT_HUB_RANGES_H
#define CONVERT_HUB_RANGES_H

#include <pthread.h>

#include "convert/hub/api.h"
#include "libgguf/support/infile.h"

/* What the files share. Start from { PTHREAD_MUTEX_INITIALIZER }. */
typedef struct {
    pthread_mutex_t lock;
    size_t open_count;
    bool is_limited;   /* Reads may cost only a small fraction of a download of the files. */
    int64_t allowance; /* What is left of that, in bytes. */
    bool gave_up;      /* A read failed that a download would not have. */

    const void *owner; /* The file that `window` is from. That holds the bytes of the last request. */
    char *window;
    uint64_t start;
    size_t held, wanted;
} hub_ranges;

/* `client` and `repo` are borrowed until `out` is closed. */
bool hub_ranges_open(hub_ranges *ranges, http_client *client, const hub_repository *repo,
                     const hub_file *file, gguf_infile *out, gguf_error *err);

#endif
