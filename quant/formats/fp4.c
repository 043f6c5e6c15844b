/* MXFP4 and NVFP4: floats of 4 bits, a sign bit, and a magnitude of 0, 0.5, 1, 1.5, 2, 3, 4 or 6. Levels
 * count halves. */
#include "quant/formats/layouts.h"
#include "quant/formats/planes.h"

enum { ZERO = 12, SIGN = 8 };

/* Without a table, so that compilers vectorize it. */
PLANE_INLINE void nibbles_to_codes(uint8_t *codes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint8_t bits = codes[i] & 7, above = bits > 4 ? bits : 4;
        uint8_t size = (uint8_t)(bits + above - (bits == 7 ? 2 : 4));
        codes[i] = (uint8_t)(codes[i] & SIGN ? ZERO - size : ZERO + size);
    }
}

/* 32 values, and e for a d of 2^(e - 128). */
static const plane mx_nibbles = { .bytes = 16, .stride = 16, .first_bit = 0, .bits = 4 };

static void pack_mx(const quant_scales *scales, const uint8_t *codes, void *out) {
    static const uint8_t nibble_of[] = { 15, 0, 0, 0, 14, 0, 13, 0, 12, 11, 10, 9, 0,
                                         1,  2, 3, 4, 0,  5, 0,  6, 0,  0,  0,  7 };
    block_mxfp4 *block = out;
    uint8_t nibbles[32];
    for (size_t i = 0; i < 32; i++) nibbles[i] = nibble_of[codes[i]];
    uint32_t d = quant_bits_of(scales->d);
    block->e = (uint8_t)(d >> 23 ? (d >> 23) + 1 : d >> 22);
    plane_pack(mx_nibbles, nibbles, block->codes);
}

static void unpack_mx(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_mxfp4 *block = in;
    unpack_shared_scale(quant_float_of(block->e < 2 ? 1u << (21 + block->e) : (block->e - 1u) << 23), 1,
                        scales);
    plane_unpack(mx_nibbles, block->codes, codes);
    nibbles_to_codes(codes, 32);
}

/* Four groups of 16, each with an E4M3 float for a scale. */
typedef struct {
    uint8_t scales[4], codes[32];
} block_nvfp4;

static const plane nv_nibbles = { .bytes = 32, .stride = 8, .first_bit = 0, .bits = 4 };

/* llama.cpp ignores the sign, and reads the positive NaN as 0. */
static void unpack_nv(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_nvfp4 *block = in;
    scales->d = 0.5f;
    for (size_t g = 0; g < 4; g++)
        scales->scale[g] = (int16_t)(block->scales[g] == 0x7F ? 0 : block->scales[g] & 0x7F);
    plane_unpack(nv_nibbles, block->codes, codes);
    nibbles_to_codes(codes, 64);
}

_Static_assert(sizeof(block_mxfp4) == GGUF_MXFP4_BYTES, "the block must match the file layout");
const quant_format quant_mxfp4 = {
    .dtype = GGUF_MXFP4,
    .bytes = sizeof(block_mxfp4),
    .block = 32,
    .group = 32,
    .level_low = -ZERO,
    .level_high = ZERO,
    .zero = ZERO,
    .spacing = QUANT_FP4,
    .search = { .count = 3 },
    .reach = { -8.0f, 6.0f },
    .pack = pack_mx,
    .unpack = unpack_mx,
};

_Static_assert(sizeof(block_nvfp4) == GGUF_NVFP4_BYTES, "the block must match the file layout");
const quant_format quant_nvfp4 = {
    .dtype = GGUF_NVFP4,
    .bytes = sizeof(block_nvfp4),
    .block = 64,
    .group = 16,
    .level_low = -ZERO,
    .level_high = ZERO,
    .zero = ZERO,
    .spacing = QUANT_FP4,
    .scale_high = 127,
    .has_float_scales = true,
    .unpack = unpack_nv,
};
