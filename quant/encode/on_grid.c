#include "quant/encode/on_grid.h"

#include <math.h>
#include <stdlib.h>

#include "libgguf/support/memory.h"
#include "quant/formats/half.h"

enum { Q4_LOW = -8, Q4_HIGH = 7, FP4_SIZES = 0x115F /* Bit n: FP4 has a level of size n. */ };

typedef struct {
    const quant_format *format;
    const float *x;
    float peak;
    bool is_bf16; /* Every value is exact in BF16. */
} block;

typedef struct {
    float d;
    double error;
    int8_t levels[QUANT_MAX_BLOCK];
} fit;

static bool is_level(const quant_format *f, int level) {
    switch (f->spacing) {
    case QUANT_FP4: return abs(level) <= 12 && (FP4_SIZES >> abs(level) & 1);
    case QUANT_TERNARY: return abs(level) <= 1;
    case QUANT_SIGNS: return abs(level) == 1;
    default:
        return level >= Q4_LOW && level <= Q4_HIGH &&
               (f->has_min || (level >= f->level_low && level <= f->level_high));
    }
}

static float power_of_two_below(float x) { return quant_float_of(quant_bits_of(x) & 0x7F800000); }

/* How far storing may have rounded a value. F32 gets F16's tolerance, since its scale may not be exact in
 * F16. */
static float rounding_of(const block *b, float x) {
    return GGUF_MAX(power_of_two_below(x) * (b->is_bf16 ? 0x1p-8f : 0x1p-11f), QUANT_F16_TINIEST / 2);
}

static bool rounds_to_block(const block *b, float d, const int8_t *levels) {
    for (size_t i = 0; i < b->format->block; i++)
        if (quant_from_bf16(quant_to_bf16(d * (float)levels[i])) != b->x[i]) return false;
    return true;
}

/* The d to store, of those that would all give the block. A model in BF16 often had its scales in BF16. */
static float choose_d(const block *b, float middle, const int8_t *levels) {
    if (b->format->spacing == QUANT_FP4) return power_of_two_below(1.01f * middle);
    uint16_t nearest = quant_to_f16(middle);
    /* A product that lies on a tie rounds to one side only, which may rule out the nearest. */
    const uint16_t choices[] = { quant_to_f16(quant_from_bf16(quant_to_bf16(middle))), nearest,
                                 (uint16_t)(nearest + 1), (uint16_t)(nearest - 1) };
    for (size_t i = 0; b->is_bf16 && i < GGUF_COUNT_OF(choices); i++)
        if (rounds_to_block(b, quant_from_f16(choices[i]), levels)) return quant_from_f16(choices[i]);
    return quant_from_f16(nearest);
}

/* Each value allows an interval of sizes for d, and these must overlap. */
static bool fit_peak_at(const block *b, int peak_level, fit *out) {
    const quant_format *f = b->format;
    if (!is_level(f, peak_level)) return false;
    float inverse = (float)peak_level / b->peak, low = 0, high = INFINITY;
    if (!isfinite(inverse)) return false;
    for (size_t i = 0; i < f->block; i++) {
        float x = b->x[i], exact = x * inverse;
        int level = (int)(exact + copysignf(0.5f, exact));
        out->levels[i] = (int8_t)level;
        if (!is_level(f, level) || (!level && x != 0)) return false;
        if (!level) continue;
        /* Below a power of two, numbers lie twice as close. */
        low = GGUF_MAX(low, (fabsf(x) - rounding_of(b, x * 0.9999f)) / (float)abs(level));
        high = GGUF_MIN(high, (fabsf(x) + rounding_of(b, x)) / (float)abs(level));
        if (low > high) return false;
    }
    out->d = choose_d(b, copysignf(low / 2 + high / 2, inverse), out->levels);
    out->error = 0;
    for (size_t i = 0; i < f->block; i++) {
        double error = (double)out->d * out->levels[i] - b->x[i];
        out->error += error * error;
    }
    if (f->spacing == QUANT_FP4) return out->error == 0;
    /* Too large or too small a d is left to the search. */
    return fabsf(out->d) * (f->has_min ? -Q4_LOW : 1) <= QUANT_F16_MAX && fabsf(out->d * inverse - 1) < 0.02f;
}

/* Finds the peak on the floats' bits, so that compilers vectorize the loop. */
static block block_at(const quant_format *f, const float *x) {
    uint32_t any = 0, highest = 0, lowest = 0;
    for (size_t i = 0; i < f->block; i++) {
        uint32_t bits = quant_bits_of(x[i]), size = bits & 0x7FFFFFFF, negative = 0 - (bits >> 31);
        any |= bits;
        highest = GGUF_MAX(highest, size & ~negative);
        lowest = GGUF_MAX(lowest, size & negative);
    }
    return (block){ .format = f,
                    .x = x,
                    .peak = lowest > highest ? -quant_float_of(lowest) : quant_float_of(highest),
                    .is_bf16 = !(any & 0xFFFF) };
}

/* The peak may lie on any level. Of equal fits the first stays: the finest grid, with a positive d. */
static bool fit_block(const quant_format *f, const float *x, fit *best) {
    block b = block_at(f, x);
    best->error = b.peak == 0 ? 0 : INFINITY;
    best->d = 0;
    memset(best->levels, f->spacing == QUANT_SIGNS, f->block);
    for (int size = f->spacing == QUANT_FP4 ? f->level_high : -Q4_LOW; size && best->error > 0; size--) {
        int level = b.peak > 0 ? size : -size;
        fit tried;
        if ((fit_peak_at(&b, level, &tried) || fit_peak_at(&b, -level, &tried)) && tried.error < best->error)
            *best = tried;
    }
    return best->error < INFINITY;
}

bool quant_keeps_grids(const quant_format *f) { return !f->scale_high && !f->table && f->pack; }

bool quant_is_on_grid(const quant_format *f, const float *row, size_t columns) {
    fit found;
    for (size_t at = 0; at < columns; at += f->block)
        if (!quant_keeps_grids(f) || !fit_block(f, row + at, &found)) return false;
    return true;
}

static bool encode_row(const quant_format *f, const float *row, size_t columns, uint8_t *out) {
    int zero = f->has_min ? -Q4_LOW : f->zero;
    for (size_t at = 0; at < columns; at += f->block, out += f->bytes) {
        fit found = { 0 };
        uint8_t codes[QUANT_MAX_BLOCK];
        if (!fit_block(f, row + at, &found)) return false;
        for (size_t i = 0; i < f->block; i++) codes[i] = (uint8_t)(found.levels[i] + zero);
        f->pack(&(quant_scales){ found.d, (float)zero * found.d }, codes, out);
    }
    return true;
}

size_t quant_encode_while_on_grid(const quant_format *f, const float *in, size_t rows, size_t columns,
                                  void *out) {
    size_t row_bytes = columns / f->block * f->bytes, row = 0;
    while (quant_keeps_grids(f) && row < rows &&
           encode_row(f, in + row * columns, columns, (uint8_t *)out + row * row_bytes))
        row++;
    return row;
}

void quant_restore_grids(const quant_format *f, const float *in, size_t rows, size_t columns, void *out,
                         float *losses) {
    size_t row_bytes = columns / f->block * f->bytes;
    for (size_t row = 0; row < rows; row++, in += columns) {
        if (!quant_is_on_grid(f, in, columns)) continue;
        encode_row(f, in, columns, (uint8_t *)out + row * row_bytes);
        if (losses) losses[row] = 0;
    }
}
