/* Reads the common formats straight from their blocks, in superblocks of 256 values: for dot products, for
 * the GEMM's panels, and into floats. The others go through quant_expand(). Needs a codes_*.h. */
#include "libgguf/support/memory.h"
#include "quant/formats/decode.h"
#include "quant/kernels/octets_tmpl.h"

enum { SUPERBLOCK = 256 };

/* clang-format off */
#define EACH_COMMON_TYPE(DO) \
    DO(Q4_0) DO(Q4_1) DO(Q5_0) DO(Q5_1) DO(Q8_0) DO(Q2_K) DO(Q3_K) DO(Q4_K) DO(Q5_K) DO(Q6_K) DO(IQ4_NL) \
    DO(IQ4_XS) DO(IQ1_S) DO(IQ1_M) DO(IQ2_XXS) DO(IQ2_XS) DO(IQ2_S) DO(IQ3_XXS) DO(IQ3_S) DO(MXFP4)
/* clang-format on */

/* Each function here that takes a `dtype` is given a constant, to get a loop for each. */

CODES_INLINE bool has_min(gguf_dtype dtype) {
    return dtype == GGUF_Q4_1 || dtype == GGUF_Q5_1 || dtype == GGUF_Q2_K || dtype == GGUF_Q4_K ||
           dtype == GGUF_Q5_K;
}

CODES_INLINE size_t group_of(gguf_dtype dtype) {
    return dtype == GGUF_Q2_K || dtype == GGUF_Q3_K || dtype == GGUF_Q6_K || dtype == GGUF_IQ1_M ||
                   dtype == GGUF_IQ2_XS || dtype == GGUF_IQ2_S
               ? 16
               : 32;
}

/* 0 for the formats whose block is a whole superblock. */
CODES_INLINE size_t small_block_bytes(gguf_dtype dtype) {
    return dtype == GGUF_Q4_0 || dtype == GGUF_IQ4_NL ? sizeof(block_q4_0)
           : dtype == GGUF_Q4_1                       ? sizeof(block_q4_1)
           : dtype == GGUF_Q5_0                       ? sizeof(block_q5_0)
           : dtype == GGUF_Q5_1                       ? sizeof(block_q5_1)
           : dtype == GGUF_Q8_0                       ? sizeof(block_q8_0)
           : dtype == GGUF_MXFP4                      ? sizeof(block_mxfp4)
                                                      : 0;
}

/* A superblock is 16 runs of 16 values. Vector 4 * half + j has runs 2 * j + half and 2 * j + half + 8, so
 * that interleaving each four gives every 32 values a lane. For each group, value = step * level - offset.
 * Only the formats with a min have offsets. */
typedef struct {
    vcodes codes[8];
    bool is_interleaved;
    alignas(32) float steps[QUANT_MAX_GROUPS], offsets[QUANT_MAX_GROUPS];
} superblock;

CODES_INLINE size_t run_of(size_t vector) { return 2 * (vector % 4) + vector / 4; }

CODES_INLINE vcodes runs_at(const void *first, size_t apart) {
    return codes_load_runs(first, (const uint8_t *)first + apart);
}

CODES_INLINE void interleave(vcodes codes[8]) {
    codes_interleave(codes);
    codes_interleave(codes + 4);
}

/* Where the two runs of 32 values are the halves of 16 bytes, and nothing more. */
CODES_INLINE bool has_only_nibbles(gguf_dtype dtype) {
    return dtype == GGUF_Q4_0 || dtype == GGUF_Q4_1 || dtype == GGUF_IQ4_NL || dtype == GGUF_IQ4_XS ||
           dtype == GGUF_MXFP4;
}

/* Of values 32 * j to 32 * j + 31, and of those 128 later. They end a small block. */
CODES_INLINE vcodes nibbles_of(gguf_dtype dtype, const uint8_t *blocks, size_t j) {
    size_t stride = small_block_bytes(dtype);
    return stride ? runs_at(blocks + (j + 1) * stride - 16, 4 * stride)
                  : runs_at(blocks + offsetof(block_iq4_xs, codes) + 16 * j, 64);
}

