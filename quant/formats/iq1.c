/* IQ1_S and IQ1_M: each octet is an entry of 2048, made of -1, 0 and 1, and moved up or down by an eighth.
 * Levels count eighths. */
#include "quant/formats/octets.h"

enum { ZERO = 9 };
#define UNIT 0.125f

static void unpack_shifted(unsigned index, bool is_down, uint8_t *codes) {
    uint64_t eight = quant_iq1_s_codebook.entries[index] + (is_down ? 0 : 2 * EACH_BYTE);
    memcpy(codes, &eight, sizeof eight);
}

static bool is_shifted_down(const uint8_t *codes) { return codes[0] % 8 == 0; }

static unsigned index_of(const uint8_t *codes) {
    int levels[QUANT_OCTET];
    for (size_t i = 0; i < QUANT_OCTET; i++) levels[i] = codes[i] / 8 * 8 - 8;
    return quant_codebook_index(&quant_iq1_s_codebook, levels);
}

/* A group of 32 has 16 bits: the upper 3 of each index, 3 of scale, and the shift. */
static void pack_s(const quant_scales *scales, const uint8_t *codes, void *out) {
    block_iq1_s *block = out;
    store_f16(block->d, scales->d / UNIT);
    for (size_t g = 0; g < 8; g++) {
        unsigned bits = stored_scale(scales, g) << 12 | (unsigned)is_shifted_down(codes) << 15;
        for (size_t k = 0; k < 4; k++, codes += 8) {
            unsigned index = index_of(codes);
            block->low[g][k] = (uint8_t)index;
            bits |= index >> 8 << 3 * k;
        }
        store_u16(block->groups[g], bits);
    }
}

static void unpack_s(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_iq1_s *block = in;
    scales->d = load_f16(block->d) * UNIT;
    for (size_t g = 0; g < 8; g++) {
        unsigned bits = load_u16(block->groups[g]);
        scales->scale[g] = odd_scale(bits >> 12 & 7);
#pragma GCC unroll 4
        for (size_t k = 0; k < 4; k++, codes += 8)
            unpack_shifted(block->low[g][k] | (bits >> 3 * k & 7) << 8, bits >> 15, codes);
    }
}

/* An octet has four bits of `high`: the upper 3 of its index, and its shift. Each 16 bits of `scales` hold 3
 * for each of four groups of 16, and then a quarter of d. */
static void pack_m(const quant_scales *scales, const uint8_t *codes, void *out) {
    block_iq1_m *block = out;
    unsigned d = quant_to_f16(scales->d / UNIT);
    for (size_t quarter = 0; quarter < 4; quarter++) {
        unsigned bits = d >> 4 * quarter << 12;
        for (size_t k = 0; k < 4; k++) bits |= stored_scale(scales, 4 * quarter + k) << 3 * k;
        store_u16(block->scales[quarter], bits);
    }
    memset(block->high, 0, sizeof block->high);
    for (size_t k = 0; k < 32; k++, codes += 8) {
        unsigned index = index_of(codes);
        block->low[k] = (uint8_t)index;
        block->high[k / 2] |= (uint8_t)((index >> 8 | (unsigned)is_shifted_down(codes) << 3) << k % 2 * 4);
    }
}

static void unpack_m(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_iq1_m *block = in;
    unsigned d = 0;
    for (size_t quarter = 0; quarter < 4; quarter++) {
        unsigned bits = load_u16(block->scales[quarter]);
        d |= bits >> 12 << 4 * quarter;
        for (size_t k = 0; k < 4; k++) scales->scale[4 * quarter + k] = odd_scale(bits >> 3 * k & 7);
    }
    scales->d = quant_from_f16((uint16_t)d) * UNIT;
#pragma GCC unroll 4
    for (size_t k = 0; k < 32; k++, codes += 8) {
        unsigned high = (unsigned)block->high[k / 2] >> k % 2 * 4;
        unpack_shifted(block->low[k] | (high & 7) << 8, high & 8, codes);
    }
}

_Static_assert(sizeof(block_iq1_s) == GGUF_IQ1_S_BYTES, "the block must match the file layout");
const quant_format quant_iq1_s = {
    .dtype = GGUF_IQ1_S,
    .bytes = sizeof(block_iq1_s),
    .block = 256,
    .group = 32,
    .level_low = -ZERO,
    .level_high = ZERO,
    .zero = ZERO,
    .spacing = QUANT_CODEBOOK,
    .codebook = &quant_iq1_s_codebook,
    .unit = UNIT,
    .scale_high = 15,
    .search = { -1.0f, 2.0f, 6 },
    .searched_shift = 1,
    .pack = pack_s,
    .unpack = unpack_s,
};

_Static_assert(sizeof(block_iq1_m) == GGUF_IQ1_M_BYTES, "the block must match the file layout");
const quant_format quant_iq1_m = {
    .dtype = GGUF_IQ1_M,
    .bytes = sizeof(block_iq1_m),
    .block = 256,
    .group = 16,
    .level_low = -ZERO,
    .level_high = ZERO,
    .zero = ZERO,
    .spacing = QUANT_CODEBOOK,
    .codebook = &quant_iq1_m_codebook,
    .unit = UNIT,
    .scale_high = 15,
    .search = { -1.0f, 2.0f, 6 },
    .searched_shift = 1,
    .pack = pack_m,
    .unpack = unpack_m,
};
