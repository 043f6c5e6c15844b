/* IQ2_XXS, IQ2_XS and IQ2_S: each octet is an entry of 256, 512 or 1024, with signs. */
#include "quant/formats/octets.h"

enum { LOWEST = 8, ZERO = 43 };
#define UNIT 0.125f

/* A group of 32 has four indices, and a word of four times 7 signs and then its scale. */
static void pack_xxs(const quant_scales *scales, const uint8_t *codes, void *out) {
    block_iq2_xxs *block = out;
    store_f16(block->d, scales->d / UNIT);
    for (size_t g = 0; g < 8; g++) {
        uint32_t word = stored_scale(scales, g) << 28;
        for (size_t k = 0; k < 4; k++, codes += 8) {
            octet o = pack_octet(&quant_iq2_xxs, codes);
            block->groups[g].index[k] = (uint8_t)o.index[0];
            word |= (o.signs & 127) << 7 * k;
        }
        memcpy(block->groups[g].signs_and_scale, &word, sizeof word);
    }
}

static void unpack_xxs(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_iq2_xxs *block = in;
    const uint64_t *entries = quant_iq2_xxs_codebook.entries;
    scales->d = load_f16(block->d) * UNIT;
    for (size_t g = 0; g < 8; g++) {
        uint32_t word = load_u32(block->groups[g].signs_and_scale);
        scales->scale[g] = odd_scale(word >> 28);
#pragma GCC unroll 4
        for (size_t k = 0; k < 4; k++, codes += 8)
            unpack_octet(entries[block->groups[g].index[k]], LOWEST, even_signs(word >> 7 * k), ZERO, codes);
    }
}

/* An octet has 9 bits of index and then 7 signs. */
static void pack_xs(const quant_scales *scales, const uint8_t *codes, void *out) {
    block_iq2_xs *block = out;
    store_f16(block->d, scales->d / UNIT);
    pack_odd_scales(scales, 16, block->scales);
    for (size_t k = 0; k < 32; k++, codes += 8) {
        octet o = pack_octet(&quant_iq2_xs, codes);
        store_u16(block->octets[k], o.index[0] | o.signs << 9);
    }
}

static void unpack_xs(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_iq2_xs *block = in;
    const uint64_t *entries = quant_iq2_xs_codebook.entries;
    scales->d = load_f16(block->d) * UNIT;
    unpack_odd_scales(block->scales, 16, scales);
    for (size_t k = 0; k < 32; k++, codes += 8) {
        unsigned bits = load_u16(block->octets[k]);
        unpack_octet(entries[bits & 511], LOWEST, even_signs(bits >> 9), ZERO, codes);
    }
}

/* An index has 8 bits in `low` and 2 in `high`. */
static void pack_s(const quant_scales *scales, const uint8_t *codes, void *out) {
    block_iq2_s *block = out;
    store_f16(block->d, scales->d / UNIT);
    pack_odd_scales(scales, 16, block->scales);
    memset(block->high, 0, sizeof block->high);
    for (size_t k = 0; k < 32; k++, codes += 8) {
        octet o = pack_octet(&quant_iq2_s, codes);
        block->low[k] = (uint8_t)o.index[0];
        block->high[k / 4] |= (uint8_t)(o.index[0] >> 8 << k % 4 * 2);
        block->signs[k] = (uint8_t)o.signs;
    }
}

static void unpack_s(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_iq2_s *block = in;
    const uint64_t *entries = quant_iq2_s_codebook.entries;
    scales->d = load_f16(block->d) * UNIT;
    unpack_odd_scales(block->scales, 16, scales);
#pragma GCC unroll 4
    for (size_t k = 0; k < 32; k++, codes += 8)
        unpack_octet(entries[block->low[k] | (block->high[k / 4] >> k % 4 * 2 & 3) << 8], LOWEST,
                     block->signs[k], ZERO, codes);
}

_Static_assert(sizeof(block_iq2_xxs) == GGUF_IQ2_XXS_BYTES, "the block must match the file layout");
const quant_format quant_iq2_xxs = {
    .dtype = GGUF_IQ2_XXS,
    .bytes = sizeof(block_iq2_xxs),
    .block = 256,
    .group = 32,
    .level_low = -ZERO,
    .level_high = ZERO,
    .zero = ZERO,
    .spacing = QUANT_CODEBOOK,
    .codebook = &quant_iq2_xxs_codebook,
    .unit = UNIT,
    .scale_high = 31,
    .search = { -14.0f, 4.0f, 8 },
    .pack = pack_xxs,
    .unpack = unpack_xxs,
};

_Static_assert(sizeof(block_iq2_xs) == GGUF_IQ2_XS_BYTES, "the block must match the file layout");
const quant_format quant_iq2_xs = {
    .dtype = GGUF_IQ2_XS,
    .bytes = sizeof(block_iq2_xs),
    .block = 256,
    .group = 16,
    .level_low = -ZERO,
    .level_high = ZERO,
    .zero = ZERO,
    .spacing = QUANT_CODEBOOK,
    .codebook = &quant_iq2_xs_codebook,
    .unit = UNIT,
    .scale_high = 31,
    .search = { -14.0f, 4.0f, 8 },
    .pack = pack_xs,
    .unpack = unpack_xs,
};

_Static_assert(sizeof(block_iq2_s) == GGUF_IQ2_S_BYTES, "the block must match the file layout");
const quant_format quant_iq2_s = {
    .dtype = GGUF_IQ2_S,
    .bytes = sizeof(block_iq2_s),
    .block = 256,
    .group = 16,
    .level_low = -ZERO,
    .level_high = ZERO,
    .zero = ZERO,
    .spacing = QUANT_CODEBOOK,
    .codebook = &quant_iq2_s_codebook,
    .unit = UNIT,
    .scale_high = 31,
    .search = { -14.0f, 4.0f, 8 },
    .pack = pack_s,
    .unpack = unpack_s,
};