/* Splitting the bytes comes last, which leaves half as much to interleave. */
CODES_INLINE void read_nibbles(gguf_dtype dtype, const uint8_t *blocks, bool interleaves, int plus,
                               vcodes out[8]) {
    static const uint8_t fp4_codes[16] = { 12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0 };
    vcodes bytes[4];
#pragma GCC unroll 4
    for (size_t j = 0; j < 4; j++) bytes[j] = nibbles_of(dtype, blocks, j);
    if (interleaves) codes_interleave(bytes);
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; i++) {
        out[i] = codes_bits(bytes[i % 4], i < 4 ? 0 : 4, 4, 0);
        if (dtype == GGUF_IQ4_NL || dtype == GGUF_IQ4_XS)
            out[i] = codes_look_up(quant_iq4_table, plus, out[i]);
        if (dtype == GGUF_MXFP4) out[i] = codes_look_up(fp4_codes, 0, out[i]);
    }
}

/* Runs `run` and `run` + 8 of the other formats without a codebook. */
CODES_INLINE vcodes plain_codes(gguf_dtype dtype, const uint8_t *blocks, size_t run) {
#define PLANE(bytes, apart, from, bits, to) codes_bits(runs_at((bytes) + at, apart), from, bits, to)
#define HIGH_BIT(bytes, to) codes_bits(codes_and_shifted((bytes) + at), j, 1, to)
    size_t stride = small_block_bytes(dtype), at = 16 * (run % 2);
    const void *block = blocks + run / 2 * stride;
    int j = (int)run / 2;
    switch (dtype) {
    case GGUF_Q5_0:
    case GGUF_Q5_1: {
        const uint8_t *high = (dtype == GGUF_Q5_0 ? AS(q5_0)->high : AS(q5_1)->high) + at / 8;
        return codes_with_fifth_bits(codes_bits(nibbles_of(dtype, blocks, run / 2), at ? 4 : 0, 4, 0),
                                     (uint32_t)(word_at(high, 2) | word_at(high + 4 * stride, 2) << 16));
    }
    case GGUF_Q8_0: return codes_plus(runs_at(AS(q8_0)->levels + at, 4 * stride), 128);
    case GGUF_Q2_K: return PLANE(AS(q2_k)->codes, 32, 2 * j, 2, 0);
    case GGUF_Q3_K: return codes_or(PLANE(AS(q3_k)->low, 32, 2 * j, 2, 0), HIGH_BIT(AS(q3_k)->high, 2));
    case GGUF_Q4_K: return PLANE(AS(q4_k)->codes + j / 2 * 32, 64, j % 2 * 4, 4, 0);
    case GGUF_Q5_K:
        return codes_or(PLANE(AS(q5_k)->low + j / 2 * 32, 64, j % 2 * 4, 4, 0), HIGH_BIT(AS(q5_k)->high, 4));
    default:
        return codes_or(PLANE(AS(q6_k)->low + j % 2 * 32, 64, j / 2 * 4, 4, 0),
                        PLANE(AS(q6_k)->high, 32, 2 * j, 2, 4));
    }
#undef HIGH_BIT
#undef PLANE
}

#define BYTES_OF(n) (0x0101010101010101 * (uint64_t)(n))

CODES_INLINE uint64_t less_32(uint64_t bytes) {
    return ((bytes | BYTES_OF(0x80)) - BYTES_OF(32)) ^ BYTES_OF(0x80);
}

/* The layouts are those of layouts.h, but here eight scales are taken apart at once, in the bytes of a word.
 */
