/* Q4_0: 32 values of 4 bits, and a scale. IQ4_NL has the same layout, with levels that lie closer together
 * near zero. */
#include "quant/formats/layouts.h"
#include "quant/formats/planes.h"

static const plane nibbles = { .bytes = 16, .stride = 16, .first_bit = 0, .bits = 4 };

static void pack(const quant_scales *scales, const uint8_t *codes, void *out) {
    block_q4_0 *block = out;
    store_f16(block->d, scales->d);
    plane_pack(nibbles, codes, block->codes);
}

static void unpack(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_q4_0 *block = in;
    unpack_single_scale(block->d, scales);
    plane_unpack(nibbles, block->codes, codes);
}

_Static_assert(sizeof(block_q4_0) == GGUF_Q4_0_BYTES, "the block must match the file layout");
const quant_format quant_q4_0 = {
    .dtype = GGUF_Q4_0,
    .bytes = sizeof(block_q4_0),
    .block = 32,
    .group = 32,
    .level_low = -8,
    .level_high = 7,
    .zero = 8,
    .search = { -1.0f, 0.3f, 11 },
    .reach = { -1.2f, 1.8f },
    .pack = pack,
    .unpack = unpack,
};

const uint8_t quant_iq4_table[16] = {
    0, 23, 44, 62, 78, 92, 105, 117, 128, 140, 152, 165, 180, 196, 216, 240
};

_Static_assert(sizeof(block_q4_0) == GGUF_IQ4_NL_BYTES, "the block must match the file layout");
const quant_format quant_iq4_nl = {
    .dtype = GGUF_IQ4_NL,
    .bytes = sizeof(block_q4_0),
    .block = 32,
    .group = 32,
    .level_low = -127,
    .level_high = 113,
    .zero = 127,
    .table = quant_iq4_table,
    .spacing = QUANT_IQ4,
    .search = { -12.0f, 4.0f, 8 },
    .reach = { -20.0f, 25.0f },
    .pack = pack,
    .unpack = unpack,
};
