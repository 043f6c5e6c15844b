/* Q3_K: 16 groups of 16 values of 3 bits, each with a signed 6-bit scale. */
#include "quant/formats/layouts.h"
#include "quant/formats/planes.h"

static const plane low = { .bytes = 64, .stride = 32, .first_bit = 0, .bits = 2 };
static const plane high = { .bytes = 32, .stride = 32, .first_bit = 2, .bits = 1 };
static const plane scales_low = { .bytes = 8, .stride = 8, .first_bit = 0, .bits = 4 };
static const plane scales_high = { .bytes = 4, .stride = 4, .first_bit = 4, .bits = 2 };

static void pack(const quant_scales *scales, const uint8_t *codes, void *out) {
    block_q3_k *block = out;
    uint8_t biased[16];
    for (int g = 0; g < 16; g++) biased[g] = (uint8_t)(scales->scale[g] + 32);
    plane_pack(scales_low, biased, block->scales_low);
    plane_pack(scales_high, biased, block->scales_high);
    store_f16(block->d, scales->d);
    plane_pack(low, codes, block->low);
    plane_pack(high, codes, block->high);
}

static void unpack(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_q3_k *block = in;
    unpack_q3_k_scales(block, scales);
    plane_unpack(low, block->low, codes);
    plane_unpack(high, block->high, codes);
}

_Static_assert(sizeof(block_q3_k) == GGUF_Q3_K_BYTES, "the block must match the file layout");
const quant_format quant_q3_k = {
    .dtype = GGUF_Q3_K,
    .bytes = sizeof(block_q3_k),
    .block = 256,
    .group = 16,
    .level_low = -4,
    .level_high = 3,
    .zero = 4,
    .scale_low = -32,
    .scale_high = 31,
    .search = { -0.9f, 0.22f, 12 },
    .reach = { -0.7f, 1.5f },
    .pack = pack,
    .unpack = unpack,
};
