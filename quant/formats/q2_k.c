/* Q2_K: 16 groups of 16 values of 2 bits, each with a 4-bit scale and min. */
#include "quant/formats/layouts.h"
#include "quant/formats/planes.h"

static const plane pairs = { .bytes = 64, .stride = 32, .first_bit = 0, .bits = 2 };

static void pack(const quant_scales *scales, const uint8_t *codes, void *out) {
    block_q2_k *block = out;
    store_f16(block->d, scales->d);
    store_f16(block->dmin, scales->dmin);
    for (int g = 0; g < 16; g++) block->scales[g] = (uint8_t)(scales->scale[g] | scales->min[g] << 4);
    plane_pack(pairs, codes, block->codes);
}

static void unpack(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_q2_k *block = in;
    unpack_q2_k_scales(block, scales);
    plane_unpack(pairs, block->codes, codes);
}

_Static_assert(sizeof(block_q2_k) == GGUF_Q2_K_BYTES, "the block must match the file layout");
const quant_format quant_q2_k = {
    .dtype = GGUF_Q2_K,
    .bytes = sizeof(block_q2_k),
    .block = 256,
    .group = 16,
    .level_low = 0,
    .level_high = 3,
    .has_min = true,
    .scale_high = 15,
    .search = { -0.2f, 0.3f, 4 },
    .reach = { -0.3f, 0.9f },
    .pack = pack,
    .unpack = unpack,
};
