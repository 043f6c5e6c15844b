/* A block format, as data. Every format stores this formula, each in its own bits:
 *
 *     value = d * scale[group] * level(code) - dmin * min[group]
 *
 * so one decoder, one scale search, one error-feedback rounder and one integer GEMM serve them all. */
#ifndef QUANT_FORMATS_FORMAT_H
#define QUANT_FORMATS_FORMAT_H

#include <float.h>
#include <math.h>
#include <stddef.h>

#include "libgguf/dtype.h"
#include "quant/formats/codebooks/codebook.h"
#include "quant/formats/half.h"

enum { QUANT_MAX_BLOCK = 256, QUANT_MAX_GROUP = 32, QUANT_MAX_GROUPS = 16 };

typedef struct {
    float d, dmin;                   /* Already rounded to what the block can store. */
    int16_t scale[QUANT_MAX_GROUPS]; /* 1 where a block has a single scale. */
    int16_t min[QUANT_MAX_GROUPS];
} quant_scales;

/* How a search stretches the levels over a group: the extreme value lands `from`, `from + step`, ... levels
 * beyond the last one. With a min, each end takes every such position. */
typedef struct {
    float from, step;
    int count;
} quant_search;

/* Which levels an encoder may use. */
typedef enum {
    QUANT_EVEN,     /* Every whole number in the range. */
    QUANT_IQ4,      /* Those of quant_iq4_table. */
    QUANT_FP4,      /* 0, 1, 2, 3, 4, 6, 8 and 12, of either sign. */
    QUANT_TERNARY,  /* -1, 0 and 1. */
    QUANT_SIGNS,    /* -1 and 1. */
    QUANT_CODEBOOK, /* Those that make up an entry, several at a time. Scales are odd. */
} quant_spacing;

typedef struct {
    gguf_dtype dtype;
    size_t block, bytes;
    size_t group;              /* The values that share a scale. */
    int level_low, level_high; /* The levels' bounds. Q8_0 from elsewhere may also hold -128. */
    int zero;                  /* level = code - zero, or with a table, table[code] - zero. */
    const uint8_t *table;      /* NULL, or quant_iq4_table. */
    quant_spacing spacing;
    const quant_codebook *codebook;
    float unit; /* With a codebook: d is an F16 times this power of two. */
    bool has_min;
    bool has_float_scales;     /* Then scale[] holds the bits of an E4M3 float. */
    int scale_low, scale_high; /* The bounds of scale[] and min[]; both 0 where a block has a single scale. */
    quant_search search;
    /* IQ1 has no zero, which matters where a tiny weight meets a massive input. So its search takes each
     * value to have this shift, away from zero. */
    float searched_shift;
    struct {
        float from, to;
    } reach; /* The range of `search`'s positions for the wider search under error feedback. */

    /* Blocks need no alignment. Without a min, unpacking leaves dmin and min[] alone. A format that
     * is only read has no pack. */
    void (*pack)(const quant_scales *scales, const uint8_t *codes, void *block);
    void (*unpack)(const void *block, quant_scales *scales, uint8_t *codes);
} quant_format;

/* Each is defined in its own file. Use quant_format_of(), which also prepares the codebooks. */
extern const quant_format quant_q4_0, quant_q4_1, quant_q5_0, quant_q5_1, quant_q8_0, quant_q2_k, quant_q3_k,
    quant_q4_k, quant_q5_k, quant_q6_k, quant_iq4_nl, quant_iq4_xs, quant_iq1_s, quant_iq1_m, quant_iq2_xxs,
    quant_iq2_xs, quant_iq2_s, quant_iq3_xxs, quant_iq3_s, quant_tq1_0, quant_tq2_0, quant_q1_0, quant_q2_0,
    quant_mxfp4, quant_nvfp4, quant_q8_1, quant_q8_k;

/* NULL for a type that has no blocks. */
const quant_format *quant_format_of(gguf_dtype dtype);

static inline float quant_step(const quant_format *format, const quant_scales *scales, size_t group) {
    int scale = scales->scale[group];
    if (!format->has_float_scales) return scales->d * (float)scale;
    return scales->d * 0x1p-9f * (float)(scale < 8 ? scale : (8 + scale % 8) << (scale / 8 - 1));
}

/* False if a value was too large for the format. */
static inline bool quant_scales_fit(const quant_format *format, const quant_scales *scales) {
    return fabsf(scales->d) <= (format->spacing == QUANT_FP4 ? FLT_MAX / 12 : QUANT_F16_MAX) &&
           fabsf(scales->dmin) <= QUANT_F16_MAX;
}

/* Groups that share one scale are searched as one. */
static inline quant_format quant_as_searched(const quant_format *format) {
    quant_format f = *format;
    if (!f.scale_high) f.group = f.block;
    return f;
}

/* A format as error feedback takes it. */
typedef struct {
    quant_format rounded, searched;
} quant_feedback_formats;

static inline quant_feedback_formats quant_feedback_formats_of(const quant_format *format) {
    quant_feedback_formats f = { *format, quant_as_searched(format) };
    /* Groups that share their block's scale are rounded as if each had its own, which can only be 1. */
    if (!format->scale_high && format->group < format->block) f.rounded.scale_low = f.rounded.scale_high = 1;
    f.searched.searched_shift = 0; /* Feedback makes up for it, and with it the search leans to huge steps. */
    /* It then only sets the range of the groups' scales, for which its middle position will do. */
    if (format->scale_high && !format->codebook) {
        f.searched.search.from += format->search.step * (float)(format->search.count - 1) / 2;
        f.searched.search.count = 1;
    }
    return f;
}

/* The uneven levels of IQ4_NL and IQ4_XS, plus 127. */
extern const uint8_t quant_iq4_table[16];

/* `count` values as unsigned levels (level + zero), and for each group value = step * that - offset. */
void quant_expand(const quant_format *format, const void *blocks, size_t count, uint8_t *levels, float *steps,
                  float *offsets);

#endif
