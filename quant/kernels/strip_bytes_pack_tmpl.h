/* The operands of the integer GEMM: see strip_bytes_tmpl.h. */
#include <math.h>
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

/* Shorts take half the multiplications by Winograd's inner product. Of two neighbouring words,
 *
 *     w0 x0 + w1 x1 = (w0 + x1) (w1 + x0) - x0 x1 - w0 w1
 *
 * and the last two terms are summed for each group when its operand is packed. This is that sum. */
BYTES_INLINE int32_t cross_products(const int16_t *shorts, size_t group) {
    int32_t sum = 0;
    for (size_t i = 0; i < group; i += 4) sum += shorts[i] * shorts[i + 2] + shorts[i + 1] * shorts[i + 3];
    return sum;
}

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

/* Pairs are widened by a multiplication, which can apply the weights' steps too if those are whole numbers.
 */
static inline bool tries_whole_steps(const quant_format *f) {
    return multiplication_of(f) == BY_PAIRS && f->group == 32 && !shares_step(f) && !f->has_min;
}

/* A strip holds, for each group and then each token, the group's inputs and these. */
typedef struct {
    int32_t start;
    float step, sum;
} input_scales;

static inline size_t level_bytes(multiplication way, size_t count) {
    return way == BY_SHORTS ? 2 * count : count;
}

/* A panel holds its levels, transposed in words, then the steps of its groups, and then their offsets.
 * Without a min, the offsets of shorts are -step * cross_products(), and those of whole steps start with the
 * units. */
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

BYTES_INLINE int32_t start_of(multiplication way, int center, const int8_t *levels, size_t group) {
    int low, high;
    sum_pairs(levels, group, &low, &high);
    low *= -center, high *= -center;
    return way == BY_QUADS ? low + high : (int32_t)((uint16_t)low | (uint32_t)high << 16);
}

BYTES_INLINE void pack_groups(const quant_format *f, size_t group, const quant_bytes *x, uint8_t *out) {
    multiplication way = multiplication_of(f);
    int center = VI_SIGNED_LEVELS ? 0 : center_of(f);
    size_t stride = byte_sizes(f).strip;
    for (size_t g = 0; g < x->columns / group; g++, out += stride) {
        const int8_t *levels = x->levels + g * group;
        input_scales scales = { 0, x->steps[g], x->sums[g] };
        if (way == BY_SHORTS) {
            int16_t shorts[QUANT_MAX_GROUP];
            for (size_t i = 0; i < group; i++) shorts[i] = (int16_t)levels[i];
            memcpy(out, shorts, group * sizeof *shorts);
            scales.start = -cross_products(shorts, group);
        } else {
            memcpy(out, levels, group);
            if (center) scales.start = start_of(way, center, levels, group);
        }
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

#ifndef VI_HAS_QUADS
/* Writes each step as a multiple of its row's unit, a power of two, in both halves of a word. F16 steps that
 * lie within a factor of 16 always fit, and nearly all panels do. For the others it changes no step, and sets
 * the first unit to 0. */
static void make_steps_whole(float *steps, size_t groups, float *units) {
    vfloat misfit = v_set(0);
    for (size_t j = 0; j < PANEL; j += LANES) {
        vfloat largest = v_set(0x1p-100f);
        for (size_t g = 0; g < groups; g++) largest = v_max(largest, v_abs(v_load(steps + g * PANEL + j)));
        vfloat unit = v_and(largest, v_set(INFINITY)) * v_set(0x1p-14f), inverse = v_set(1) / unit;
        for (size_t g = 0; g < groups; g++) {
            vfloat step = v_load(steps + g * PANEL + j);
            misfit += v_abs(step - v_round(step * inverse) * unit);
        }
        v_store(units + j, unit);
    }
    if (v_sum(misfit) != 0) {
        *units = 0;
        return;
    }
    for (float *end = steps + groups * PANEL; steps < end; steps += PANEL) {
        uint32_t words[PANEL];
        for (size_t j = 0; j < PANEL; j++)
            words[j] = ((uint32_t)(int32_t)(steps[j] / units[j]) & 0xFFFF) * 0x10001;
        memcpy(steps, words, sizeof words);
    }
}

/* cross_products() for all the rows of a panel at once. */
static void write_cross_offsets(const uint8_t *levels, size_t group, size_t groups, const float *steps,
                                float *offsets) {
    for (size_t g = 0; g < groups; g++, levels += 2 * group * PANEL) {
        for (size_t j = 0; j < PANEL; j += LANES) {
            vint sum = vi_set(0);
            for (const uint8_t *at = levels + 4 * j; at < levels + 2 * group * PANEL; at += 8 * PANEL)
                sum = vi_add32(sum, vi_multiply_shorts(vi_load(at), vi_load(at + 4 * PANEL)));
            v_store(offsets + g * PANEL + j, -vi_to_float(sum) * v_load(steps + g * PANEL + j));
        }
    }
}
#endif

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
#ifndef VI_HAS_QUADS
    float *all_steps = (float *)panel + words * PANEL, *all_offsets = all_steps + groups * PANEL;
    if (way == BY_SHORTS) write_cross_offsets(panel, f->group, groups, all_steps, all_offsets);
    if (tries_whole_steps(f)) make_steps_whole(all_steps, groups, all_offsets);
#endif
}
