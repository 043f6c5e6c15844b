/* Reads the blocks of the codebook types. A word of each vector is a group of 32 values, or an index. Only
 * the entries are fetched one by one. Needs a codes_*.h. */
#include <stdalign.h>

#include "quant/formats/layouts.h"

#define AS(type) ((const block_##type *)block)

CODES_INLINE uint64_t word_at(const uint8_t *bytes, size_t size) {
    uint64_t word = 0;
    memcpy(&word, bytes, size);
    return word;
}

CODES_INLINE bool is_iq1(gguf_dtype dtype) { return dtype == GGUF_IQ1_S || dtype == GGUF_IQ1_M; }
CODES_INLINE bool is_iq3(gguf_dtype dtype) { return dtype == GGUF_IQ3_XXS || dtype == GGUF_IQ3_S; }

CODES_INLINE bool has_codebook(gguf_dtype dtype) {
    return is_iq1(dtype) || is_iq3(dtype) || dtype == GGUF_IQ2_XXS || dtype == GGUF_IQ2_XS ||
           dtype == GGUF_IQ2_S;
}

/* What a loop needs of the format, where no store can alias it. */
typedef struct {
    const uint64_t *entries;
    int lowest, zero;
    float unit;
} codebook_facts;

CODES_INLINE codebook_facts codebook_facts_of(gguf_dtype dtype, const quant_format *f) {
    if (!has_codebook(dtype)) return (codebook_facts){ 0 };
    return (codebook_facts){ f->codebook->entries, f->codebook->levels[0], f->zero, f->unit };
}

/* Those of a block, where they are not plain bytes in it. */
typedef struct {
    alignas(32) uint32_t values[64];
} octet_indices;

CODES_INLINE void words_store(void *out, vuints words) { memcpy(out, &words, sizeof words); }

CODES_INLINE vuints words_load(const uint8_t *in) {
    vuints words;
    memcpy(&words, in, sizeof words);
    return words;
}

/* The first eight fields of `bits` bits in a word. */
CODES_INLINE vuints fields_of(const uint8_t *word, uint32_t bits) {
    return (uint32_t)word_at(word, 4) >> (vuints){ 0, 1, 2, 3, 4, 5, 6, 7 } * bits & ((1u << bits) - 1);
}

/* From seven signs in each byte. The eighth makes their number even. */
CODES_INLINE vuints with_parity(vuints signs) {
    vuints odd = signs ^ signs << 4;
    odd ^= odd << 2;
    return signs | ((odd ^ odd << 1) & 0x80808080);
}

/* From four times seven signs, end to end. */
CODES_INLINE vuints signs_of_sevens(vuints words) {
    vuints pairs = (words & 0x3FFF) | (words << 2 & 0x3FFF0000);
    return with_parity(pairs + (pairs & 0x3F803F80));
}

/* Eight fields of one or two bits, `at` bytes into a block, each moved to bit 8 by starting a byte early. */
CODES_INLINE vuints high_bits(const uint8_t *block, size_t at, uint32_t bits) {
    return (uint32_t)word_at(block + at - 1, 4) >> (vuints){ 0, 1, 2, 3, 4, 5, 6, 7 } * bits &
           ((1u << bits) - 1) << 8;
}

/* Indices 8 * i to 8 * i + 7. */
CODES_INLINE vuints indices_of(gguf_dtype dtype, const void *block, size_t i) {
#define LOW(type, field) words_from_bytes((const uint8_t *)AS(type)->field + 8 * i)
    switch (dtype) {
    case GGUF_IQ1_S: {
        uint32_t high = (uint32_t)word_at((const uint8_t *)AS(iq1_s)->groups + 4 * i, 4);
        return LOW(iq1_s, low) | (high >> (vuints){ 0, 3, 6, 9, 16, 19, 22, 25 } & 7) << 8;
    }
    case GGUF_IQ1_M: return LOW(iq1_m, low) | (fields_of(AS(iq1_m)->high + 4 * i, 4) & 7) << 8;
    case GGUF_IQ2_XS: return words_from_shorts((const uint8_t *)AS(iq2_xs)->octets + 16 * i) & 511;
    case GGUF_IQ2_S: return LOW(iq2_s, low) | high_bits(block, offsetof(block_iq2_s, high) + 2 * i, 2);
    default: return LOW(iq3_s, low) | high_bits(block, offsetof(block_iq3_s, high) + i, 1);
    }
#undef LOW
}

