/* TQ1_0 and TQ2_0: 256 values of -1, 0 or 1, and a scale. */
#include "quant/formats/layouts.h"
#include "quant/formats/planes.h"

/* A byte is a fraction of 256 whose digits in base 3 are codes. Like the bits of a plane, the first digits of
 * a run of `stride` bytes hold consecutive codes, then the second digits, and so on. */
typedef struct {
    uint8_t five_wide[32], five_narrow[16], four[4], d[2];
} block_tq1_0;

PLANE_INLINE void trits_pack(const uint8_t *restrict codes, size_t stride, size_t digits,
                             uint8_t *restrict out) {
    for (size_t i = 0; i < stride; i++) {
        unsigned number = 0;
        for (size_t k = 0; k < 5; k++) number = 3 * number + (k < digits ? codes[k * stride + i] : 0);
        out[i] = (uint8_t)((number * 256 + 242) / 243);
    }
}

PLANE_INLINE void trits_unpack(const uint8_t *restrict in, size_t stride, size_t digits,
                               uint8_t *restrict codes) {
    uint8_t rests[32];
    memcpy(rests, in, stride);
    for (size_t k = 0; k < digits; k++, codes += stride) {
        for (size_t i = 0; i < stride; i++) {
            codes[i] = (uint8_t)((rests[i] > 85) + (rests[i] > 170));
            rests[i] = (uint8_t)(3 * rests[i]);
        }
    }
}

static void pack_tq1(const quant_scales *scales, const uint8_t *codes, void *out) {
    block_tq1_0 *block = out;
    store_f16(block->d, scales->d);
    trits_pack(codes, 32, 5, block->five_wide);
    trits_pack(codes + 160, 16, 5, block->five_narrow);
    trits_pack(codes + 240, 4, 4, block->four);
}

static void unpack_tq1(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_tq1_0 *block = in;
    unpack_shared_scale(load_f16(block->d), 8, scales);
    trits_unpack(block->five_wide, 32, 5, codes);
    trits_unpack(block->five_narrow, 16, 5, codes + 160);
    trits_unpack(block->four, 4, 4, codes + 240);
}

typedef struct {
    uint8_t codes[64], d[2];
} block_tq2_0;

static const plane pairs = { .bytes = 64, .stride = 32, .first_bit = 0, .bits = 2 };

static void pack_tq2(const quant_scales *scales, const uint8_t *codes, void *out) {
    block_tq2_0 *block = out;
    store_f16(block->d, scales->d);
    plane_pack(pairs, codes, block->codes);
}

static void unpack_tq2(const void *in, quant_scales *scales, uint8_t *codes) {
    const block_tq2_0 *block = in;
    unpack_shared_scale(load_f16(block->d), 8, scales);
    plane_unpack(pairs, block->codes, codes);
}

_Static_assert(sizeof(block_tq1_0) == GGUF_TQ1_0_BYTES, "the block must match the file layout");
const quant_format quant_tq1_0 = {
    .dtype = GGUF_TQ1_0,
    .bytes = sizeof(block_tq1_0),
    .block = 256,
    .group = 32,
    .level_low = -1,
    .level_high = 1,
    .zero = 1,
    .spacing = QUANT_TERNARY,
    .search = { 0.0f, 0.4f, 10 },
    .pack = pack_tq1,
    .unpack = unpack_tq1,
};

_Static_assert(sizeof(block_tq2_0) == GGUF_TQ2_0_BYTES, "the block must match the file layout");
const quant_format quant_tq2_0 = {
    .dtype = GGUF_TQ2_0,
    .bytes = sizeof(block_tq2_0),
    .block = 256,
    .group = 32,
    .level_low = -1,
    .level_high = 2, /* A code that no encoder writes. */
    .zero = 1,
    .spacing = QUANT_TERNARY,
    .search = { 0.0f, 0.4f, 10 },
    .pack = pack_tq2,
    .unpack = unpack_tq2,
};
