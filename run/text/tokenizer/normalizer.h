/* Applies a normalizer's steps to a text. */
#ifndef RUN_TEXT_TOKENIZER_NORMALIZER_H
#define RUN_TEXT_TOKENIZER_NORMALIZER_H

#include "libgguf/arch/text_rules.h"

/* Where a stretch of text lies, which decides whether it gets a prefix. */
typedef enum { STRETCH_FIRST, STRETCH_LATER, STRETCH_BARE /* It never gets one. */ } stretch_place;

/* Working memory, kept from one stretch to the next. Start from { 0 }. */
typedef struct {
    gguf_buffer texts[2];
    int32_t *codes;
    uint64_t *marks;
    size_t code_capacity, mark_capacity;
} normalizer_scratch;

void normalizer_scratch_free(normalizer_scratch *scratch);

/* Replaces valid UTF-8 `*text`. The result may lie in `scratch`, until the next call. */
bool normalizer_run(const gguf_normalizer *normalizer, gguf_str *text, stretch_place place,
                    normalizer_scratch *scratch, gguf_error *err);

/* A place in a stretch, before and after the normalizer. Start from { normalizer, text, place }. */
typedef struct {
    const gguf_normalizer *normalizer;
    gguf_str text;
    stretch_place place;
    size_t raw, normalized;
} normalizer_cursor;

/* Moves on to the offset `raw`, and past the characters there that may compose with the one before. */
bool normalizer_advance(normalizer_cursor *at, size_t raw, normalizer_scratch *scratch, gguf_error *err);

#endif
