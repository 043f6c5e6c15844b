/* Q1_0: 128 signs, and a scale. A set bit is 1, and a clear one -1. */
#include "quant/formats/layouts.h"
#include "quant/formats/planes.h"

typedef struct {
    uint8_t d[2], signs[16];
} block_q1_0;

static void pack(const quant_scales *scales, const uint8_t *codes, void *out) {
    block_q1_0 *block = out;
    store_f16(block->d, scales->d);
    for (size_t i = 0; i < 16; i++) block->signs[i] = gather_bits(codes + 8 * i, 1);
}

static void unpack(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_q1_0 *block = in;
    unpack_shared_scale(load_f16(block->d), 4, scales);
    for (size_t i = 0; i < 16; i++) memcpy(codes + 8 * i, &(uint64_t){ scatter_bits(block->signs[i], 1) }, 8);
}

_Static_assert(sizeof(block_q1_0) == GGUF_Q1_0_BYTES, "the block must match the file layout");
const quant_format quant_q1_0 = {
    .dtype = GGUF_Q1_0,
    .bytes = sizeof(block_q1_0),
    .block = 128,
    .group = 32,
    .level_low = -1,
    .level_high = 1,
    .zero = 1,
    .spacing = QUANT_SIGNS,
    .search = { 0.0f, 0.0f, 1 },
    .pack = pack,
    .unpack = unpack,
};
