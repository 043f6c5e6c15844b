/* IQ3_XXS and IQ3_S: each octet is two entries of 256 or 512, with signs. 32 values share a scale. */
#include "quant/formats/octets.h"

enum { XXS_LOWEST = 4, XXS_ZERO = 62, S_LOWEST = 1, S_ZERO = 15 };
#define XXS_UNIT 0.25f

/* A group has a word of four times 7 signs and then its scale. */
static void pack_xxs(const quant_scales *scales, const uint8_t *codes, void *out) {
    block_iq3_xxs *block = out;
    store_f16(block->d, scales->d / XXS_UNIT);
    for (size_t g = 0; g < 8; g++) {
        uint32_t word = stored_scale(scales, g) << 28;
        for (size_t k = 0; k < 4; k++, codes += 8) {
            octet o = pack_octet(&quant_iq3_xxs, codes);
            store_u16(block->index[4 * g + k], o.index[0] | o.index[1] << 8);
            word |= (o.signs & 127) << 7 * k;
        }
        memcpy(block->signs_and_scale[g], &word, sizeof word);
    }
}

static void unpack_xxs(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_iq3_xxs *block = in;
    const uint64_t *entries = quant_iq3_xxs_codebook.entries;
    scales->d = load_f16(block->d) * XXS_UNIT;
    for (size_t g = 0; g < 8; g++) {
        uint32_t word = load_u32(block->signs_and_scale[g]);
        scales->scale[g] = odd_scale(word >> 28);
#pragma GCC unroll 4
        for (size_t k = 0; k < 4; k++, codes += 8) {
            const uint8_t *index = block->index[4 * g + k];
            unpack_octet(entries[index[0]] | entries[index[1]] << 32, XXS_LOWEST, even_signs(word >> 7 * k),
                         XXS_ZERO, codes);
        }
    }
}

/* An index has 8 bits in `low` and one in `high`. */
static void pack_s(const quant_scales *scales, const uint8_t *codes, void *out) {
    block_iq3_s *block = out;
    store_f16(block->d, scales->d);
    pack_odd_scales(scales, 8, block->scales);
    memset(block->high, 0, sizeof block->high);
    for (size_t k = 0; k < 32; k++, codes += 8) {
        octet o = pack_octet(&quant_iq3_s, codes);
        store_u16(block->low[k], (o.index[0] & 255) | o.index[1] << 8);
        block->high[k / 4] |= (uint8_t)((o.index[0] >> 8 | o.index[1] >> 8 << 1) << k % 4 * 2);
        block->signs[k] = (uint8_t)o.signs;
    }
}

static void unpack_s(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_iq3_s *block = in;
    const uint64_t *entries = quant_iq3_s_codebook.entries;
    scales->d = load_f16(block->d);
    unpack_odd_scales(block->scales, 8, scales);
#pragma GCC unroll 4
    for (size_t k = 0; k < 32; k++, codes += 8) {
        unsigned high = (unsigned)block->high[k / 4] >> k % 4 * 2;
        unpack_octet(entries[block->low[k][0] | (high & 1) << 8] | entries[block->low[k][1] | (high & 2) << 7]
                                                                       << 32,
                     S_LOWEST, block->signs[k], S_ZERO, codes);
    }
}

_Static_assert(sizeof(block_iq3_xxs) == GGUF_IQ3_XXS_BYTES, "the block must match the file layout");
const quant_format quant_iq3_xxs = {
    .dtype = GGUF_IQ3_XXS,
    .bytes = sizeof(block_iq3_xxs),
    .block = 256,
    .group = 32,
    .level_low = -XXS_ZERO,
    .level_high = XXS_ZERO,
    .zero = XXS_ZERO,
    .spacing = QUANT_CODEBOOK,
    .codebook = &quant_iq3_xxs_codebook,
    .unit = XXS_UNIT,
    .scale_high = 31,
    .search = { -16.0f, 3.0f, 8 },
    .pack = pack_xxs,
    .unpack = unpack_xxs,
};

_Static_assert(sizeof(block_iq3_s) == GGUF_IQ3_S_BYTES, "the block must match the file layout");
const quant_format quant_iq3_s = {
    .dtype = GGUF_IQ3_S,
    .bytes = sizeof(block_iq3_s),
    .block = 256,
    .group = 32,
    .level_low = -S_ZERO,
    .level_high = S_ZERO,
    .zero = S_ZERO,
    .spacing = QUANT_CODEBOOK,
    .codebook = &quant_iq3_s_codebook,
    .unit = 1,
    .scale_high = 31,
    .search = { -4.0f, 0.75f, 8 },
    .pack = pack_s,
    .unpack = unpack_s,
};
