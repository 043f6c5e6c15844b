/* The IQ1, IQ2 and IQ3 types store 8 or 4 levels at once, as the index of an entry in a fixed list. */
#ifndef QUANT_FORMATS_CODEBOOKS_CODEBOOK_H
#define QUANT_FORMATS_CODEBOOKS_CODEBOOK_H

#include <stddef.h>
#include <stdint.h>

enum {
    QUANT_OCTET = 8, /* The values that share a byte of signs, or IQ1's shift. */
    QUANT_MAX_DIGITS = 8,
    QUANT_MAX_HALVES = 81, /* The most distinct high bytes, or low bytes, among the keys. */
};

/* What an octet stores beside its index. */
typedef enum {
    QUANT_SIGNS_FREE,      /* Entries are magnitudes, and each value has a sign. */
    QUANT_SIGNS_EVEN,      /* The same, but an even number of the eight are negative. */
    QUANT_SHIFT_PER_GROUP, /* Entries are signed, and all levels of a group move up by 1, or down. */
    QUANT_SHIFT_PER_OCTET,
} quant_freedom;

/* For the search. A key's high byte is its head, and its low byte its tail. */
typedef struct {
    size_t head_count, tail_count;
    uint8_t heads[QUANT_MAX_HALVES], tails[QUANT_MAX_HALVES]; /* Those that occur. */
    uint16_t head_ends[QUANT_MAX_HALVES];                     /* The index after a head's last entry. */
    uint8_t tail_of[2048];                                    /* For each entry, a place in `tails`. */
    uint8_t above_lowest[16];                                 /* For each digit. */
} quant_codebook_tables;

/* A key spells an entry in digits of 16 / width bits, with the first value lowest. Digit k is levels[k]. */
typedef struct {
    size_t width, count;
    const uint16_t *keys; /* Ascending. An entry's index is its place here. */
    size_t digits;
    int8_t levels[QUANT_MAX_DIGITS];
    quant_freedom freedom;
    uint64_t *entries; /* Each level less the lowest, a byte each. */
    quant_codebook_tables *tables;
} quant_codebook;

extern const quant_codebook quant_iq1_s_codebook, quant_iq1_m_codebook, quant_iq2_xxs_codebook,
    quant_iq2_xs_codebook, quant_iq2_s_codebook, quant_iq3_xxs_codebook, quant_iq3_s_codebook;
extern const uint16_t quant_iq1_keys[2048], quant_iq2_xxs_keys[256], quant_iq2_xs_keys[512],
    quant_iq2_s_keys[1024], quant_iq3_xxs_keys[256], quant_iq3_s_keys[512];

/* For each byte of signs, 0xFF in the place of each negative value. */
extern uint64_t quant_sign_masks[256];

/* Fills the entries and the tables, the first time. quant_format_of() calls it. */
void quant_codebooks_prepare(void);

/* The index of the entry with these `width` levels, which must be one. */
unsigned quant_codebook_index(const quant_codebook *book, const int *levels);

#endif
