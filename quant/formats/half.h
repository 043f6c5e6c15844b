/* F16 and BF16, one value at a time. Narrowing rounds to the nearest, ties to even. */
#ifndef QUANT_FORMATS_HALF_H
#define QUANT_FORMATS_HALF_H

#include <stdint.h>
#include <string.h>

#define QUANT_F16_MAX 65504.0f
#define QUANT_F16_TINIEST 0x1p-24f

static inline uint32_t quant_bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float quant_float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float quant_from_f16(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, size = half & 0x7FFFu;
    uint32_t normal = (size << 13) + ((size >= 0x7C00 ? 255u - 31 : 127u - 15) << 23);
    return quant_float_of(sign | (size < 0x400 ? quant_bits_of((float)size * QUANT_F16_TINIEST) : normal));
}

static inline uint16_t quant_to_f16(float value) {
    uint32_t bits = quant_bits_of(value), sign = bits >> 16 & 0x8000, size = bits & 0x7FFFFFFF;
    if (size >= 0x47800000) return (uint16_t)(sign | (size > 0x7F800000 ? 0x7E00 : 0x7C00));
    /* Below 2^-14 the steps are 2^-24, as they are for a float near one half: an addition rounds. */
    if (size < 0x38800000) return (uint16_t)(sign | (quant_bits_of(quant_float_of(size) + 0.5f) & 0x7FF));
    return (uint16_t)(sign | (size - ((127u - 15) << 23) + 0xFFF + (size >> 13 & 1)) >> 13);
}

static inline float quant_from_bf16(uint16_t half) { return quant_float_of((uint32_t)half << 16); }

static inline uint16_t quant_to_bf16(float value) {
    uint32_t bits = quant_bits_of(value);
    return (uint16_t)((bits & 0x7FFFFFFF) > 0x7F800000 ? bits >> 16 | 0x40
                                                       : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

#endif
