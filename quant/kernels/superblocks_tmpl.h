/* Reads the common formats straight from their blocks, in superblocks of 256 values: for dot products with
 * one token, and for the GEMM's panels. The others go through quant_expand(). Needs a codes_*.h. */
#include <stdalign.h>

#include "libgguf/support/memory.h"
#include "quant/formats/layouts.h"

enum { SUPERBLOCK = 256 };

#define EACH_COMMON_TYPE(DO)                                                                                 \
    DO(Q4_0)                                                                                                 \
    DO(Q4_1) DO(Q5_0) DO(Q5_1) DO(Q8_0) DO(IQ4_NL) DO(IQ4_XS) DO(Q2_K) DO(Q3_K) DO(Q4_K) DO(Q5_K) DO(Q6_K)
#define AS(type) ((const block_##type *)block)

/* Each function here that takes a `dtype` is given a constant, to get a loop for each. */

CODES_INLINE bool has_signed_codes(gguf_dtype dtype) {
    return dtype == GGUF_Q8_0 || dtype == GGUF_IQ4_NL || dtype == GGUF_IQ4_XS;
}

CODES_INLINE bool has_groups_of_16(gguf_dtype dtype) {
    return dtype == GGUF_Q2_K || dtype == GGUF_Q3_K || dtype == GGUF_Q6_K;
}

/* 0 for the formats whose block is a whole superblock. */
CODES_INLINE size_t small_block_bytes(gguf_dtype dtype) {
    return dtype == GGUF_Q4_0 || dtype == GGUF_IQ4_NL ? sizeof(block_q4_0)
           : dtype == GGUF_Q4_1                       ? sizeof(block_q4_1)
           : dtype == GGUF_Q5_0                       ? sizeof(block_q5_0)
           : dtype == GGUF_Q5_1                       ? sizeof(block_q5_1)
           : dtype == GGUF_Q8_0                       ? sizeof(block_q8_0)
                                                      : 0;
}

CODES_INLINE uint64_t word_at(const uint8_t *bytes, size_t size) {
    uint64_t word = 0;
    memcpy(&word, bytes, size);
    return word;
}

CODES_INLINE vcodes plane_at(const uint8_t *bytes, int first_bit, int bits) {
    return codes_bits(codes_load(bytes), first_bit, bits);
}

/* Values 32 * j to 32 * j + 31 of a superblock. Signed codes are levels. */
CODES_INLINE vcodes superblock_codes(gguf_dtype dtype, const uint8_t *superblock, int j) {
    const void *block = superblock + (size_t)j * small_block_bytes(dtype);
    switch (dtype) {
    case GGUF_Q4_0: return codes_nibbles(AS(q4_0)->codes);
    case GGUF_Q4_1: return codes_nibbles(AS(q4_1)->codes);
    case GGUF_Q5_0:
        return codes_with_fifth_bits(codes_nibbles(AS(q5_0)->low), (uint32_t)word_at(AS(q5_0)->high, 4));
    case GGUF_Q5_1:
        return codes_with_fifth_bits(codes_nibbles(AS(q5_1)->low), (uint32_t)word_at(AS(q5_1)->high, 4));
    case GGUF_Q8_0: return codes_load(AS(q8_0)->levels);
    case GGUF_IQ4_NL: return codes_look_up(quant_iq4_table, -127, codes_nibbles(AS(q4_0)->codes));
    case GGUF_IQ4_XS: return codes_look_up(quant_iq4_table, -127, codes_nibbles(AS(iq4_xs)->codes + 16 * j));
    case GGUF_Q2_K: return plane_at(AS(q2_k)->codes + j / 4 * 32, j % 4 * 2, 2);
    case GGUF_Q3_K:
        return codes_join(plane_at(AS(q3_k)->low + j / 4 * 32, j % 4 * 2, 2), plane_at(AS(q3_k)->high, j, 1),
                          2);
    case GGUF_Q4_K: return plane_at(AS(q4_k)->codes + j / 2 * 32, j % 2 * 4, 4);
    case GGUF_Q5_K:
        return codes_join(plane_at(AS(q5_k)->low + j / 2 * 32, j % 2 * 4, 4), plane_at(AS(q5_k)->high, j, 1),
                          4);
    default:
        return codes_join(plane_at(AS(q6_k)->low + j / 4 * 64 + j % 2 * 32, j / 2 % 2 * 4, 4),
                          plane_at(AS(q6_k)->high + j / 4 * 32, j % 4 * 2, 2), 4);
    }
}

/* For each group, value = step * code - offset. Signed codes have no offsets. */
typedef struct {
    alignas(32) float steps[QUANT_MAX_GROUPS], offsets[QUANT_MAX_GROUPS];
} superblock_scales;

#define BYTES_OF(n) (0x0101010101010101 * (uint64_t)(n))

CODES_INLINE uint64_t less_32(uint64_t bytes) {
    return ((bytes | BYTES_OF(0x80)) - BYTES_OF(32)) ^ BYTES_OF(0x80);
}

/* The layouts are those of layouts.h, but here eight scales are taken apart at once, in the bytes of a word.
 */
