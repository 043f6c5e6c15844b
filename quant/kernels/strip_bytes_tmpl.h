/* The integer GEMM. A lane is a row of weights, and meets one word of inputs at a time, so no sum crosses
 * lanes. Needs a vector_*.h with the operations on bytes. */
#include <stdalign.h>
#include <string.h>

#include "libgguf/support/memory.h"
#include "quant/kernels/kernels.h"

#define BYTES_INLINE static inline __attribute__((always_inline))

enum { PANEL = 2 * LANES };

typedef enum {
    BY_QUADS,  /* Four products of bytes add into 32 bits, where the CPU has that instruction. */
    BY_PAIRS,  /* Two add into 16 bits, and a whole group's sum stays there: for small levels. */
    BY_SHORTS, /* Levels and inputs have 16 bits, and two products add into 32. */
} multiplication;

/* Sums are of (level - center) * input. Where an instruction needs unsigned levels, they start at
 * -center * (the inputs' sum) instead. They may wrap around on the way, since only the end must fit. */
static inline int center_of(const quant_format *f) {
    int top = f->level_high + f->zero;
    return !f->has_min ? f->zero : top < 16 ? 0 : (top + 1) / 2;
}

static inline multiplication multiplication_of(const quant_format *f) {
#ifdef VI_HAS_QUADS
    (void)f;
    return BY_QUADS;
#else
    int top = f->level_high + f->zero,
        largest = GGUF_MAX(top - center_of(f), center_of(f) - f->zero - f->level_low);
    return 2 * 127 * top <= INT16_MAX && (int)f->group / 2 * 127 * largest <= INT16_MAX ? BY_PAIRS
                                                                                        : BY_SHORTS;
#endif
}

/* Whether the inputs' step multiplies the total of a whole block, and not the sum of each group. That saves
 * much of the work on a group, unless its products take as long as those of shorts. */
static inline bool shares_step(const quant_format *f) {
    return quant_input_block(f) == QUANT_MAX_BLOCK && multiplication_of(f) != BY_SHORTS;
}

/* A strip holds, for each group and then each token, the group's inputs and these. Where the step is shared,
 * the sum is that of the levels. */
typedef struct {
    int32_t start;
    float step, sum;
} input_scales;

static inline size_t level_bytes(multiplication way, size_t count) {
    return way == BY_SHORTS ? 2 * count : count;
}

/* A panel holds its levels, transposed in words, then the steps of its groups, and then their offsets. */
static quant_byte_sizes byte_sizes(const quant_format *f) {
    size_t levels = level_bytes(multiplication_of(f), f->group);
    return (quant_byte_sizes){ QUANT_STRIP * (levels + sizeof(input_scales)),
                               PANEL * (levels + 2 * sizeof(float)) };
}

/* The sums of the pairs that meet the low and the high half of a word. */
BYTES_INLINE void sum_pairs(const int8_t *levels, size_t group, int *low, int *high) {
    const uint64_t signs = 0x8080808080808080, even = 0x00FF00FF00FF00FF;
    uint64_t sums = 0, bytes;
    for (size_t i = 0; i < group; i += sizeof bytes) {
        memcpy(&bytes, levels + i, sizeof bytes);
        bytes ^= signs; /* Adds 128 to each. */
        sums += (bytes & even) + (bytes >> 8 & even);
    }
    sums += sums >> 32;
    *low = (uint16_t)sums - 64 * (int)group;
    *high = (uint16_t)(sums >> 16) - 64 * (int)group;
}

static inline int32_t start_of(multiplication way, int low, int high) {
    return way == BY_QUADS ? low + high : (int32_t)((uint16_t)low | (uint32_t)high << 16);
}

