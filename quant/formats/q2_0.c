/* Q2_0: 64 values from -1 to 2, and a scale. */
#include "quant/formats/layouts.h"
#include "quant/formats/planes.h"

typedef struct {
    uint8_t d[2], codes[16];
} block_q2_0;

static const plane pairs = { .bytes = 16, .stride = 1, .first_bit = 0, .bits = 2 };

static void pack(const quant_scales *scales, const uint8_t *codes, void *out) {
    block_q2_0 *block = out;
    store_f16(block->d, scales->d);
    plane_pack(pairs, codes, block->codes);
}

static void unpack(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_q2_0 *block = in;
    unpack_shared_scale(load_f16(block->d), 2, scales);
    plane_unpack(pairs, block->codes, codes);
}

_Static_assert(sizeof(block_q2_0) == GGUF_Q2_0_BYTES, "the block must match the file layout");
const quant_format quant_q2_0 = {
    .dtype = GGUF_Q2_0,
    .bytes = sizeof(block_q2_0),
    .block = 64,
    .group = 32,
    .level_low = -1,
    .level_high = 2,
    .zero = 1,
    .search = { -1.0f, 0.3f, 10 },
    .pack = pack,
    .unpack = unpack,
};
