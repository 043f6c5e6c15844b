/* What differs between the values of tokenizer.ggml.model: how the text between added tokens becomes ids,
 * and how ordinary tokens are spelled. */
#ifndef RUN_TOKENIZER_ALGORITHM_H
#define RUN_TOKENIZER_ALGORITHM_H

#include "run/tokenizer/token_table.h"
#include "run/tokenizer/tokenizer.h"

typedef struct {
    const char *model;
    /* Returns the state that the others take, and says whether BOS is added where no key decides. The keys
     * and the table outlive the state. */
    void *(*open)(const gguf_keys *keys, const token_table *table, bool *adds_bos, gguf_error *err);
    void (*close)(void *state); /* Accepts NULL. */
    /* `text` is valid UTF-8, not empty, and shorter than 2 GiB. */
    bool (*encode)(const void *state, gguf_str text, token_list *out, gguf_error *err);
    void (*decode)(gguf_str token, gguf_buffer *out);
} tokenizer_algorithm;

extern const tokenizer_algorithm tokenizer_byte_level_bpe;

#endif
