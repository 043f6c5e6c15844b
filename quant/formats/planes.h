/* Codes are stored as planes of 1, 2 or 4 of their bits. A plane is made of runs of `stride` bytes: the
 * lowest bits of a run hold `stride` consecutive codes, the next bits the next `stride` codes, and so on. A
 * SIMD register therefore unpacks a run with one shift and one mask. */
#ifndef QUANT_FORMATS_PLANES_H
#define QUANT_FORMATS_PLANES_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    size_t bytes, stride;
    unsigned first_bit, bits; /* Which bits of each code. */
} plane;

#define PLANE_INLINE static inline __attribute__((always_inline)) /* With a constant plane, loops vanish. */

PLANE_INLINE void plane_pack(plane p, const uint8_t *restrict codes, uint8_t *restrict out) {
    uint8_t mask = (uint8_t)((1u << p.bits) - 1);
    memset(out, 0, p.bytes);
    for (size_t start = 0; start < p.bytes; start += p.stride)
#pragma GCC unroll 8
        for (unsigned shift = 0; shift < 8; shift += p.bits, codes += p.stride)
            for (size_t i = 0; i < p.stride; i++)
                out[start + i] |= (uint8_t)((codes[i] >> p.first_bit & mask) << shift);
}

/* The plane with bit 0 sets the codes, and a later one adds to them. */
PLANE_INLINE void plane_unpack(plane p, const uint8_t *restrict in, uint8_t *restrict codes) {
    uint8_t mask = (uint8_t)((1u << p.bits) - 1);
    for (size_t start = 0; start < p.bytes; start += p.stride)
#pragma GCC unroll 8
        for (unsigned shift = 0; shift < 8; shift += p.bits, codes += p.stride)
            for (size_t i = 0; i < p.stride; i++)
                codes[i] =
                    (uint8_t)((p.first_bit ? codes[i] : 0) | (in[start + i] >> shift & mask) << p.first_bit);
}

/* One bit of each of eight codes, as a byte. A multiplication moves all eight at once. */
static inline uint8_t gather_bits(const uint8_t *codes, unsigned bit) {
    uint64_t eight;
    memcpy(&eight, codes, sizeof eight);
    return (uint8_t)((eight >> bit & 0x0101010101010101) * 0x0102040810204080 >> 56);
}

static inline uint64_t scatter_bits(uint8_t bits, unsigned bit) {
    uint64_t spread = bits * UINT64_C(0x0101010101010101) & 0x8040201008040201;
    return ((spread + 0x7F7F7F7F7F7F7F7F) & 0x8080808080808080) >> (7 - bit);
}

/* Bit 4 of 32 codes, with a stride of one byte. */
static inline void fifth_bits_pack(const uint8_t *codes, uint8_t out[4]) {
    for (size_t i = 0; i < 4; i++) out[i] = gather_bits(codes + 8 * i, 4);
}

static inline void fifth_bits_unpack(const uint8_t in[4], uint8_t *codes) {
    for (size_t i = 0; i < 4; i++) {
        uint64_t eight;
        memcpy(&eight, codes + 8 * i, sizeof eight);
        eight |= scatter_bits(in[i], 4);
        memcpy(codes + 8 * i, &eight, sizeof eight);
    }
}

#endif
