/* Q5_K: 8 groups of 32 values of 5 bits, each with a 6-bit scale and min. */
#include "quant/formats/layouts.h"
#include "quant/formats/planes.h"

static const plane low = { .bytes = 128, .stride = 32, .first_bit = 0, .bits = 4 };
static const plane high = { .bytes = 32, .stride = 32, .first_bit = 4, .bits = 1 };

static void pack(const quant_scales *scales, const uint8_t *codes, void *out) {
    block_q5_k *block = out;
    pack_k_header(scales, &block->header);
    plane_pack(low, codes, block->low);
    plane_pack(high, codes, block->high);
}

static void unpack(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_q5_k *block = in;
    unpack_k_header(&block->header, scales);
    plane_unpack(low, block->low, codes);
    plane_unpack(high, block->high, codes);
}

_Static_assert(sizeof(block_q5_k) == GGUF_Q5_K_BYTES, "the block must match the file layout");
const quant_format quant_q5_k = {
    .dtype = GGUF_Q5_K,
    .bytes = sizeof(block_q5_k),
    .block = 256,
    .group = 32,
    .level_low = 0,
    .level_high = 31,
    .has_min = true,
    .scale_high = 63,
    .search = { -0.5f, 0.3f, 4 },
    .reach = { -1.0f, 1.0f },
    .pack = pack,
    .unpack = unpack,
};
