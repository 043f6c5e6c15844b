/* Q4_1: 32 values of 4 bits, a scale and a min. */
#include "quant/formats/layouts.h"
#include "quant/formats/planes.h"

static const plane nibbles = { .bytes = 16, .stride = 16, .first_bit = 0, .bits = 4 };

static void pack(const quant_scales *scales, const uint8_t *codes, void *out) {
    block_q4_1 *block = out;
    store_f16(block->d, scales->d);
    store_f16(block->m, -scales->dmin);
    plane_pack(nibbles, codes, block->codes);
}

static void unpack(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_q4_1 *block = in;
    unpack_single_scale(block->d, scales);
    unpack_single_min(block->m, scales);
    plane_unpack(nibbles, block->codes, codes);
}

_Static_assert(sizeof(block_q4_1) == GGUF_Q4_1_BYTES, "the block must match the file layout");
const quant_format quant_q4_1 = {
    .dtype = GGUF_Q4_1,
    .bytes = sizeof(block_q4_1),
    .block = 32,
    .group = 32,
    .level_low = 0,
    .level_high = 15,
    .has_min = true,
    .search = { -0.41f, 0.3f, 4 },
    .reach = { -0.6f, 1.0f },
    .pack = pack,
    .unpack = unpack,
};