BYTES_INLINE void pack_groups(const quant_format *f, size_t group, const quant_bytes *x, uint8_t *out) {
    multiplication way = multiplication_of(f);
    int center = VI_SIGNED_LEVELS || way == BY_SHORTS ? 0 : center_of(f);
    size_t stride = byte_sizes(f).strip;
    bool is_shared = shares_step(f);
    for (size_t g = 0; g < x->columns / group; g++, out += stride) {
        const int8_t *levels = x->levels + g * group;
        int16_t shorts[QUANT_MAX_GROUP];
        if (way == BY_SHORTS) {
            for (size_t i = 0; i < group; i++) shorts[i] = (int16_t)levels[i];
            memcpy(out, shorts, group * sizeof *shorts);
        } else {
            memcpy(out, levels, group);
        }
        int low, high;
        sum_pairs(levels, group, &low, &high);
        input_scales scales = { start_of(way, -center * low, -center * high), x->steps[g],
                                is_shared ? (float)(low + high) : x->sums[g] };
        memcpy(out + level_bytes(way, group), &scales, sizeof scales);
    }
}

static void pack_strip(const quant_format *f, const float *in, size_t rows, size_t columns, void *strip) {
    size_t stride = byte_sizes(f).strip;
    int8_t levels[QUANT_MAX_BLOCK];
    float steps[QUANT_MAX_GROUPS], sums[QUANT_MAX_GROUPS];
    if (rows < QUANT_STRIP) memset(strip, 0, columns / f->group * stride);
    for (size_t column = 0; column < columns; column += QUANT_MAX_BLOCK) {
        quant_bytes x = { levels, steps, sums, GGUF_MIN(QUANT_MAX_BLOCK, columns - column) };
        uint8_t *out = (uint8_t *)strip + column / f->group * stride;
        for (size_t i = 0; i < rows; i++, out += stride / QUANT_STRIP) {
            quant_active()->round_to_bytes(f, in + i * columns + column, &x);
            if (f->group == 16)
                pack_groups(f, 16, &x, out);
            else
                pack_groups(f, 32, &x, out);
        }
    }
}

static void pack_panel(const quant_format *f, const void *weights, size_t row_bytes, size_t rows,
                       size_t depth, void *panel) {
    enum { TILE = 8, GROUPS = QUANT_BYTE_DEPTH / 16, LEVEL_ROW = 2 * QUANT_BYTE_DEPTH + 64 };
    const quant_kernels *kernels = quant_active();
    multiplication way = multiplication_of(f);
    int center = center_of(f);
    size_t groups = depth / f->group, words = level_bytes(way, depth) / 4,
           bytes = depth / f->block * f->bytes;
    alignas(64) union {
        uint8_t bytes[LEVEL_ROW];
        int16_t shorts[LEVEL_ROW / 2];
    } by_row[TILE];
    uint8_t levels[QUANT_BYTE_DEPTH];
    float steps[TILE][GROUPS], offsets[TILE][GROUPS], *out = panel;
    if (rows < PANEL) memset(panel, 0, groups * byte_sizes(f).panel);
    for (size_t first = 0; first < rows; first += TILE, out += TILE) {
        size_t count = GGUF_MIN(TILE, rows - first);
        for (size_t i = 0; i < count; i++) {
            const uint8_t *row = (const uint8_t *)weights + (first + i) * row_bytes;
            for (size_t at = 0; at < bytes; at += 64) quant_prefetch(row, 2 * row_bytes + at);
            kernels->expand(f, row, depth, way == BY_SHORTS ? levels : by_row[i].bytes, steps[i], offsets[i]);
            for (size_t k = 0; way == BY_SHORTS && k < depth; k++)
                by_row[i].shorts[k] = (int16_t)(levels[k] - center);
            for (size_t k = 0; VI_SIGNED_LEVELS && k < depth; k++)
                by_row[i].bytes[k] = (uint8_t)(by_row[i].bytes[k] - center);
            for (size_t g = 0; f->has_min && g < groups; g++)
                offsets[i][g] = steps[i][g] * (float)center - offsets[i][g];
        }
        kernels->transpose(by_row, LEVEL_ROW / 4, count, words, out, PANEL);
        kernels->transpose(steps, GROUPS, count, groups, out + words * PANEL, PANEL);
        if (f->has_min)
            kernels->transpose(offsets, GROUPS, count, groups, out + (words + groups) * PANEL, PANEL);
    }
}