CODES_INLINE void large_block_scales(gguf_dtype dtype, const void *block, size_t g, superblock *out) {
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

/* 2^(e - 128) for each block of MXFP4. The lowest two are subnormal. */
CODES_INLINE void steps_from_exponents(const uint8_t *blocks, float out[8]) {
    const block_mxfp4 *b = (const void *)blocks;
    vuints e = { b[0].e, b[1].e, b[2].e, b[3].e, b[4].e, b[5].e, b[6].e, b[7].e }, is_low = (vuints)(e < 2);
    words_store(out, (is_low & (e + 1) << 21) | (~is_low & (e - 1) << 23));
}

/* `plus` is added to every code, and is 0 unless they take a whole byte. Codebook types come interleaved, and
 * with `may_interleave` so do the others that gain by it. */
CODES_INLINE void read_superblock(gguf_dtype dtype, const codebook_facts *book, const uint8_t *blocks,
                                  const octet_indices *indices, bool may_interleave, int plus,
                                  superblock *out) {
    size_t stride = small_block_bytes(dtype), groups = stride ? 0 : SUPERBLOCK / group_of(dtype);
    if (dtype == GGUF_MXFP4)
        steps_from_exponents(blocks, out->steps);
    else if (stride)
        scales_from_halves(blocks, stride, 1, out->steps);
    if (stride && has_min(dtype)) scales_from_halves(blocks + 2, stride, -1, out->offsets);
#pragma GCC unroll 2
    for (size_t g = 0; g < groups; g += 8)
        has_codebook(dtype) ? octets_steps(dtype, book, blocks, g, out->steps + g)
                            : large_block_scales(dtype, blocks, g, out);
    out->is_interleaved = has_codebook(dtype) || (may_interleave && has_only_nibbles(dtype));
    if (has_codebook(dtype)) {
        octets_codes(dtype, book, blocks, indices, out->codes);
    } else if (has_only_nibbles(dtype)) {
        read_nibbles(dtype, blocks, may_interleave, plus, out->codes);
    } else {
#pragma GCC unroll 8
        for (size_t i = 0; i < 8; i++)
            out->codes[i] = codes_plus(plain_codes(dtype, blocks, run_of(i)), plus);
    }
}

CODES_INLINE void expand_as(gguf_dtype dtype, const quant_format *f, const uint8_t *blocks, size_t count,
                            uint8_t *levels, float *steps, float *offsets) {
    size_t groups = SUPERBLOCK / group_of(dtype), stride = small_block_bytes(dtype);
    size_t bytes = stride ? 8 * stride : f->bytes;
    const codebook_facts book = codebook_facts_of(dtype, f);
    vfloat zero = v_set((float)f->zero);
    for (; count >= SUPERBLOCK;
         count -= SUPERBLOCK, blocks += bytes, levels += SUPERBLOCK, steps += groups, offsets += groups) {
        superblock s;
        octet_indices indices;
        read_indices(dtype, blocks, &indices);
        read_superblock(dtype, &book, blocks, &indices, false, 0, &s);
        if (s.is_interleaved) interleave(s.codes); /* Which undoes it. */
        for (size_t g = 0; g < groups; g += LANES) {
            v_store(steps + g, v_load(s.steps + g));
            v_store(offsets + g, has_min(dtype) ? v_load(s.offsets + g) : v_load(s.steps + g) * zero);
        }
#pragma GCC unroll 8
        for (size_t i = 0; i < 8; i++)
            codes_store_runs(levels + 16 * run_of(i), levels + 16 * run_of(i) + 128, s.codes[i]);
    }
    if (count) quant_expand(f, blocks, count, levels, steps, offsets);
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

static void decode(gguf_dtype dtype, const void *in, float *out, size_t count) {
    const quant_format *f = quant_format_of(dtype);
    if (!f) {
        quant_decode_plain(dtype, in, out, count);
        return;
    }
    const size_t group = f->group, bytes = SUPERBLOCK / f->block * f->bytes;
    const int zero = f->zero;
    alignas(32) uint8_t levels[SUPERBLOCK] = { 0 };
    float steps[QUANT_MAX_GROUPS], offsets[QUANT_MAX_GROUPS];
    for (size_t done = 0; done < count; done += SUPERBLOCK) {
        size_t values = GGUF_MIN(SUPERBLOCK, count - done);
        expand(f, (const uint8_t *)in + done / SUPERBLOCK * bytes, values, levels, steps, offsets);
        for (size_t i = 0; i < values; i += 32)
            codes_store(levels + i, codes_plus(codes_load(levels + i), -zero));
        for (size_t g = 0, i = 0; i < values; g++) {
            vfloat step = v_set(steps[g]), min = v_set(f->has_min ? offsets[g] : 0);
            for (size_t end = i + group; i < end; i += LANES)
                v_store(out + done + i, step * v_load_i8(levels + i) - min);
        }
    }
}
