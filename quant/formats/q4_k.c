/* Q4_K: 8 groups of 32 values of 4 bits, each with a 6-bit scale and min. */
#include "quant/formats/layouts.h"
#include "quant/formats/planes.h"

static const plane nibbles = { .bytes = 128, .stride = 32, .first_bit = 0, .bits = 4 };

static void pack(const quant_scales *scales, const uint8_t *codes, void *out) {
    block_q4_k *block = out;
    pack_k_header(scales, &block->header);
    plane_pack(nibbles, codes, block->codes);
}

static void unpack(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_q4_k *block = in;
    unpack_k_header(&block->header, scales);
    plane_unpack(nibbles, block->codes, codes);
}

_Static_assert(sizeof(block_q4_k) == GGUF_Q4_K_BYTES, "the block must match the file layout");
const quant_format quant_q4_k = {
    .dtype = GGUF_Q4_K,
    .bytes = sizeof(block_q4_k),
    .block = 256,
    .group = 32,
    .level_low = 0,
    .level_high = 15,
    .has_min = true,
    .scale_high = 63,
    .search = { -0.41f, 0.3f, 4 },
    .reach = { -0.6f, 1.0f },
    .pack = pack,
    .unpack = unpack,
};
