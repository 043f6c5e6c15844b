/* One of several shares of a job, as --shard K/N names it. */
#ifndef LIBGGUF_SUPPORT_SHARE_H
#define LIBGGUF_SUPPORT_SHARE_H

#include <stddef.h>
#include <stdint.h>

enum { GGUF_MAX_SHARES = 4096 };

/* `number` counts from 0. A count of 0 is the whole job. */
typedef struct {
    uint32_t number, count;
} gguf_share;

typedef struct {
    size_t first, count;
} gguf_range;

/* The share's run of `total` equal items. It is empty if there are too few to go round. */
static inline gguf_range gguf_share_range(gguf_share share, size_t total) {
    if (!share.count) return (gguf_range){ 0, total };
    size_t each = total / share.count, longer = total % share.count;
    return share.number < longer ? (gguf_range){ share.number * (each + 1), each + 1 }
                                 : (gguf_range){ share.number * each + longer, each };
}

#endif
