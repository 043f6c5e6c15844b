/* A block format, as data. All of them say the same thing in different bits:
 *
 *     value = d * scale[group] * level(code) - dmin * min[group]
 *
 * so one decoder, one scale search, one error-feedback rounder and one integer GEMM serve them all. */
#ifndef QUANT_FORMAT_H
#define QUANT_FORMAT_H

#include <stddef.h>

#include "libgguf/dtype.h"

enum { QUANT_MAX_BLOCK = 256, QUANT_MAX_GROUP = 32, QUANT_MAX_GROUPS = 16 };

typedef struct {
    float d, dmin;                   /* Values that F16 holds exactly. */
    int16_t scale[QUANT_MAX_GROUPS]; /* 1 where a block is a single group. */
    int16_t min[QUANT_MAX_GROUPS];
} quant_scales;

/* How a search stretches the levels over a group: the extreme value lands `from`, `from + step`, ... levels
 * beyond the last one. With a min, each end takes every such position. */
typedef struct {
    float from, step;
    int count;
} quant_search;

typedef struct {
    gguf_dtype dtype;
    size_t block, bytes;
    size_t group;              /* The values that share a scale. */
    int level_low, level_high; /* What an encoder may use. */
    int zero;                  /* level = code - zero, or with a table, table[code] - zero. */
    const uint8_t *table;      /* NULL, or quant_iq4_table. */
    bool has_min;
    int scale_low, scale_high; /* Of scale[] and min[]; both 0 where a block is a single group. */
    quant_search search;
    struct {
        float from, to;
    } reach; /* The same positions, for the wider search under error feedback. */

    /* Blocks need no alignment. Without a min, unpacking leaves dmin and min[] alone. */
    void (*pack)(const quant_scales *scales, const uint8_t *codes, void *block);
    void (*unpack)(const void *block, quant_scales *scales, uint8_t *codes);
} quant_format;

/* NULL for a float type, and for a block type that has no file here. */
const quant_format *quant_format_of(gguf_dtype dtype);

/* The uneven levels of IQ4_NL and IQ4_XS, plus 127. */
extern const uint8_t quant_iq4_table[16];

/* `count` values as unsigned levels (level + zero), and for each group value = step * that - offset. */
void quant_expand(const quant_format *format, const void *blocks, size_t count, uint8_t *levels, float *steps,
                  float *offsets);

#endif
