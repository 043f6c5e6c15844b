/* Q5_0: 32 values of 5 bits, and a scale. */
#include "quant/formats/layouts.h"
#include "quant/formats/planes.h"

static const plane nibbles = { .bytes = 16, .stride = 16, .first_bit = 0, .bits = 4 };

static void pack(const quant_scales *scales, const uint8_t *codes, void *out) {
    block_q5_0 *block = out;
    store_f16(block->d, scales->d);
    plane_pack(nibbles, codes, block->low);
    fifth_bits_pack(codes, block->high);
}

static void unpack(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_q5_0 *block = in;
    unpack_single_scale(block->d, scales);
    plane_unpack(nibbles, block->low, codes);
    fifth_bits_unpack(block->high, codes);
}

_Static_assert(sizeof(block_q5_0) == GGUF_Q5_0_BYTES, "the block must match the file layout");
const quant_format quant_q5_0 = {
    .dtype = GGUF_Q5_0,
    .bytes = sizeof(block_q5_0),
    .block = 32,
    .group = 32,
    .level_low = -16,
    .level_high = 15,
    .zero = 16,
    .search = { -1.75f, 0.25f, 12 },
    .reach = { -2.2f, 1.8f },
    .pack = pack,
    .unpack = unpack,
};
