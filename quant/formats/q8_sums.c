/* Q8_1 and Q8_K: signed bytes, a scale, and sums of the values. llama.cpp makes them of activations, and runs
 * no model that holds them, so they are only read. */
#include "quant/formats/layouts.h"

typedef struct {
    uint8_t d[2], sum[2], levels[32];
} block_q8_1;

static void unpack_q8_1(const void *in, quant_scales *scales, uint8_t *restrict codes) {
    const block_q8_1 *block = in;
    unpack_single_scale(block->d, scales);
    for (size_t i = 0; i < 32; i++) codes[i] = block->levels[i] ^ 128;
}

typedef struct {
    uint8_t d[4], levels[256], sums[16][2];
} block_q8_k;

static void unpack_q8_k(const void *in, quant_scales *scales, uint8_t *restrict codes) {
    const block_q8_k *block = in;
    unpack_shared_scale(quant_float_of(load_u32(block->d)), 8, scales);
    for (size_t i = 0; i < 256; i++) codes[i] = block->levels[i] ^ 128;
}

_Static_assert(sizeof(block_q8_1) == GGUF_Q8_1_BYTES, "the block must match the file layout");
const quant_format quant_q8_1 = {
    .dtype = GGUF_Q8_1,
    .bytes = sizeof(block_q8_1),
    .block = 32,
    .group = 32,
    .level_low = -128,
    .level_high = 127,
    .zero = 128,
    .unpack = unpack_q8_1,
};

_Static_assert(sizeof(block_q8_k) == GGUF_Q8_K_BYTES, "the block must match the file layout");
const quant_format quant_q8_k = {
    .dtype = GGUF_Q8_K,
    .bytes = sizeof(block_q8_k),
    .block = 256,
    .group = 32,
    .level_low = -128,
    .level_high = 127,
    .zero = 128,
    .unpack = unpack_q8_k,
};