/* A byte for each octet. For IQ1, what its shift adds to the entry. */
CODES_INLINE vuints signs_of(gguf_dtype dtype, const void *block) {
    switch (dtype) {
    case GGUF_IQ1_S: return ((words_from_shorts((const uint8_t *)AS(iq1_s)->groups) >> 15) - 1) & 0x02020202;
    case GGUF_IQ1_M: {
        vuints is_up = ~words_from_shorts(AS(iq1_m)->high) & 0x8888;
        is_up = (is_up | is_up << 8) & 0x00880088;
        return (is_up >> 2 | is_up << 2) & 0x02020202;
    }
    case GGUF_IQ2_XXS: return signs_of_sevens(words_alternate((const uint8_t *)AS(iq2_xxs)->groups, true));
    case GGUF_IQ2_XS: {
        vuints first = words_alternate((const uint8_t *)AS(iq2_xs)->octets, false),
               second = words_alternate((const uint8_t *)AS(iq2_xs)->octets, true);
        return with_parity((first >> 9 & 0x7F) | (first >> 17 & 0x7F00) | (second << 7 & 0x7F0000) |
                           (second >> 1 & 0x7F000000));
    }
    case GGUF_IQ2_S: return words_load(AS(iq2_s)->signs);
    case GGUF_IQ3_XXS: return signs_of_sevens(words_load((const uint8_t *)AS(iq3_xxs)->signs_and_scale));
    default: return words_load(AS(iq3_s)->signs);
    }
}

/* The loads of the indices must wait for these stores, so they are best made well before. */
CODES_INLINE void read_indices(gguf_dtype dtype, const void *block, octet_indices *out) {
    if (!has_codebook(dtype) || dtype == GGUF_IQ2_XXS || dtype == GGUF_IQ3_XXS) return;
    size_t vectors = is_iq3(dtype) ? 8 : 4;
#pragma GCC unroll 8
    for (size_t i = 0; i < vectors; i++) words_store(out->values + 8 * i, indices_of(dtype, block, i));
    __asm__("" : "+m"(*out)); /* A load takes a word out of a vector faster than a shuffle does. */
}

CODES_INLINE size_t index_at(gguf_dtype dtype, const void *block, const octet_indices *indices, size_t k) {
    return dtype == GGUF_IQ2_XXS   ? AS(iq2_xxs)->groups[k / 4].index[k % 4]
           : dtype == GGUF_IQ3_XXS ? AS(iq3_xxs)->index[k / 2][k % 2]
                                   : indices->values[k];
}

/* Word g of vector i has values 32 * g + 4 * i to 32 * g + 4 * i + 3. */
CODES_INLINE void octets_codes(gguf_dtype dtype, const codebook_facts *book, const void *block,
                               const octet_indices *indices, vcodes out[8]) {
    size_t halves = is_iq3(dtype) ? 1 : 2;
    vuints signs = signs_of(dtype, block);
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; i++) {
        const uint64_t *entries[8];
#pragma GCC unroll 8
        for (size_t g = 0; g < 8; g++)
            entries[g] = book->entries + index_at(dtype, block, indices, (8 * g + i) / halves);
        if (i % halves == 0) codes_of_entries(entries, halves, out + i);
        vcodes spread = codes_spread(signs, i / 2);
        out[i] = is_iq1(dtype) ? codes_add(out[i], spread)
                               : codes_with_signs(out[i], spread, i % 2 ? 0x80402010 : 0x08040201,
                                                  book->lowest, book->zero);
    }
}

/* The upper bits of the scales of groups g to g + 7. */
CODES_INLINE vuints stored_scales(gguf_dtype dtype, const void *block, size_t g) {
    switch (dtype) {
    case GGUF_IQ1_S: return words_from_shorts((const uint8_t *)AS(iq1_s)->groups) >> 12 & 7;
    case GGUF_IQ1_M:
        return (uint32_t)word_at((const uint8_t *)AS(iq1_m)->scales + g / 2, 4) >>
                   (vuints){ 0, 3, 6, 9, 16, 19, 22, 25 } &
               7;
    case GGUF_IQ2_XXS: return words_alternate((const uint8_t *)AS(iq2_xxs)->groups, true) >> 28;
    case GGUF_IQ2_XS: return fields_of(AS(iq2_xs)->scales + g / 2, 4);
    case GGUF_IQ2_S: return fields_of(AS(iq2_s)->scales + g / 2, 4);
    case GGUF_IQ3_XXS: return words_load((const uint8_t *)AS(iq3_xxs)->signs_and_scale) >> 28;
    default: return fields_of(AS(iq3_s)->scales, 4);
    }
}

CODES_INLINE void octets_steps(gguf_dtype dtype, const codebook_facts *book, const void *block, size_t g,
                               float out[8]) {
    typedef int32_t ints __attribute__((vector_size(32)));
    typedef float floats __attribute__((vector_size(32)));
    uint8_t d[2];
    memcpy(d, block, sizeof d);
    if (dtype == GGUF_IQ1_M) { /* The product brings the top four bits of each quarter together. */
        uint64_t quarters = word_at((const uint8_t *)AS(iq1_m)->scales, 8) >> 12 & 0x000F000F000F000F;
        store_u16(d, (unsigned)(quarters * 0x0001001001001000 >> 48));
    }
    ints scales = (ints)(2 * stored_scales(dtype, block, g) + 1);
    words_store(out, (vuints)(__builtin_convertvector(scales, floats) * (load_f16(d) * book->unit)));
}
