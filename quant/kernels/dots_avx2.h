/* Dot products straight from the blocks, for one token. Memory bounds them, so AVX-512 uses these too. */
#include "quant/formats/layouts.h"

#define DOT_INLINE static inline __attribute__((always_inline))

DOT_INLINE vint bits_of(vint bytes, int shift, int bits) {
    return _mm256_and_si256(_mm256_srli_epi16(bytes, shift), _mm256_set1_epi8((char)((1 << bits) - 1)));
}

DOT_INLINE vint with_high_bits(vint low, vint high, int first_bit) {
    return _mm256_or_si256(low, _mm256_slli_epi16(high, first_bit));
}

/* 32 codes from a span of 16 bytes. */
DOT_INLINE vint nibbles(const uint8_t *span) {
    vint twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)span));
    return bits_of(_mm256_srlv_epi64(twice, _mm256_set_epi64x(4, 4, 0, 0)), 0, 4);
}

DOT_INLINE vint with_fifth_bits(vint low, const uint8_t high[4]) {
    const int64_t each_byte = 0x0101010101010101;
    int32_t word;
    memcpy(&word, high, sizeof word);
    vint spread =
        _mm256_shuffle_epi8(vi_set(word), _mm256_set_epi64x(3 * each_byte, 2 * each_byte, each_byte, 0));
    vint own_bit = _mm256_set1_epi64x((int64_t)0x8040201008040201);
    vint is_set = _mm256_cmpeq_epi8(_mm256_and_si256(spread, own_bit), own_bit);
    return _mm256_or_si256(low, _mm256_and_si256(is_set, _mm256_set1_epi8(16)));
}

DOT_INLINE vint iq4_levels(const uint8_t *span) {
    vint table = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)quant_iq4_table));
    return _mm256_shuffle_epi8(vi_subtract8(table, 127), nibbles(span));
}

DOT_INLINE bool has_signed_levels(gguf_dtype dtype) {
    return dtype == GGUF_Q8_0 || dtype == GGUF_IQ4_NL || dtype == GGUF_IQ4_XS;
}

/* Values 32 * j to 32 * j + 31 of a block: their codes, or their levels where those are signed. */
DOT_INLINE vint load_codes(gguf_dtype dtype, const void *block, int j) {
#define AS(type) ((const block_##type *)block)
    switch (dtype) {
    case GGUF_Q4_0: return nibbles(AS(q4_0)->codes);
    case GGUF_Q4_1: return nibbles(AS(q4_1)->codes);
    case GGUF_Q5_0: return with_fifth_bits(nibbles(AS(q5_0)->low), AS(q5_0)->high);
    case GGUF_Q5_1: return with_fifth_bits(nibbles(AS(q5_1)->low), AS(q5_1)->high);
    case GGUF_Q8_0: return vi_load(AS(q8_0)->levels);
    case GGUF_IQ4_NL: return iq4_levels(AS(q4_0)->codes);
    case GGUF_IQ4_XS: return iq4_levels(AS(iq4_xs)->codes + 16 * j);
    case GGUF_Q2_K: return bits_of(vi_load(AS(q2_k)->codes + j / 4 * 32), j % 4 * 2, 2);
    case GGUF_Q3_K:
        return with_high_bits(bits_of(vi_load(AS(q3_k)->low + j / 4 * 32), j % 4 * 2, 2),
                              bits_of(vi_load(AS(q3_k)->high), j, 1), 2);
    case GGUF_Q4_K: return bits_of(vi_load(AS(q4_k)->codes + j / 2 * 32), j % 2 * 4, 4);
    case GGUF_Q5_K:
        return with_high_bits(bits_of(vi_load(AS(q5_k)->low + j / 2 * 32), j % 2 * 4, 4),
                              bits_of(vi_load(AS(q5_k)->high), j, 1), 4);
    default:
        return with_high_bits(bits_of(vi_load(AS(q6_k)->low + j / 4 * 64 + j % 2 * 32), j / 2 % 2 * 4, 4),
                              bits_of(vi_load(AS(q6_k)->high + j / 4 * 32), j % 4 * 2, 2), 4);
    }
#undef AS
}

DOT_INLINE vint multiply_codes(gguf_dtype dtype, const void *block, int j, const int8_t *x) {
    vint codes = load_codes(dtype, block, j), in = vi_load(x + 32 * j);
    return has_signed_levels(dtype) ? vi_multiply_signed_pairs(codes, in) : vi_multiply_pairs(codes, in);
}

enum { PREFETCH_BYTES = 1024 };

/* Blocks of one group start with d, and then m if they have one. */
DOT_INLINE float dot_small_blocks(gguf_dtype dtype, const quant_format *f, const uint8_t *block,
                                  const quant_bytes *x, size_t count) {
    bool has_min = dtype == GGUF_Q4_1 || dtype == GGUF_Q5_1;
    vfloat total = v_set(0), offsets = v_set(0);
    for (size_t b = 0; b < count / 32; b++, block += f->bytes) {
        __builtin_prefetch(block + PREFETCH_BYTES);
        vfloat d = _mm256_cvtph_ps(_mm_set1_epi16((short)load_u16(block)));
        vfloat products = vi_to_float(vi_widen_pairs(multiply_codes(dtype, block, 0, x->levels + 32 * b)));
        total = v_muladd(products, d * v_set(x->steps[b]), total);
        if (!has_signed_levels(dtype))
            offsets = v_muladd(has_min ? v_set(load_f16(block + 2)) : d, v_set(x->sums[b]), offsets);
    }
    return v_sum(total) + _mm256_cvtss_f32(offsets) * (has_min ? 1 : (float)-f->zero);
}

