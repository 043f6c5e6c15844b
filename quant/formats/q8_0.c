/* Q8_0: 32 signed bytes, and a scale. Encoders avoid -128, which some dot products cannot negate. */
#include "quant/formats/layouts.h"

static void pack(const quant_scales *scales, const uint8_t *codes, void *out) {
    block_q8_0 *block = out;
    store_f16(block->d, scales->d);
    uint8_t levels[32];
    for (int i = 0; i < 32; i++) levels[i] = codes[i] ^ 128;
    memcpy(block->levels, levels, sizeof levels);
}

static void unpack(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_q8_0 *block = in;
    unpack_single_scale(block->d, scales);
    memcpy(codes, block->levels, sizeof block->levels);
    for (int i = 0; i < 32; i++) codes[i] ^= 128;
}

_Static_assert(sizeof(block_q8_0) == GGUF_Q8_0_BYTES, "the block must match the file layout");
const quant_format quant_q8_0 = {
    .dtype = GGUF_Q8_0,
    .bytes = sizeof(block_q8_0),
    .block = 32,
    .group = 32,
    .level_low = -127,
    .level_high = 127,
    .zero = 128,
    .search = { -3.0f, 1.0f, 4 },
    .reach = { -10.0f, 2.0f },
    .pack = pack,
    .unpack = unpack,
};
