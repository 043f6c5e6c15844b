/* Text to tokens and back, from a model's tokenizer.* keys. Immutable once open. */
#ifndef RUN_TEXT_TOKENIZER_TOKENIZER_H
#define RUN_TEXT_TOKENIZER_TOKENIZER_H

#include "libgguf/source.h"
#include "run/text/tokenizer/token_list.h"

typedef struct tokenizer tokenizer;

/* The source must outlive the tokenizer. */
tokenizer *tokenizer_open(const gguf_source *source, gguf_error *err);
/* Reads the keys as llama.cpp b10572 does: without ggufkit's own, with its defaults, and splitting
 * its way. */
tokenizer *tokenizer_open_as_llama_cpp(const gguf_source *source, gguf_error *err);
void tokenizer_close(tokenizer *tok); /* Accepts NULL. */
/* The most memory that opening one takes. */
uint64_t tokenizer_bytes(const gguf_keys *keys);

enum {
    TOKENIZER_ADD_BOS = 1,       /* If the model asks for it. */
    TOKENIZER_ADD_EOS = 2,       /* Likewise. */
    TOKENIZER_PARSE_SPECIAL = 4, /* Control tokens spelled in the text become their ids. */
};

/* Appends the tokens of `text`, which must be valid UTF-8. Time grows as n log n, whatever the text. */
bool tokenizer_encode(const tokenizer *tok, gguf_str text, unsigned flags, token_list *out, gguf_error *err);

/* The same for a text with parts that a user typed: a marker that reaches into one of the `plain` ranges
 * stays text. The ranges are in order and do not overlap. They do not cut the text, so if they hold no marker
 * they change nothing. */
bool tokenizer_encode_ranges(const tokenizer *tok, gguf_str text, const tokenizer_range *plain,
                             size_t plain_count, unsigned flags, token_list *out, gguf_error *err);
/* Appends the bytes of a token, which may be part of a character. A control token adds nothing. */
void tokenizer_decode(const tokenizer *tok, int32_t id, gguf_buffer *out);
/* The same, but a control token adds its spelling. */
void tokenizer_spell(const tokenizer *tok, int32_t id, gguf_buffer *out);

/* The keys that it follows, with llama.cpp's defaults if it was opened so. */
const gguf_keys *tokenizer_keys(const tokenizer *tok);
int32_t tokenizer_size(const tokenizer *tok);
/* Whether it is an added token, which is matched before pre-tokenizing. `id` must be below that size. */
bool tokenizer_is_added(const tokenizer *tok, int32_t id);

/* The tokens that start and end every sequence, or -1 if the model adds none. For BERT, [CLS] and [SEP]. */
int32_t tokenizer_added_bos(const tokenizer *tok);
int32_t tokenizer_added_eos(const tokenizer *tok);
/* Whether generation ends at this token, by the keys or by its spelling, as in llama.cpp. */
bool tokenizer_is_stop(const tokenizer *tok, int32_t id);
/* A control token that `text` spells out; `data` is NULL if there is none. */
gguf_str tokenizer_find_marker(const tokenizer *tok, gguf_str text);

#endif
