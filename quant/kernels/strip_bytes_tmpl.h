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

/* A strip holds, for each group and then each token, the group's inputs and these. */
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

BYTES_INLINE int32_t start_of(multiplication way, int center, const int8_t *levels, size_t group) {
    uint32_t even = 0, odd = 0; /* The pairs that meet the low and the high half of a word. */
    for (size_t i = 0; i < group; i += 4)
        even += (uint32_t)(levels[i] + levels[i + 1]), odd += (uint32_t)(levels[i + 2] + levels[i + 3]);
    even *= (uint32_t)-center, odd *= (uint32_t)-center;
    return (int32_t)(way == BY_QUADS ? even + odd : (even & 0xFFFF) | odd << 16);
}

BYTES_INLINE void pack_groups(const quant_format *f, size_t group, const quant_bytes *x, uint8_t *out) {
    multiplication way = multiplication_of(f);
    int center = VI_SIGNED_LEVELS || way == BY_SHORTS ? 0 : center_of(f);
    size_t stride = byte_sizes(f).strip;
    for (size_t g = 0; g < x->columns / group; g++, out += stride) {
        const int8_t *levels = x->levels + g * group;
        int16_t shorts[QUANT_MAX_GROUP];
        if (way == BY_SHORTS) {
            for (size_t i = 0; i < group; i++) shorts[i] = (int16_t)levels[i];
            memcpy(out, shorts, group * sizeof *shorts);
        } else {
            memcpy(out, levels, group);
        }
        input_scales scales = { center ? start_of(way, center, levels, group) : 0, x->steps[g], x->sums[g] };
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

/* The first five arguments are constants, to get a loop for each kind. */
BYTES_INLINE void strip_bytes_of(size_t rows, multiplication way, size_t group, bool has_start, bool has_min,
                                 size_t depth, const uint8_t *x, const uint8_t *levels,
                                 vfloat totals[QUANT_STRIP][2]) {
    size_t bytes = level_bytes(way, group), token = bytes + sizeof(input_scales), groups = depth / group;
    const float *steps = (const void *)(levels + groups * bytes * PANEL), *offsets = steps + groups * PANEL;
    for (size_t g = 0; g < groups; g++, x += QUANT_STRIP * token, steps += PANEL, offsets += PANEL) {
        vint sums[QUANT_STRIP][2];
#pragma GCC unroll 16
        for (size_t k = 0; k < bytes; k += 4, levels += 4 * PANEL) {
            vint left = vi_load(levels), right = vi_load(levels + sizeof(vint));
#pragma GCC unroll 6
            for (size_t i = 0; i < rows; i++) {
                const input_scales *scales = (const void *)(x + i * token + bytes);
                if (!k) sums[i][0] = sums[i][1] = vi_set(has_start ? scales->start : 0);
                vword in = vi_word(x + i * token + k);
                sums[i][0] = add_products(way, !k && !has_start, sums[i][0], left, in);
                sums[i][1] = add_products(way, !k && !has_start, sums[i][1], right, in);
            }
        }
#pragma GCC unroll 6
        for (size_t i = 0; i < rows; i++) {
            const input_scales *scales = (const void *)(x + i * token + bytes);
#pragma GCC unroll 2
            for (size_t half = 0; half < 2; half++) {
                vfloat total = v_muladd(sum_as_float(way, sums[i][half]) * v_load(steps + half * LANES),
                                        v_set(scales->step), totals[i][half]);
                totals[i][half] =
                    has_min ? v_muladd(v_load(offsets + half * LANES), v_set(scales->sum), total) : total;
            }
        }
        /* With 16 registers the sums take them all, so the totals must stay in memory. */
        if (LANES == 8) __asm__("" : "+m"(*(vfloat(*)[QUANT_STRIP][2])totals));
    }
}

BYTES_INLINE void strip_bytes_for(size_t rows, const quant_format *f, size_t depth, const void *strip,
                                  const void *panel, vfloat totals[QUANT_STRIP][2]) {
#ifdef VI_HAS_QUADS
    const multiplication way = BY_QUADS;
#else
    const multiplication way = BY_PAIRS;
#endif
#define STRIP(way, group, has_start, has_min)                                                                \
    strip_bytes_of(rows, way, group, has_start, has_min, depth, strip, panel, totals)
    if (multiplication_of(f) == BY_SHORTS)
        f->group == 16 ? STRIP(BY_SHORTS, 16, false, f->has_min) : STRIP(BY_SHORTS, 32, false, f->has_min);
    else if (!f->has_min)
        f->group == 16 ? STRIP(way, 16, !VI_SIGNED_LEVELS, false) : STRIP(way, 32, !VI_SIGNED_LEVELS, false);
    else if (f->group == 16)
        STRIP(way, 16, !VI_SIGNED_LEVELS, true);
    else
        center_of(f) ? STRIP(way, 32, !VI_SIGNED_LEVELS, true) : STRIP(way, 32, false, true);
#undef STRIP
}

static void strip_bytes(const quant_format *f, size_t rows, size_t depth, const void *strip,
                        const void *panel, float *c, size_t c_row, bool add) {
    vfloat totals[QUANT_STRIP][2];
    for (size_t i = 0; i < QUANT_STRIP; i++) totals[i][0] = totals[i][1] = v_set(0);
    for (size_t i = 0; i < rows; i++)
        quant_prefetch(c + i * c_row, 0), quant_prefetch(c + i * c_row + PANEL - 1, 0);
    if (rows <= 2) /* What batches of 8, 32 or 512 leave over. */
        strip_bytes_for(2, f, depth, strip, panel, totals);
    else
        strip_bytes_for(QUANT_STRIP, f, depth, strip, panel, totals);
    for (size_t i = 0; i < 2 * rows; i++) {
        float *out = c + i / 2 * c_row + i % 2 * LANES;
        v_store(out, add ? v_load(out) + totals[i / 2][i % 2] : totals[i / 2][i % 2]);
    }
}

static void add_byte_kernels(quant_kernels *kernels) {
    kernels->byte_sizes = byte_sizes;
    kernels->pack_strip = pack_strip;
    kernels->pack_panel = pack_panel;
    kernels->strip_bytes = strip_bytes;
}