BYTES_INLINE vint add_products(multiplication way, bool is_first, vint sum, vint levels, vword x) {
#ifdef VI_HAS_QUADS
    (void)way;
    return vi_add_quads(is_first ? vi_set(0) : sum, levels, x);
#else
    vint products = way == BY_PAIRS ? vi_multiply_pairs(levels, x) : vi_multiply_shorts(levels, x);
    if (is_first) return products;
    sum = way == BY_PAIRS ? vi_add16(sum, products) : vi_add32(sum, products);
    __asm__("" : "+v"(sum)); /* Or the compiler reorders the chain of sums, and spills every term. */
    return sum;
#endif
}

BYTES_INLINE vfloat sum_as_float(multiplication way, vint sum) {
#ifndef VI_HAS_QUADS
    if (way == BY_PAIRS) sum = vi_widen_pairs(sum);
#endif
    (void)way;
    return vi_to_float(sum);
}

/* What a loop is compiled for. All but `has_min` must be constants. */
typedef struct {
    size_t rows, group;
    multiplication way;
    bool has_start, shares_step, has_min;
} loop_kind;

#define FOR_EACH_ROW(i, count) _Pragma("GCC unroll 6") for (size_t i = 0; (i) < (count); (i)++)
#define FOR_EACH_HALF(half) _Pragma("GCC unroll 2") for (size_t half = 0; (half) < 2; (half)++)

BYTES_INLINE size_t token_bytes(loop_kind kind) {
    return level_bytes(kind.way, kind.group) + sizeof(input_scales);
}

BYTES_INLINE const input_scales *scales_of(loop_kind kind, const uint8_t *x, size_t row) {
    return (const input_scales *)(const void *)(x + (row + 1) * token_bytes(kind)) - 1;
}

BYTES_INLINE void multiply_group(loop_kind kind, const uint8_t *x, const uint8_t *levels,
                                 vint sums[QUANT_STRIP][2]) {
#pragma GCC unroll 16
    for (size_t k = 0; k < level_bytes(kind.way, kind.group); k += 4, levels += 4 * PANEL) {
        vint left = vi_load(levels), right = vi_load(levels + sizeof(vint));
        FOR_EACH_ROW(i, kind.rows) {
            if (!k) sums[i][0] = sums[i][1] = vi_set(kind.has_start ? scales_of(kind, x, i)->start : 0);
            vword in = vi_word(x + i * token_bytes(kind) + k);
            sums[i][0] = add_products(kind.way, !k && !kind.has_start, sums[i][0], left, in);
            sums[i][1] = add_products(kind.way, !k && !kind.has_start, sums[i][1], right, in);
        }
    }
}

#define KEEP_IN_MEMORY(tile) __asm__("" : "+m"(*(vfloat(*)[QUANT_STRIP][2])(tile)))

BYTES_INLINE void add_group(loop_kind kind, const uint8_t *x, const float *steps, const float *offsets,
                            vint sums[QUANT_STRIP][2], vfloat totals[QUANT_STRIP][2]) {
    FOR_EACH_ROW(i, kind.rows) FOR_EACH_HALF(half) {
        vfloat sum = sum_as_float(kind.way, sums[i][half]);
        if (!kind.shares_step) sum *= v_set(scales_of(kind, x, i)->step);
        totals[i][half] = v_muladd(sum, v_load(steps + half * LANES), totals[i][half]);
    }
    if (kind.has_min) {
        FOR_EACH_ROW(i, kind.rows) FOR_EACH_HALF(half) {
            totals[i][half] =
                v_muladd(v_load(offsets + half * LANES), v_set(scales_of(kind, x, i)->sum), totals[i][half]);
        }
    }
    if (LANES == 8) KEEP_IN_MEMORY(totals); /* With 16 registers the sums take them all. */
}

