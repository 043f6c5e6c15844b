/* IQ4_XS: 8 groups of 32 values with IQ4_NL's levels, each with a signed 6-bit scale. */
#include "quant/formats/layouts.h"
#include "quant/formats/planes.h"

static const plane nibbles = { .bytes = 128, .stride = 16, .first_bit = 0, .bits = 4 };
static const plane scales_low = { .bytes = 4, .stride = 1, .first_bit = 0, .bits = 4 };
static const plane scales_high = { .bytes = 2, .stride = 1, .first_bit = 4, .bits = 2 };

static void pack(const quant_scales *scales, const uint8_t *codes, void *out) {
    block_iq4_xs *block = out;
    uint8_t biased[8];
    for (int g = 0; g < 8; g++) biased[g] = (uint8_t)(scales->scale[g] + 32);
    plane_pack(scales_low, biased, block->scales_low);
    plane_pack(scales_high, biased, block->scales_high);
    store_f16(block->d, scales->d);
    plane_pack(nibbles, codes, block->codes);
}

static void unpack(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_iq4_xs *block = in;
    unpack_iq4_xs_scales(block, scales);
    plane_unpack(nibbles, block->codes, codes);
}

_Static_assert(sizeof(block_iq4_xs) == GGUF_IQ4_XS_BYTES, "the block must match the file layout");
const quant_format quant_iq4_xs = {
    .dtype = GGUF_IQ4_XS,
    .bytes = sizeof(block_iq4_xs),
    .block = 256,
    .group = 32,
    .level_low = -127,
    .level_high = 113,
    .zero = 127,
    .table = quant_iq4_table,
    .spacing = QUANT_IQ4,
    .scale_low = -32,
    .scale_high = 31,
    .search = { -12.0f, 4.0f, 8 },
    .reach = { -20.0f, 25.0f },
    .pack = pack,
    .unpack = unpack,
};
