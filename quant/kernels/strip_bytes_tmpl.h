/* The integer GEMM. A lane is a row of weights, and meets one word of inputs at a time, so no sum crosses
 * lanes. Needs a vector_*.h with the operations on bytes. */
#include "quant/kernels/strip_bytes_pack_tmpl.h"

typedef enum {
    BOTH_STEPS,  /* A group's sum is multiplied by the weights' step and by the inputs'. */
    SHARED_STEP, /* See shares_step(), */
    WHOLE_STEPS, /* and tries_whole_steps(). It gives the same bits as the first. */
} scaling;

/* The constants that a loop is compiled for. */
typedef struct {
    size_t rows, group;
    multiplication way;
    scaling scaling;
    bool has_start;
} loop_kind;

/* The operands from some group on. */
typedef struct {
    const uint8_t *x, *levels;
    const float *steps, *offsets;
} byte_operands;

#define FOR_EACH_ROW(i, count) _Pragma("GCC unroll 6") for (size_t i = 0; (i) < (count); (i)++)
#define FOR_EACH_HALF(half) _Pragma("GCC unroll 2") for (size_t half = 0; (half) < 2; (half)++)
#define FOR_EACH_SUM(i, half, rows) FOR_EACH_ROW(i, rows) FOR_EACH_HALF(half)
#define KEEP_IN_MEMORY(tile) __asm__("" : "+m"(*(vfloat(*)[QUANT_STRIP][2])(tile)))

BYTES_INLINE size_t token_bytes(loop_kind kind) {
    return level_bytes(kind.way, kind.group) + sizeof(input_scales);
}

BYTES_INLINE const input_scales *scales_of(loop_kind kind, const uint8_t *x, size_t row) {
    return (const input_scales *)(const void *)(x + (row + 1) * token_bytes(kind)) - 1;
}

BYTES_INLINE byte_operands at_group(loop_kind kind, byte_operands in, size_t g) {
    return (byte_operands){ in.x + g * QUANT_STRIP * token_bytes(kind),
                            in.levels + g * PANEL * level_bytes(kind.way, kind.group), in.steps + g * PANEL,
                            in.offsets + g * PANEL };
}

/* Two words of inputs at a time with shorts, and otherwise one. */
BYTES_INLINE size_t words_at_once(loop_kind kind) { return kind.way == BY_SHORTS ? 2 : 1; }

BYTES_INLINE vint add_products(loop_kind kind, bool is_first, vint sum, const vint levels[2],
                               const uint8_t *x) {
#ifdef VI_HAS_QUADS
    (void)kind, (void)is_first;
    return vi_add_quads(sum, *levels, vi_word(x));
#else
    if (kind.way == BY_SHORTS)
        sum = vi_add32(
            sum, vi_multiply_shorts(vi_add16(levels[0], vi_word(x + 4)), vi_add16(levels[1], vi_word(x))));
    else if (is_first && !kind.has_start)
        return vi_multiply_pairs(*levels, vi_word(x));
    else
        sum = vi_add16(sum, vi_multiply_pairs(*levels, vi_word(x)));
    __asm__("" : "+v"(sum)); /* Or the compiler reorders the chain of sums, and spills every term. */
    return sum;
#endif
}

/* All but the last factor: the weights' steps if the inputs' step is shared, and otherwise that step. */
BYTES_INLINE vfloat scaled_sum(loop_kind kind, vint sum, const float *steps, const float *offsets) {
#ifndef VI_HAS_QUADS
    if (kind.way == BY_SHORTS) return v_muladd(vi_to_float(sum), v_load(steps), v_load(offsets));
    if (kind.scaling == WHOLE_STEPS) return vi_to_float(vi_multiply_shorts(sum, vi_load(steps)));
    sum = vi_widen_pairs(sum);
#endif
    (void)offsets;
    return kind.scaling == SHARED_STEP ? vi_to_float(sum) : vi_to_float(sum) * v_load(steps);
}

BYTES_INLINE void add_group(loop_kind kind, size_t rows, byte_operands in, vfloat (*totals)[2]) {
    vint sums[QUANT_STRIP][2], levels[2][2];
#pragma GCC unroll 8
    for (size_t k = 0; k < level_bytes(kind.way, kind.group); k += 4 * words_at_once(kind)) {
        FOR_EACH_SUM(word, half, words_at_once(kind)) {
            levels[half][word] = vi_load(in.levels + (k + 4 * word) * PANEL + half * sizeof(vint));
        }
        FOR_EACH_SUM(i, half, rows) {
            vint sum = k ? sums[i][half] : vi_set(kind.has_start ? scales_of(kind, in.x, i)->start : 0);
            sums[i][half] = add_products(kind, !k, sum, levels[half], in.x + i * token_bytes(kind) + k);
        }
    }
    FOR_EACH_SUM(i, half, rows) {
        const float *steps = in.steps + half * LANES;
        totals[i][half] =
            v_muladd(scaled_sum(kind, sums[i][half], steps, in.offsets + half * LANES),
                     kind.scaling == SHARED_STEP ? v_load(steps) : v_set(scales_of(kind, in.x, i)->step),
                     totals[i][half]);
    }
}