CODES_INLINE void large_block_scales(gguf_dtype dtype, const void *block, size_t g, superblock_scales *out) {
    if (dtype == GGUF_Q2_K) {
        uint64_t both = word_at(AS(q2_k)->scales + g, 8);
        scales_from_bytes(both & BYTES_OF(15), load_f16(AS(q2_k)->d), out->steps + g);
        scales_from_bytes(both >> 4 & BYTES_OF(15), load_f16(AS(q2_k)->dmin), out->offsets + g);
    } else if (dtype == GGUF_Q3_K) {
        uint64_t low = word_at(AS(q3_k)->scales_low, 8) >> g / 2,
                 high = word_at(AS(q3_k)->scales_high, 4) >> g / 2;
        scales_from_bytes(less_32((low & BYTES_OF(15)) | ((high | high >> 2 << 32) & BYTES_OF(3)) << 4),
                          load_f16(AS(q3_k)->d), out->steps + g);
    } else if (dtype == GGUF_Q6_K) {
        scales_from_bytes(word_at(AS(q6_k)->scales + g, 8), load_f16(AS(q6_k)->d), out->steps + g);
    } else if (dtype == GGUF_IQ4_XS) {
        uint64_t low = word_at(AS(iq4_xs)->scales_low, 4), high = word_at(AS(iq4_xs)->scales_high, 2);
        low = (low | low << 16) & 0x0000FFFF0000FFFF, high = (high | high << 24) & 0x000000FF000000FF;
        low = (low | low << 8) & 0x00FF00FF00FF00FF, high = (high | high << 12) & 0x000F000F000F000F;
        scales_from_bytes(
            less_32(((low | low << 4) & BYTES_OF(15)) | ((high | high << 6) & BYTES_OF(3)) << 4),
            load_f16(AS(iq4_xs)->d), out->steps);
    } else {
        const k_header *header = block;
        for (size_t is_min = 0; is_min < 2; is_min++) {
            uint64_t first = word_at(header->scales + 4 * is_min, 4),
                     low = word_at(header->scales + 8, 4) >> 4 * is_min;
            scales_from_bytes((first & 0x3F3F3F3F) | ((low & 0x0F0F0F0F) | (first >> 2 & 0x30303030)) << 32,
                              load_f16(is_min ? header->dmin : header->d),
                              is_min ? out->offsets : out->steps);
        }
    }
}

CODES_INLINE void superblock_scales_of(gguf_dtype dtype, const uint8_t *superblock, superblock_scales *out) {
    size_t stride = small_block_bytes(dtype), groups = has_groups_of_16(dtype) ? 16 : 8;
    float zero = dtype == GGUF_Q3_K   ? 4
                 : dtype == GGUF_Q4_0 ? 8
                 : dtype == GGUF_Q5_0 ? 16
                 : dtype == GGUF_Q6_K ? 32
                                      : 0;
    if (stride) scales_from_halves(superblock, stride, 1, out->steps);
    if (dtype == GGUF_Q4_1 || dtype == GGUF_Q5_1)
        scales_from_halves(superblock + 2, stride, -1, out->offsets);
    for (size_t g = 0; !stride && g < groups; g += 8) large_block_scales(dtype, superblock, g, out);
    for (size_t g = 0; zero > 0 && g < groups; g += LANES)
        v_store(out->offsets + g, v_load(out->steps + g) * v_set(zero));
}

CODES_INLINE void expand_as(gguf_dtype dtype, const quant_format *f, const uint8_t *superblock, size_t count,
                            uint8_t *levels, float *steps, float *offsets) {
    size_t groups = has_groups_of_16(dtype) ? 16 : 8, superblock_bytes = SUPERBLOCK / f->block * f->bytes;
    int zero = has_signed_codes(dtype) ? f->zero : 0;
    for (; count >= SUPERBLOCK; count -= SUPERBLOCK, superblock += superblock_bytes, levels += SUPERBLOCK,
                                steps += groups, offsets += groups) {
        superblock_scales s;
        superblock_scales_of(dtype, superblock, &s);
        for (size_t g = 0; g < groups; g += LANES) {
            v_store(steps + g, v_load(s.steps + g));
            v_store(offsets + g, has_signed_codes(dtype) ? v_load(s.steps + g) * v_set((float)zero)
                                                         : v_load(s.offsets + g));
        }
#pragma GCC unroll 8
        for (int j = 0; j < 8; j++)
            codes_store(levels + 32 * j, codes_plus(superblock_codes(dtype, superblock, j), zero));
    }
    if (count) quant_expand(f, superblock, count, levels, steps, offsets);
}

static void expand(const quant_format *f, const void *blocks, size_t count, uint8_t *levels, float *steps,
                   float *offsets) {
#define EXPAND(type)                                                                                         \
    case GGUF_##type: expand_as(GGUF_##type, f, blocks, count, levels, steps, offsets); break;
    switch (f->dtype) {
        EACH_COMMON_TYPE(EXPAND)
    default: quant_expand(f, blocks, count, levels, steps, offsets);
    }
#undef EXPAND
}
