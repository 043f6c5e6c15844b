/* Growing sequences of tokens, with what they leave in every layer cached.
 *
 * A token's logits depend on the tokens before it, and on which of those came as a prompt and which as
 * generated: the two take different kernels. On the CPU no bit depends on how they were cut into calls, or on
 * what other sequences shared a pass. Logits last until the runner's next pass, and the caller may change
 * them. After a failure, a sequence may only be destroyed.
 *
 * Tokens of an image that see each other must come in one feed, and fit the runner's batch. */
#ifndef RUN_GENERATE_SEQUENCE_H
#define RUN_GENERATE_SEQUENCE_H

#include "run/generate/runner.h"
#include "run/text/tokenizer/tokenizer.h"

typedef struct run_sequence run_sequence;

run_sequence *run_sequence_create(run_runner *runner, gguf_error *err);
void run_sequence_destroy(run_sequence *sequence); /* Accepts NULL. */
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
/* Forgets all that the next pass would. How far it can then go back does not depend on how its tokens were
 * cut into passes. */
void run_sequence_forget(run_sequence *sequence);
/* Makes the present length one that it can go back to, in place of the last mark. */
bool run_sequence_mark(run_sequence *sequence, gguf_error *err);

/* Gets the logits of `count` tokens in a row, from the one at `position` on. */
typedef bool run_logits_handler(void *context, size_t position, const float *logits, size_t count,
                                gguf_error *err);

/* Appends `count` > 0 tokens of a prompt, and returns the logits after the last. `handler`, if not NULL, sees
 * those of every token. */
float *run_sequence_append(run_sequence *sequence, const int32_t *tokens, size_t count,
                           run_logits_handler *handler, void *context, gguf_error *err);

typedef struct {
    run_sequence *sequence;
    const int32_t *tokens; /* Not the sequence's own list, which may move. */
    size_t count;          /* At least 1. */
    size_t guesses; /* The last so many tokens are a draft's, so the logits before each are wanted too. */
} run_feed;

typedef enum { RUN_PROMPT, RUN_GENERATED } run_origin;

/* Appends to different sequences of one runner, which share each pass over the weights. Returns guesses + 1
 * rows of logits for each feed, which must not add up to more than runner->rows. */
float *run_sequences_feed(const run_feed *feeds, size_t count, run_origin origin, gguf_error *err);

/* Appends one generated token, and returns the logits after it. */
static inline float *run_sequence_step(run_sequence *sequence, int32_t token, gguf_error *err) {
    return run_sequences_feed(&(run_feed){ sequence, &token, 1 }, 1, RUN_GENERATED, err);
}

#endif
