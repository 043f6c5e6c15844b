/* Q6_K: 16 groups of 16 values of 6 bits, each with a signed 8-bit scale. */
#include "quant/formats/layouts.h"
#include "quant/formats/planes.h"

static const plane low = { .bytes = 128, .stride = 64, .first_bit = 0, .bits = 4 };
static const plane high = { .bytes = 64, .stride = 32, .first_bit = 4, .bits = 2 };

static void pack(const quant_scales *scales, const uint8_t *codes, void *out) {
    block_q6_k *block = out;
    store_f16(block->d, scales->d);
    for (int g = 0; g < 16; g++) block->scales[g] = (uint8_t)scales->scale[g];
    plane_pack(low, codes, block->low);
    plane_pack(high, codes, block->high);
}

static void unpack(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_q6_k *block = in;
    unpack_q6_k_scales(block, scales);
    plane_unpack(low, block->low, codes);
    plane_unpack(high, block->high, codes);
}

_Static_assert(sizeof(block_q6_k) == GGUF_Q6_K_BYTES, "the block must match the file layout");
const quant_format quant_q6_k = {
    .dtype = GGUF_Q6_K,
    .bytes = sizeof(block_q6_k),
    .block = 256,
    .group = 16,
    .level_low = -32,
    .level_high = 31,
    .zero = 32,
    .scale_low = -128,
    .scale_high = 127,
    .search = { -8.0f, 1.0f, 12 }, /* Whole steps put the peak on a level, and reach farther. */
    .reach = { -6.0f, 2.0f },
    .pack = pack,
    .unpack = unpack,
};
