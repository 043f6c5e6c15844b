#include "quant/formats/codebooks/codebook.h"

#include <pthread.h>

#include "libgguf/support/memory.h"

static uint64_t iq1[2048], iq2_xxs[256], iq2_xs[512], iq2_s[1024], iq3_xxs[256], iq3_s[512];
static quant_codebook_tables iq1_tables, iq2_xxs_tables, iq2_xs_tables, iq2_s_tables, iq3_xxs_tables,
    iq3_s_tables;

/* clang-format off */
#define BOOK(name, width, freedom, digits, ...) \
    { width, GGUF_COUNT_OF(name), quant_##name##_keys, digits, { __VA_ARGS__ }, freedom, name, &name##_tables }
const quant_codebook
    quant_iq1_s_codebook =   BOOK(iq1,     8, QUANT_SHIFT_PER_GROUP,  3, -8, 0, 8),
    quant_iq1_m_codebook =   BOOK(iq1,     8, QUANT_SHIFT_PER_OCTET, 3, -8, 0, 8),
    quant_iq2_xxs_codebook = BOOK(iq2_xxs, 8, QUANT_SIGNS_EVEN,     3, 8, 25, 43),
    quant_iq2_xs_codebook =  BOOK(iq2_xs,  8, QUANT_SIGNS_EVEN,     3, 8, 25, 43),
    quant_iq2_s_codebook =   BOOK(iq2_s,   8, QUANT_SIGNS_FREE,     3, 8, 25, 43),
    quant_iq3_xxs_codebook = BOOK(iq3_xxs, 4, QUANT_SIGNS_EVEN,     8, 4, 12, 20, 28, 36, 44, 52, 62),
    quant_iq3_s_codebook =   BOOK(iq3_s,   4, QUANT_SIGNS_FREE,     8, 1, 3, 5, 7, 9, 11, 13, 15);
/* clang-format on */

uint64_t quant_sign_masks[256];

static void spell_entries(const quant_codebook *book) {
    size_t bits = 16 / book->width;
    for (size_t index = 0; index < book->count; index++) {
        uint64_t entry = 0;
        for (size_t i = 0; i < book->width; i++)
            entry |=
                (uint64_t)(book->levels[book->keys[index] >> bits * i & ((1 << bits) - 1)] - book->levels[0])
                << 8 * i;
        book->entries[index] = entry;
    }
}

static void split_keys(const quant_codebook *book) {
    quant_codebook_tables *t = book->tables;
    uint8_t tails_known[256] = { 0 }; /* A tail's place, plus one. */
    for (size_t index = 0; index < book->count; index++) {
        uint8_t head = (uint8_t)(book->keys[index] >> 8), tail = (uint8_t)book->keys[index];
        if (!index || head != t->heads[t->head_count - 1]) t->heads[t->head_count++] = head;
        t->head_ends[t->head_count - 1] = (uint16_t)(index + 1);
        if (!tails_known[tail]) {
            t->tails[t->tail_count++] = tail;
            tails_known[tail] = (uint8_t)t->tail_count;
        }
        t->tail_of[index] = (uint8_t)(tails_known[tail] - 1);
    }
    for (size_t digit = 0; digit < book->digits; digit++)
        t->above_lowest[digit] = (uint8_t)(book->levels[digit] - book->levels[0]);
}

static void prepare(void) {
    static const quant_codebook *const books[] = { &quant_iq1_s_codebook,   &quant_iq2_xxs_codebook,
                                                   &quant_iq2_xs_codebook,  &quant_iq2_s_codebook,
                                                   &quant_iq3_xxs_codebook, &quant_iq3_s_codebook };
    for (size_t i = 0; i < GGUF_COUNT_OF(books); i++) {
        spell_entries(books[i]);
        split_keys(books[i]);
    }
    for (unsigned signs = 0; signs < 256; signs++)
        for (unsigned i = 0; i < 8; i++)
            quant_sign_masks[signs] |= (uint64_t)(signs >> i & 1) * 0xFF << 8 * i;
}

void quant_codebooks_prepare(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare);
}

unsigned quant_codebook_index(const quant_codebook *book, const int *levels) {
    /* Levels are spaced evenly enough for a division to find the digit. */
    unsigned key = 0, bits = 16 / (unsigned)book->width, index = 0;
    int per_level = 256 / (book->levels[1] - book->levels[0]) + 1;
    for (unsigned i = 0; i < book->width; i++)
        key |= (unsigned)((levels[i] - book->levels[0]) * per_level >> 8) << bits * i;
    for (unsigned half = (unsigned)book->count / 2; half; half /= 2)
        index += book->keys[index + half] <= key ? half : 0;
    return index;
}
