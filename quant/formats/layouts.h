/* The bytes of each block, and the scales in them. Every field is an array of bytes, so a block may lie at
 * any address. See planes.h for how `low`, `high` and `codes` hold their bits. */
#ifndef QUANT_FORMATS_LAYOUTS_H
#define QUANT_FORMATS_LAYOUTS_H

#include <stdlib.h>

#include "quant/formats/format.h"
#include "quant/formats/half.h"

/* clang-format off */
typedef struct { uint8_t d[2], codes[16]; } block_q4_0; /* And IQ4_NL. */
typedef struct { uint8_t d[2], m[2], codes[16]; } block_q4_1;
typedef struct { uint8_t d[2], high[4], low[16]; } block_q5_0;
typedef struct { uint8_t d[2], m[2], high[4], low[16]; } block_q5_1;
typedef struct { uint8_t d[2], levels[32]; } block_q8_0;
typedef struct { uint8_t scales[16], codes[64], d[2], dmin[2]; } block_q2_k;
typedef struct { uint8_t high[32], low[64], scales_low[8], scales_high[4], d[2]; } block_q3_k;
typedef struct { uint8_t d[2], dmin[2], scales[12]; } k_header;
typedef struct { k_header header; uint8_t codes[128]; } block_q4_k;
typedef struct { k_header header; uint8_t high[32], low[128]; } block_q5_k;
typedef struct { uint8_t low[128], high[64], scales[16], d[2]; } block_q6_k;
typedef struct { uint8_t d[2], scales_high[2], scales_low[4], codes[128]; } block_iq4_xs;
typedef struct { uint8_t e, codes[16]; } block_mxfp4;
/* The codebook types. Their files say what the bits mean. */
typedef struct { uint8_t d[2], low[8][4], groups[8][2]; } block_iq1_s;
typedef struct { uint8_t low[32], high[16], scales[4][2]; } block_iq1_m;
typedef struct { uint8_t d[2]; struct { uint8_t index[4], signs_and_scale[4]; } groups[8]; } block_iq2_xxs;
typedef struct { uint8_t d[2], octets[32][2], scales[8]; } block_iq2_xs;
typedef struct { uint8_t d[2], low[32], signs[32], high[8], scales[8]; } block_iq2_s;
typedef struct { uint8_t d[2], index[32][2], signs_and_scale[8][4]; } block_iq3_xxs;
typedef struct { uint8_t d[2], low[32][2], high[8], signs[32], scales[4]; } block_iq3_s;
/* clang-format on */

static inline uint16_t load_u16(const uint8_t bytes[2]) { return (uint16_t)(bytes[0] | bytes[1] << 8); }

static inline uint32_t load_u32(const uint8_t bytes[4]) {
    return load_u16(bytes) | (uint32_t)load_u16(bytes + 2) << 16;
}

/* The lowest 16 bits. */
static inline void store_u16(uint8_t bytes[2], unsigned bits) {
    bytes[0] = (uint8_t)bits;
    bytes[1] = (uint8_t)(bits >> 8);
}

#ifdef __F16C__
#include <immintrin.h>
static inline float load_f16(const uint8_t bytes[2]) {
    return _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(load_u16(bytes))));
}
#else
static inline float load_f16(const uint8_t bytes[2]) { return quant_from_f16(load_u16(bytes)); }
#endif

static inline void store_f16(uint8_t bytes[2], float value) { store_u16(bytes, quant_to_f16(value)); }

static inline void unpack_shared_scale(float d, size_t groups, quant_scales *out) {
    out->d = d;
    for (size_t g = 0; g < groups; g++) out->scale[g] = 1;
}

static inline void unpack_single_scale(const uint8_t d[2], quant_scales *out) {
    unpack_shared_scale(load_f16(d), 1, out);
}

/* These formats add m, where the others subtract dmin. */
static inline void unpack_single_min(const uint8_t m[2], quant_scales *out) {
    out->dmin = -load_f16(m);
    out->min[0] = 1;
}

/* A byte for each group: the scale in its low half, the min in its high one. */
static inline void unpack_q2_k_scales(const block_q2_k *block, quant_scales *out) {
    out->d = load_f16(block->d);
    out->dmin = load_f16(block->dmin);
    for (int g = 0; g < 16; g++) {
        out->scale[g] = block->scales[g] & 15;
        out->min[g] = block->scales[g] >> 4;
    }
}

/* Six bits for each group, less 32. */
static inline void unpack_q3_k_scales(const block_q3_k *block, quant_scales *out) {
    out->d = load_f16(block->d);
    for (int g = 0; g < 16; g++)
        out->scale[g] = (int16_t)(((block->scales_low[g % 8] >> g / 8 * 4 & 15) |
                                   (block->scales_high[g % 4] >> g / 4 * 2 & 3) << 4) -
                                  32);
}

/* Six bits each. Bytes 0-3 hold scales 0-3, and bytes 4-7 mins 0-3. Their top two bits are the top bits of
 * scales and mins 4-7, whose low four bits share bytes 8-11. */
static inline void unpack_k_header(const k_header *header, quant_scales *out) {
    uint32_t words[3];
    memcpy(words, header->scales, sizeof words);
    uint32_t joined[4] = { words[0] & 0x3F3F3F3F, (words[2] & 0x0F0F0F0F) | (words[0] >> 2 & 0x30303030),
                           words[1] & 0x3F3F3F3F,
                           (words[2] >> 4 & 0x0F0F0F0F) | (words[1] >> 2 & 0x30303030) };
    uint8_t bytes[sizeof joined];
    memcpy(bytes, joined, sizeof bytes);
    out->d = load_f16(header->d);
    out->dmin = load_f16(header->dmin);
    for (int g = 0; g < 8; g++) {
        out->scale[g] = bytes[g];
        out->min[g] = bytes[8 + g];
    }
}

static inline void pack_k_header(const quant_scales *in, k_header *header) {
    store_f16(header->d, in->d);
    store_f16(header->dmin, in->dmin);
    for (int g = 0; g < 4; g++) {
        header->scales[g] = (uint8_t)(in->scale[g] | in->scale[g + 4] >> 4 << 6);
        header->scales[g + 4] = (uint8_t)(in->min[g] | in->min[g + 4] >> 4 << 6);
        header->scales[g + 8] = (uint8_t)((in->scale[g + 4] & 15) | in->min[g + 4] << 4);
    }
}

static inline void unpack_q6_k_scales(const block_q6_k *block, quant_scales *out) {
    out->d = load_f16(block->d);
    for (int g = 0; g < 16; g++) out->scale[g] = (int16_t)((block->scales[g] ^ 128) - 128);
}

/* Six bits for each group, less 32. */
static inline void unpack_iq4_xs_scales(const block_iq4_xs *block, quant_scales *out) {
    out->d = load_f16(block->d);
    for (int g = 0; g < 8; g++)
        out->scale[g] = (int16_t)(((block->scales_low[g / 2] >> g % 2 * 4 & 15) |
                                   (block->scales_high[g / 4] >> g % 4 * 2 & 3) << 4) -
                                  32);
}

#endif
