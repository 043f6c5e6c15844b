/* One reply as it grows, a token at a time: its text, what of that may be shown, and where it ends. */
#ifndef RUN_GENERATE_REPLY_H
#define RUN_GENERATE_REPLY_H

#include "run/generate/sampling.h"

typedef struct {
    const tokenizer *tok; /* NULL for a model without one: then there is no text, and no stop token. */
    const char *const *stop_strings;
    size_t stop_string_count;
    bool ignores_stop_tokens;
    bool records_logprobs;
    size_t top_count;                 /* How many of the likeliest tokens to record with them. */
    bool shows_control_tokens;        /* Otherwise they add no text, */
    const char *const *shown_markers; /* but for those with these spellings. NULL, or ends with NULL. */
    bool drops_first_space;           /* The space that SentencePiece puts before a text. */
    void (*on_text)(gguf_str piece);  /* Optional: gets the text as soon as it is certain. */
} run_reply_rules;

typedef enum {
    RUN_NOT_ENDED,
    RUN_AT_STOP_TOKEN,
    RUN_AT_STOP_STRING,
    RUN_AT_LENGTH,
    RUN_AT_FULL_CONTEXT,
    RUN_INTERRUPTED,
} run_ending;

typedef struct {
    const run_reply_rules *rules;
    token_list history; /* The prompt, then the reply without its stop token. */
    size_t prompt_count;
    size_t max_tokens; /* Without the prompt. */
    run_ending ending;
    int32_t last_token;  /* That was added, even if it is a stop token. */
    gguf_buffer text;    /* Valid UTF-8, without its stop string. */
    gguf_buffer pending; /* The start of a character that the next token may complete. */
    size_t shown;        /* The bytes of `text` that on_text() has had. */
    /* Where the text after the last control token starts. What comes before one is a thought or a header. */
    size_t answer_start;
    bool follows_control_token;
    /* For each step the token taken, then the top_count likeliest. Their logits are the model's own
     * log-probabilities, before any penalty or temperature. */
    run_candidate *logprobs;
    size_t steps, logprobs_capacity;
    run_candidate *prompt_logprobs; /* The same for its prompt, if it was scored. The first are not set. */
    size_t cached_count;            /* The prompt's tokens that were in the cache already. */
    double prompt_per_second, tokens_per_second;
} run_reply;

/* Release the reply even after a failure. With `max_tokens` 0 it has ended already. */
bool run_reply_begin(run_reply *reply, const run_reply_rules *rules, const token_list *prompt,
                     size_t max_tokens, gguf_error *err);
void run_reply_free(run_reply *reply);

/* Borrowed from the history. */
static inline token_list run_reply_tokens(const run_reply *reply) {
    return (token_list){ reply->history.ids + reply->prompt_count,
                         reply->history.count - reply->prompt_count };
}

static inline gguf_str run_reply_answer(const run_reply *reply) {
    size_t start = GGUF_MIN(reply->answer_start, reply->text.size); /* A stop string may have cut the text. */
    return (gguf_str){ reply->text.data + start, reply->text.size - start };
}

/* Samples the next token from the logits, which it overwrites, and adds it. If the reply still goes on, that
 * token is the last of the history. */
bool run_reply_step(run_reply *reply, run_sampler *sampler, float *logits, size_t vocabulary,
                    gguf_error *err);
/* Adds a token that was not sampled, as in beam search. */
bool run_reply_add(run_reply *reply, int32_t token, gguf_error *err);
/* Ends the reply, and passes on the text that was held back. Half a character is left out. */
void run_reply_end(run_reply *reply, run_ending ending);

#endif