/* Adds groups that have a factor in common: the inputs' step, the weights' unit, or 1. */
BYTES_INLINE void add_groups(loop_kind kind, size_t groups, byte_operands in, size_t ahead,
                             vfloat totals[QUANT_STRIP][2]) {
    /* Shorts need twice the registers for their operands. */
    size_t rows = kind.way == BY_SHORTS ? GGUF_MIN(kind.rows, QUANT_STRIP / 2) : kind.rows;
    vfloat own[QUANT_STRIP][2];
    FOR_EACH_SUM(i, half, kind.rows) own[i][half] = v_set(0);
#pragma GCC unroll 1
    for (size_t g = 0; g < groups; g++) {
        byte_operands group = at_group(kind, in, g);
#pragma GCC unroll 8
        for (size_t at = 0; at < QUANT_STRIP * token_bytes(kind); at += 64)
            quant_prefetch_far(group.x, ahead + at);
#pragma GCC unroll 1
        for (size_t i = 0; i < kind.rows; i += rows, group.x += rows * token_bytes(kind)) {
            if (rows < kind.rows) __asm__("" : "+r"(group.levels)); /* Or their loads leave this loop. */
            add_group(kind, rows, group, own + i);
        }
        if (LANES == 8) KEEP_IN_MEMORY(own); /* With 16 registers the sums take them all. */
    }
    FOR_EACH_SUM(i, half, kind.rows) {
        vfloat factor = kind.scaling == WHOLE_STEPS
                            ? v_load(in.offsets + half * LANES)
                            : v_set(kind.scaling == SHARED_STEP ? scales_of(kind, in.x, i)->step : 1);
        totals[i][half] = v_muladd(own[i][half], factor, totals[i][half]);
    }
    KEEP_IN_MEMORY(totals);
}

BYTES_INLINE void add_mins(loop_kind kind, size_t groups, byte_operands in, vfloat totals[QUANT_STRIP][2]) {
    vfloat own[QUANT_STRIP][2];
    FOR_EACH_SUM(i, half, kind.rows) own[i][half] = totals[i][half];
    for (size_t g = 0; g < groups; g++, in = at_group(kind, in, 1)) {
        FOR_EACH_SUM(i, half, kind.rows) {
            vfloat sum = v_set(scales_of(kind, in.x, i)->sum);
            own[i][half] = v_muladd(v_load(in.offsets + half * LANES), sum, own[i][half]);
        }
    }
    FOR_EACH_SUM(i, half, kind.rows) totals[i][half] = own[i][half];
}

BYTES_INLINE void strip_bytes_of(loop_kind kind, bool has_min, size_t depth, byte_operands in, size_t ahead,
                                 vfloat totals[QUANT_STRIP][2]) {
    size_t groups = depth / kind.group,
           each = kind.scaling == SHARED_STEP ? QUANT_MAX_BLOCK / kind.group : groups;
    for (size_t g = 0; g < groups; g += each) add_groups(kind, each, at_group(kind, in, g), ahead, totals);
    if (has_min) add_mins(kind, groups, in, totals);
}

BYTES_INLINE void strip_bytes_for(size_t rows, const quant_format *f, size_t depth, byte_operands in,
                                  size_t ahead, vfloat totals[QUANT_STRIP][2]) {
#ifdef VI_HAS_QUADS
    const multiplication way = BY_QUADS;
#else
    const multiplication way = BY_PAIRS;
#endif
#define STRIP(group, ...)                                                                                    \
    strip_bytes_of((loop_kind){ rows, group, __VA_ARGS__ }, f->has_min, depth, in, ahead, totals)
#define STRIP_OF_EITHER_GROUP(...) (f->group == 16 ? STRIP(16, __VA_ARGS__) : STRIP(32, __VA_ARGS__))
    if (multiplication_of(f) == BY_SHORTS)
        STRIP_OF_EITHER_GROUP(BY_SHORTS, BOTH_STEPS, true);
    else if (tries_whole_steps(f) && *in.offsets != 0)
        STRIP(32, way, WHOLE_STEPS, true);
    else if (!shares_step(f))
        STRIP_OF_EITHER_GROUP(way, BOTH_STEPS, !VI_SIGNED_LEVELS);
    else if (f->group == 32 && !center_of(f))
        STRIP(32, way, SHARED_STEP, false);
    else
        STRIP_OF_EITHER_GROUP(way, SHARED_STEP, !VI_SIGNED_LEVELS);
#undef STRIP_OF_EITHER_GROUP
#undef STRIP
}

static void strip_bytes(const quant_format *f, size_t rows, size_t depth, const void *strip, size_t ahead,
                        const void *panel, float *c, size_t c_row, bool add) {
    const float *steps = (const float *)panel + level_bytes(multiplication_of(f), depth) / 4 * PANEL;
    byte_operands in = { strip, panel, steps, steps + (f->group == 16 ? depth / 16 : depth / 32) * PANEL };
    vfloat totals[QUANT_STRIP][2];
    FOR_EACH_SUM(i, half, QUANT_STRIP) totals[i][half] = v_set(0);
    for (size_t i = 0; i < rows; i++)
        quant_prefetch(c + i * c_row, 0), quant_prefetch(c + i * c_row + PANEL - 1, 0);
    if (rows <= 2) /* What batches of 8, 32 or 512 leave over. */
        strip_bytes_for(2, f, depth, in, ahead, totals);
    else
        strip_bytes_for(QUANT_STRIP, f, depth, in, ahead, totals);
    for (size_t i = 0; i < rows; i++, c += c_row) {
        FOR_EACH_HALF(half) {
            float *out = c + half * LANES;
            v_store(out, add ? v_load(out) + totals[i][half] : totals[i][half]);
        }
    }
}

static void add_byte_kernels(quant_kernels *kernels) {
    kernels->byte_sizes = byte_sizes;
    kernels->pack_strip = pack_strip;
    kernels->pack_panel = pack_panel;
    kernels->strip_bytes = strip_bytes;
}
