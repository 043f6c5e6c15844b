/* Rotates and rounds the lines of narrow.h, one to a lane. Needs a vector_*.h.
 *
 * The levels of each LANES lines lie together: a word of four bytes or two shorts for each line, then the
 * next.
 *
 * x86 multiplies unsigned bytes by signed ones. So the right side's levels have an offset, and the sums start
 * from minus what it will add, which the left side holds. Without VNNI, a run of 64 values is summed in the
 * two 16-bit halves of a word. The sums may wrap on the way, but by Cauchy-Schwarz they end in range if each
 * half's 32 levels have a norm of at most 181. That costs less than a bit, and nearly halves the work. In the
 * same way, a norm of 46,340 keeps the sums of shorts within 32 bits. */
#include "quant/kernels/narrow.h"

#ifdef QUANT_KERNELS_VECTOR_SCALAR_H
enum { NARROW_RUN = QUANT_NARROW_DEPTH, NARROW_PEAK = 127, NARROW_OFFSET = 0 };
#elif defined(VI_HAS_QUADS)
enum { NARROW_RUN = QUANT_NARROW_DEPTH, NARROW_PEAK = 127, NARROW_OFFSET = VI_SIGNED_LEVELS ? 0 : 128 };
#else
/* Two products of 2 * 90 and 90 do not saturate. */
enum { NARROW_RUN = QUANT_NARROW_ROTATION, NARROW_PEAK = 90, NARROW_OFFSET = NARROW_PEAK };
#endif
enum { NARROW_IN_HALVES = (int)NARROW_RUN < (int)QUANT_NARROW_DEPTH };
enum { NARROW_NORM = 178, SHORTS_NORM = 46300 }; /* Rounding adds up to half the root of the count. */

typedef uint32_t vbits __attribute__((vector_size(sizeof(vfloat))));

#define NARROW_EACH(i, count) _Pragma("GCC unroll 8") for (size_t i = 0; (i) < (count); (i)++)

static inline size_t narrow_levels_at(size_t line) {
    return line / LANES * LANES * QUANT_NARROW_DEPTH + line % LANES * 4;
}

static inline __attribute__((always_inline)) void hadamard_of_eight(vfloat x[8]) {
    NARROW_EACH(stage, 3) NARROW_EACH(i, 8) {
        size_t other = i | (size_t)1 << stage;
        vfloat sum = x[i] + x[other], difference = x[i] - x[other];
        if (other != i) x[i] = sum, x[other] = difference;
    }
}

typedef enum { WHOLE_WORD, LOW_BF16, HIGH_BF16 } word_part;

/* Takes a value from each eighth of the lines. */
static inline __attribute__((always_inline)) void
start_rotation(word_part part, const char *words, const float *factors, size_t eighth, vfloat *out) {
    size_t apart = (part == WHOLE_WORD ? eighth : eighth / 2) * QUANT_NARROW_LINES * sizeof(float);
    vfloat x[8];
    NARROW_EACH(i, 8) {
        vbits bits;
        memcpy(&bits, words + i * apart, sizeof bits);
        if (part != WHOLE_WORD) bits = part == LOW_BF16 ? bits << 16 : bits & 0xFFFF0000;
        x[i] = v_load(&bits) * v_set(factors[i * eighth]);
    }
    hadamard_of_eight(x);
    NARROW_EACH(i, 8) out[i * eighth] = x[i];
}

/* The rotations interleave, so that every run gets its share of an outlier. They multiply norms by 8. */
static inline __attribute__((always_inline)) void
rotate_lines(gguf_dtype dtype, const char *words, const float *factors, size_t depth, vfloat *out) {
    size_t eighth = depth / 8, rotations = depth / QUANT_NARROW_ROTATION;
    for (size_t k = 0; k < eighth; words += QUANT_NARROW_LINES * sizeof(float), k++) {
        if (dtype == GGUF_F32) {
            start_rotation(WHOLE_WORD, words, factors + k, eighth, out + k);
        } else {
            start_rotation(LOW_BF16, words, factors + k, eighth, out + k);
            k++;
            start_rotation(HIGH_BF16, words, factors + k, eighth, out + k);
        }
    }
    for (size_t first = 0; first < depth; first += eighth)
        for (size_t k = first; k < first + rotations; k++) {
            vfloat x[8];
            NARROW_EACH(i, 8) x[i] = out[k + i * rotations];
            hadamard_of_eight(x);
            NARROW_EACH(i, 8) out[k + i * rotations] = x[i];
        }
}

