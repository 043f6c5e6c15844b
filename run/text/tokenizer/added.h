/* Added tokens, which are cut out of a text before the rest is encoded. As in the tokenizers library, some
 * are looked for in the raw text, and the others in the normalized stretches. A stretch is the text between
 * two added tokens. */
#ifndef RUN_TEXT_TOKENIZER_ADDED_H
#define RUN_TEXT_TOKENIZER_ADDED_H

#include "run/text/tokenizer/finder.h"
#include "run/text/tokenizer/normalizer.h"
#include "run/text/tokenizer/token_list.h"
#include "run/text/tokenizer/token_table.h"

typedef struct {
    string_finder *finder; /* NULL if there are no tokens. */
    struct added_token *tokens;
} added_set;

typedef struct {
    added_set raw, normalized;
} added_tokens;

/* Fills a zeroed `added`, which must be freed also after a failure. */
bool added_tokens_read(added_tokens *added, const gguf_keys *keys, const token_table *table,
                       const gguf_normalizer *normalizer, gguf_error *err);
void added_tokens_free(added_tokens *added);

/* Appends the tokens of a stretch that is not empty. */
typedef bool stretch_encoder(void *context, gguf_str text, stretch_place place, gguf_error *err);

typedef struct {
    bool parse_special;
    const tokenizer_range *plain; /* Where in the text no marker counts. */
    size_t plain_count;
    token_list *out;
    stretch_encoder *encode;
    void *context;
} added_job;

/* Appends the tokens of the set that are in `text`, and has the stretches around them encoded in turn. */
bool added_set_split(const added_set *set, gguf_str text, stretch_place place, const added_job *job,
                     gguf_error *err);
/* The id of the first control token that `text` spells out, or -1. */
int32_t added_set_find_control(const added_set *set, gguf_str text);

#endif
