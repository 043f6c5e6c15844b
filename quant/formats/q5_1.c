/* Q5_1: 32 values of 5 bits, a scale and a min. */
#include "quant/formats/layouts.h"
#include "quant/formats/planes.h"

static const plane nibbles = { .bytes = 16, .stride = 16, .first_bit = 0, .bits = 4 };

static void pack(const quant_scales *scales, const uint8_t *codes, void *out) {
    block_q5_1 *block = out;
    store_f16(block->d, scales->d);
    store_f16(block->m, -scales->dmin);
    plane_pack(nibbles, codes, block->low);
    fifth_bits_pack(codes, block->high);
}

static void unpack(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_q5_1 *block = in;
    unpack_single_scale(block->d, scales);
    unpack_single_min(block->m, scales);
    plane_unpack(nibbles, block->low, codes);
    fifth_bits_unpack(block->high, codes);
}

_Static_assert(sizeof(block_q5_1) == GGUF_Q5_1_BYTES, "the block must match the file layout");
const quant_format quant_q5_1 = {
    .dtype = GGUF_Q5_1,
    .bytes = sizeof(block_q5_1),
    .block = 32,
    .group = 32,
    .level_low = 0,
    .level_high = 31,
    .has_min = true,
    .search = { -0.5f, 0.3f, 4 },
    .reach = { -1.0f, 1.0f },
    .pack = pack,
    .unpack = unpack,
};