DOT_INLINE vfloat widen_scales(const int16_t *scales) {
    return vi_to_float(_mm256_cvtepi16_epi32(_mm_loadu_si128((const void *)scales)));
}

DOT_INLINE float dot_large_blocks(gguf_dtype dtype, const quant_format *f, const uint8_t *block,
                                  const quant_bytes *x, size_t count) {
    bool has_min = dtype == GGUF_Q2_K || dtype == GGUF_Q4_K || dtype == GGUF_Q5_K;
    size_t groups = dtype == GGUF_Q2_K || dtype == GGUF_Q3_K || dtype == GGUF_Q6_K ? 16 : 8;
    vfloat total = v_set(0);
    for (size_t b = 0; b < count / 256; b++, block += f->bytes) {
        for (size_t line = 0; line < 4; line++) __builtin_prefetch(block + PREFETCH_BYTES + 64 * line);
        quant_scales s;
        switch (dtype) {
        case GGUF_Q2_K: unpack_q2_k_scales((const void *)block, &s); break;
        case GGUF_Q3_K: unpack_q3_k_scales((const void *)block, &s); break;
        case GGUF_Q6_K: unpack_q6_k_scales((const void *)block, &s); break;
        case GGUF_IQ4_XS: unpack_iq4_xs_scales((const void *)block, &s); break;
        default: unpack_k_header((const void *)block, &s); break;
        }
        vint sum = vi_set(0);
#pragma GCC unroll 8
        for (int j = 0; j < 8; j++) {
            /* Each half of the register picks its group's scale from the eight at hand. */
            int first = groups == 16 ? 2 * j % 8 : j, second = first + (groups == 16);
            vint eight = _mm256_broadcastsi128_si256(
                _mm_loadu_si128((const void *)(s.scale + (groups == 16 ? j / 4 * 8 : 0))));
            vint pick = _mm256_set_m128i(_mm_set1_epi16((short)(0x100 + 0x202 * second)),
                                         _mm_set1_epi16((short)(0x100 + 0x202 * first)));
            sum = vi_add32(sum, _mm256_madd_epi16(multiply_codes(dtype, block, j, x->levels + 256 * b),
                                                  _mm256_shuffle_epi8(eight, pick)));
        }
        total = v_muladd(vi_to_float(sum), v_set(s.d * x->steps[b * groups]), total);
        for (size_t g = 0; !has_signed_levels(dtype) && g < groups; g += 8) {
            vfloat sums = widen_scales((has_min ? s.min : s.scale) + g) * v_load(x->sums + b * groups + g);
            total = v_muladd(sums, v_set(has_min ? -s.dmin : -s.d * (float)f->zero), total);
        }
    }
    return v_sum(total);
}

/* For any format whose levels fit in signed bytes. */
static float dot_expanded(const quant_format *f, const uint8_t *blocks, const quant_bytes *x, size_t count) {
    uint8_t levels[QUANT_MAX_BLOCK];
    float steps[QUANT_MAX_GROUPS], offsets[QUANT_MAX_GROUPS];
    vfloat total = v_set(0);
    for (size_t start = 0; start < count; start += QUANT_MAX_BLOCK) {
        size_t length = GGUF_MIN(QUANT_MAX_BLOCK, count - start), shift = f->group == 16 ? 4 : 5;
        quant_expand(f, blocks + start / f->block * f->bytes, length, levels, steps, offsets);
        for (size_t i = 0; i < length; i += 32) {
            vint pairs = vi_multiply_signed_pairs(vi_subtract8(vi_load(levels + i), (int8_t)f->zero),
                                                  vi_load(x->levels + start + i));
            vfloat step =
                _mm256_set_m128(_mm_set1_ps(steps[(i + 16) >> shift]), _mm_set1_ps(steps[i >> shift]));
            total = v_muladd(vi_to_float(vi_widen_pairs(pairs)), step * v_set(x->steps[(start + i) >> shift]),
                             total);
        }
    }
    return v_sum(total);
}

static float dot_bytes(const quant_format *f, const void *weights, const quant_bytes *x, size_t count) {
    switch (f->dtype) {
    case GGUF_Q4_0: return dot_small_blocks(GGUF_Q4_0, f, weights, x, count);
    case GGUF_Q4_1: return dot_small_blocks(GGUF_Q4_1, f, weights, x, count);
    case GGUF_Q5_0: return dot_small_blocks(GGUF_Q5_0, f, weights, x, count);
    case GGUF_Q5_1: return dot_small_blocks(GGUF_Q5_1, f, weights, x, count);
    case GGUF_Q8_0: return dot_small_blocks(GGUF_Q8_0, f, weights, x, count);
    case GGUF_IQ4_NL: return dot_small_blocks(GGUF_IQ4_NL, f, weights, x, count);
    case GGUF_Q2_K: return dot_large_blocks(GGUF_Q2_K, f, weights, x, count);
    case GGUF_Q3_K: return dot_large_blocks(GGUF_Q3_K, f, weights, x, count);
    case GGUF_Q4_K: return dot_large_blocks(GGUF_Q4_K, f, weights, x, count);
    case GGUF_Q5_K: return dot_large_blocks(GGUF_Q5_K, f, weights, x, count);
    case GGUF_Q6_K: return dot_large_blocks(GGUF_Q6_K, f, weights, x, count);
    case GGUF_IQ4_XS: return dot_large_blocks(GGUF_IQ4_XS, f, weights, x, count);
    default: return dot_expanded(f, weights, x, count);
    }
}
