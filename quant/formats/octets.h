/* Packing and unpacking an octet: the eight codes that a codebook type stores as an index and signs. All of
 * these types have odd scales, of which they store the upper bits. */
#ifndef QUANT_FORMATS_OCTETS_H
#define QUANT_FORMATS_OCTETS_H

#include "quant/formats/layouts.h"

#define EACH_BYTE UINT64_C(0x0101010101010101)

static inline int16_t odd_scale(unsigned stored) { return (int16_t)(2 * stored + 1); }

static inline unsigned stored_scale(const quant_scales *scales, size_t group) {
    return (unsigned)scales->scale[group] / 2;
}

/* Four bits for each group, the first one lowest. */
static inline void unpack_odd_scales(const uint8_t *stored, size_t groups, quant_scales *out) {
    for (size_t g = 0; g < groups; g += 2) {
        out->scale[g] = odd_scale(stored[g / 2] & 15);
        out->scale[g + 1] = odd_scale(stored[g / 2] >> 4);
    }
}

static inline void pack_odd_scales(const quant_scales *in, size_t groups, uint8_t *stored) {
    for (size_t g = 0; g < groups; g += 2)
        stored[g / 2] = (uint8_t)(stored_scale(in, g) | stored_scale(in, g + 1) << 4);
}

/* Seven signs are stored. The eighth makes the number of negative values even. */
static inline unsigned even_signs(unsigned bits) {
    return (bits & 127) | (unsigned)__builtin_parity(bits & 127) << 7;
}

/* `entry` is as in quant_codebook, whose lowest level is `lowest`. No byte borrows from the next. */
static inline void unpack_octet(uint64_t entry, unsigned lowest, unsigned signs, unsigned zero,
                                uint8_t *codes) {
    uint64_t sizes = entry + lowest * EACH_BYTE;
    uint64_t eight = zero * EACH_BYTE + sizes - 2 * (sizes & quant_sign_masks[signs]);
    memcpy(codes, &eight, sizeof eight);
}

typedef struct {
    unsigned index[2], signs; /* The second index is for entries of four values. */
} octet;

static inline octet pack_octet(const quant_format *f, const uint8_t *codes) {
    octet o = { 0 };
    int sizes[QUANT_OCTET];
    for (unsigned i = 0; i < QUANT_OCTET; i++) {
        sizes[i] = abs(codes[i] - f->zero);
        o.signs |= (unsigned)(codes[i] < f->zero) << i;
    }
    o.index[0] = quant_codebook_index(f->codebook, sizes);
    if (f->codebook->width < QUANT_OCTET) o.index[1] = quant_codebook_index(f->codebook, sizes + 4);
    return o;
}

#endif
