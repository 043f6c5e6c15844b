/* A shard is one worker's piece of a job, as --shard K/N names it. */
#ifndef LIBGGUF_SUPPORT_SHARD_H
#define LIBGGUF_SUPPORT_SHARD_H

#include <stddef.h>
#include <stdint.h>

enum { GGUF_MAX_SHARDS = 4096 };

/* `number` counts from 0. A count of 0 is the whole job. */
typedef struct {
    uint32_t number, count;
} gguf_shard;

typedef struct {
    size_t first, count;
} gguf_range;

/* The shard's range among `total` equal items. It may be empty if there are fewer items than shards. */
static inline gguf_range gguf_shard_range(gguf_shard shard, size_t total) {
    if (!shard.count) return (gguf_range){ 0, total };
    size_t each = total / shard.count, longer = total % shard.count;
    return shard.number < longer ? (gguf_range){ shard.number * (each + 1), each + 1 }
                                 : (gguf_range){ shard.number * each + longer, each };
}

#endif