static inline __attribute__((always_inline)) vfloat narrow_step(const vfloat *values, size_t depth,
                                                                bool in_shorts) {
    vfloat peaks[4], most_squares = v_set(0), all_squares = v_set(0);
    NARROW_EACH(i, 4) peaks[i] = v_set(0);
    for (size_t run = 0; run < depth; run += QUANT_NARROW_ROTATION) {
        vfloat squares[4] = { v_set(0), v_set(0), v_set(0), v_set(0) };
        for (size_t k = run; k < run + QUANT_NARROW_ROTATION; k += 4) {
            NARROW_EACH(i, 4) {
                vfloat x = values[k + i];
                peaks[i] = v_max(peaks[i], v_abs(x));
                squares[i] = v_muladd(x, x, squares[i]);
            }
        }
        vfloat low = squares[0] + squares[1], high = squares[2] + squares[3];
        most_squares = v_max(most_squares, v_max(low, high));
        all_squares += low + high;
    }
    vfloat step = v_set(1e-18f); /* The squares of smaller values underflow. */
    NARROW_EACH(i, 4) step = v_max(step, peaks[i] * v_set(1.0f / (in_shorts ? INT16_MAX : NARROW_PEAK)));
    if (in_shorts)
        step = v_max(step, v_sqrt(all_squares) * v_set(1.0f / SHORTS_NORM));
    else if (NARROW_IN_HALVES)
        step = v_max(step, v_sqrt(most_squares) * v_set(1.0f / NARROW_NORM));
    /* If a value was not finite, no result of its rotation is. */
    NARROW_EACH(i, 4) step += values[i] * v_set(0);
    return step;
}

/* Floats are 1 apart at 1.5 * 2^23, so adding that rounds, and leaves the level in the low bits. */
static inline vbits level_of_value(vfloat value, vfloat inverse) {
    vfloat sum = v_muladd(value, inverse, v_set(0x1.8p23f));
    vbits bits;
    memcpy(&bits, &sum, sizeof bits);
    return bits - 0x4B400000;
}

/* Returns the run's start. */
static inline __attribute__((always_inline)) vbits round_run(const vfloat *values, size_t count,
                                                             vfloat inverse, bool is_right, int8_t *out) {
    bool is_signed = !is_right || NARROW_OFFSET == 0;
    uint32_t offset = is_signed ? 128 : NARROW_OFFSET; /* So that no byte borrows from the next. */
    vbits halves[2] = { { 0 }, { 0 } };
    for (size_t k = 0; k < count; k += 4, out += sizeof(vbits)) {
        vbits word = (vbits){ 0 } + offset * 0x01010101;
        NARROW_EACH(i, 4) {
            vbits level = level_of_value(values[k + i], inverse);
            word += level << 8 * i;
            halves[i / 2] += level;
        }
        if (is_signed) word ^= 0x80808080;
        memcpy(out, &word, sizeof word);
    }
    vbits low = -halves[0] * NARROW_OFFSET, high = -halves[1] * NARROW_OFFSET;
    return NARROW_IN_HALVES ? (low & 0xFFFF) | high << 16 : low + high;
}

static vfloat pack_bytes(const vfloat *values, size_t depth, bool is_right, quant_narrow_block *out,
                         size_t line) {
    vfloat step = narrow_step(values, depth, false), inverse = v_set(1) / step;
    for (size_t k = 0; k < depth; k += NARROW_RUN) {
        int8_t *levels = out->levels + narrow_levels_at(line) + k * LANES;
        size_t count = GGUF_MIN(NARROW_RUN, depth - k);
        if (is_right) {
            round_run(values + k, count, inverse, true, levels);
        } else {
            vbits start = round_run(values + k, count, inverse, false, levels);
            memcpy(out->starts[k / NARROW_RUN] + line, &start, sizeof start);
        }
    }
    return step;
}

static vfloat pack_shorts(const vfloat *values, size_t depth, int8_t *out) {
    vfloat step = narrow_step(values, depth, true), inverse = v_set(1) / step;
    for (size_t k = 0; k < depth; k += 2, out += sizeof(vbits)) {
        vbits low = level_of_value(values[k], inverse), high = level_of_value(values[k + 1], inverse);
        vbits word = (low & 0xFFFF) | high << 16;
        memcpy(out, &word, sizeof word);
    }
    return step;
}

static void pack_narrow(quant_side side, gguf_dtype dtype, const void *words, const float *factors,
                        size_t depth, quant_narrow_block *out) {
    out->has_shorts = side == QUANT_LEFT_SHORTS || side == QUANT_RIGHT_SHORTS;
    for (size_t line = 0; line < QUANT_NARROW_LINES; line += LANES) {
        vfloat values[QUANT_NARROW_DEPTH];
        rotate_lines(dtype, (const char *)words + line * sizeof(float), factors, depth, values);
        vfloat step = out->has_shorts ? pack_shorts(values, depth, out->levels + narrow_levels_at(line))
                                      : pack_bytes(values, depth, side == QUANT_RIGHT, out, line);
        v_store(out->steps + line, step * v_set(1.0f / 8));
    }
}