BYTES_INLINE void strip_bytes_of(loop_kind kind, size_t depth, const uint8_t *x, size_t ahead,
                                 const uint8_t *levels, vfloat totals[QUANT_STRIP][2]) {
    size_t bytes = level_bytes(kind.way, kind.group) * PANEL, stride = QUANT_STRIP * token_bytes(kind),
           groups = depth / kind.group;
    const float *steps = (const void *)(levels + groups * bytes), *offsets = steps + groups * PANEL;
    for (size_t g = 0; g < groups;) {
        vfloat block[QUANT_STRIP][2];
        FOR_EACH_ROW(i, kind.rows) block[i][0] = block[i][1] = v_set(0);
        size_t end = kind.shares_step ? g + QUANT_MAX_BLOCK / kind.group : groups;
#pragma GCC unroll 1
        for (; g < end; g++) {
#pragma GCC unroll 8
            for (size_t at = 0; at < stride; at += 64) quant_prefetch_far(x, ahead + g * stride + at);
            vint sums[QUANT_STRIP][2];
            multiply_group(kind, x + g * stride, levels + g * bytes, sums);
            add_group(kind, x + g * stride, steps + g * PANEL, offsets + g * PANEL, sums, block);
        }
        FOR_EACH_ROW(i, kind.rows) {
            vfloat step = v_set(kind.shares_step ? scales_of(kind, x + (g - 1) * stride, i)->step : 1);
            FOR_EACH_HALF(half) totals[i][half] = v_muladd(block[i][half], step, totals[i][half]);
        }
        KEEP_IN_MEMORY(totals);
    }
}

BYTES_INLINE void strip_bytes_for(size_t rows, const quant_format *f, size_t depth, const void *strip,
                                  size_t ahead, const void *panel, vfloat totals[QUANT_STRIP][2]) {
#ifdef VI_HAS_QUADS
    const multiplication way = BY_QUADS;
#else
    const multiplication way = BY_PAIRS;
#endif
#define STRIP(way, group, has_start, shares_step, has_min)                                                   \
    strip_bytes_of((loop_kind){ rows, group, way, has_start, shares_step, has_min }, depth, strip, ahead,    \
                   panel, totals)
#define STRIP_OF_EITHER_GROUP(way, has_start, shares_step)                                                   \
    (f->group == 16 ? STRIP(way, 16, has_start, shares_step, f->has_min)                                     \
                    : STRIP(way, 32, has_start, shares_step, f->has_min))
    if (multiplication_of(f) == BY_SHORTS)
        STRIP_OF_EITHER_GROUP(BY_SHORTS, false, false);
    else if (!shares_step(f))
        STRIP_OF_EITHER_GROUP(way, !VI_SIGNED_LEVELS, false);
    else if (f->dtype == GGUF_Q4_K) /* The commonest type needs no start. */
        STRIP(way, 32, false, true, true);
    else
        STRIP_OF_EITHER_GROUP(way, !VI_SIGNED_LEVELS, true);
#undef STRIP_OF_EITHER_GROUP
#undef STRIP
}

static void strip_bytes(const quant_format *f, size_t rows, size_t depth, const void *strip, size_t ahead,
                        const void *panel, float *c, size_t c_row, bool add) {
    vfloat totals[QUANT_STRIP][2];
    for (size_t i = 0; i < QUANT_STRIP; i++) totals[i][0] = totals[i][1] = v_set(0);
    for (size_t i = 0; i < rows; i++)
        quant_prefetch(c + i * c_row, 0), quant_prefetch(c + i * c_row + PANEL - 1, 0);
    if (rows <= 2) /* What batches of 8, 32 or 512 leave over. */
        strip_bytes_for(2, f, depth, strip, ahead, panel, totals);
    else
        strip_bytes_for(QUANT_STRIP, f, depth, strip, ahead, panel, totals);
    for (size_t i = 0; i < rows; i++, c += c_row)
        FOR_EACH_HALF(half)
        v_store(c + half * LANES, add ? v_load(c + half * LANES) + totals[i][half] : totals[i][half]);
}

static void add_byte_kernels(quant_kernels *kernels) {
    kernels->byte_sizes = byte_sizes;
    kernels->pack_strip = pack_strip;
    kernels->pack_panel = pack_panel;
    kernels->strip_bytes = strip_bytes;
}
