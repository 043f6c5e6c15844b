/* Continuing prompts with one set of settings: one after another, or several at once. */
#ifndef RUN_GENERATE_GENERATE_H
#define RUN_GENERATE_GENERATE_H

#include <stdatomic.h>

#include "libgguf/support/outfile.h"
#include "run/generate/draft.h"
#include "run/generate/scheduler.h"

typedef struct {
    run_model *model;
    run_reply_rules rules;
    const run_sampling *sampling;
    uint64_t random;       /* The sampler's state, which starts as the seed. */
    size_t max_tokens;     /* SIZE_MAX goes on to a stop token or to the end of the context. */
    size_t context;        /* 0 is the model's. */
    run_settings settings; /* Its sizes are ignored: they follow from the prompts. */
    run_draft_settings draft_settings;
    size_t beams; /* Above 1: beam search instead of sampling. Not with a draft, nor for several prompts. */
    bool expects_more;              /* Later prompts will go on from this one. */
    gguf_outfile *logits;           /* Optional: gets the prompt's logits, as rows of F32. */
    const atomic_bool *interrupted; /* Optional: ends the reply once it is set. */

    /* What one call leaves for the next. Start from zeros. */
    run_runner *runner;
    run_scheduler scheduler;
    run_draft *draft;
    run_draft_counts draft_counts; /* For the last reply. */
} run_generator;

/* Whether a prompt of so many tokens fits the context. */
bool run_generator_check(const run_generator *generator, size_t count, gguf_error *err);
/* The prefix that the prompt has in common with the last prompt and reply is not run again. Release the reply
 * even after a failure. */
bool run_generate(run_generator *generator, const token_list *prompt, run_reply *reply, gguf_error *err);
void run_generator_free(run_generator *generator);

/* Speeds over all the replies together. */
typedef struct {
    double prompt_per_second, tokens_per_second;
} run_rates;

/* Up to `parallel` prompts run in each pass, and one that ends makes way for the next.
 * Reply i is what run_generate() gives for a seed that is higher by i. The replies start from zeros. */
bool run_generate_parallel(run_generator *generator, const token_list *prompts, run_reply *replies,
                           size_t count, size_t parallel, run_rates *rates, gguf_error *err);

/* Goes on from the logits after the prompt, which is in `sequence`, and overwrites them. */
bool run_search_beams(const run_generator *generator, run_sequence *sequence, float *logits, run_reply *reply,
                      gguf_error *err);

#endif
