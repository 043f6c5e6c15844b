/* Growing sequences of tokens, with what they leave in every layer cached.
 *
 * A token's logits depend on the tokens before it, and on which of those came as a prompt and which as
 * generated: the two take different kernels. On the CPU no bit depends on how they were cut into calls, or on
 * what other sequences shared a pass. Logits last until the runner's next pass, and the caller may change
 * them. After a failure, a sequence may only be cleared or destroyed.
 *
 * Tokens of an image that see each other must come in one feed, and fit the runner's batch. */
#ifndef RUN_GENERATE_SEQUENCE_H
#define RUN_GENERATE_SEQUENCE_H

#include "run/generate/runner.h"
#include "run/text/tokenizer/tokenizer.h"

typedef struct run_sequence run_sequence;

run_sequence *run_sequence_create(run_runner *runner, gguf_error *err);
void run_sequence_destroy(run_sequence *sequence); /* Accepts NULL. */
/* Empties it. LongRoPE will go by `context`, which is at first the runner's. */
void run_sequence_clear(run_sequence *sequence, size_t context);
/* Whether its positions are rotated as those of a sequence with that context. Only then can the two share a
 * pass or a prefix. */
bool run_sequence_suits(const run_sequence *sequence, size_t context);
const token_list *run_sequence_tokens(const run_sequence *sequence);
/* How many of `tokens` it starts with. */
size_t run_sequence_common_prefix(const run_sequence *sequence, const int32_t *tokens, size_t count);

/* Makes `to` what `from` is. The two share their pages until one writes to them. `to` keeps its own mark if
 * the tokens up to that stay the same. */
bool run_sequence_copy(run_sequence *to, const run_sequence *from, gguf_error *err);

/* Goes back to at most `length` tokens; the caller looks at how many are left, and feeds the rest again. A
 * sliding window has forgotten what lies over a page before the last pass, and a recurrent block cannot go
 * back at all. Then it goes to the mark, or to the start. */
void run_sequence_rewind(run_sequence *sequence, size_t length);
/* How many tokens that would leave. */
size_t run_sequence_reach(const run_sequence *sequence, size_t length);
/* Makes `to` what `from` would be after that, with its mark. They may be one. */
bool run_sequence_branch(run_sequence *to, const run_sequence *from, size_t length, gguf_error *err);
/* Forgets all that the next pass would. How far it can then go back does not depend on how its tokens were
 * cut into passes. */
void run_sequence_forget(run_sequence *sequence);
/* Makes the present length one that it can go back to, in place of the last mark. */
bool run_sequence_mark(run_sequence *sequence, gguf_error *err);
bool run_sequence_drop_mark(run_sequence *sequence); /* Returns whether it had one. */
/* Takes the memory for a feed of at most a batch, which must follow. It may be tried again. */
bool run_sequence_reserve(run_sequence *sequence, size_t count, gguf_error *err);

/* Gets the logits of `count` tokens in a row, from the one at `position` on. */
typedef bool run_logits_handler(void *context, size_t position, const float *logits, size_t count,
                                gguf_error *err);

typedef struct {
    run_sequence *sequence;
    const int32_t *tokens; /* Not the sequence's own list, which may move. */
    size_t count;          /* At least 1. */
    size_t guesses; /* The last so many tokens are a draft's, so the logits before each are wanted too. */
    run_logits_handler *handler; /* Optional: sees the logits after every token. */
    void *context;
    /* Optional, and without a status. It gets a failure of the handler, or logits that are not finite, and
     * the other feeds go on. */
    gguf_error *failure;
} run_feed;

typedef enum { RUN_PROMPT, RUN_GENERATED } run_origin;

/* Appends to different sequences of one runner, which suit each other and share each pass over the weights.
 * Returns guesses + 1 rows of logits for each feed, which must not add up to more than runner->rows. */
float *run_sequences_feed(const run_feed *feeds, size_t count, run_origin origin, gguf_error *err);

#endif
