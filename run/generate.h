/* Continuing prompts, one after another. */
#ifndef RUN_GENERATE_H
#define RUN_GENERATE_H

#include <stdatomic.h>

#include "libgguf/support/outfile.h"
#include "run/reply.h"
#include "run/sequence.h"

typedef struct {
    run_model *model;
    run_reply_rules rules;
    run_sampler sampler;
    size_t most_tokens; /* SIZE_MAX goes on to a stop token or to the end of the context. */
    size_t context;     /* 0 is the model's. */
    quant_precision precision;
    bool expects_more;              /* Later prompts will go on from this one, so the cache needs room. */
    gguf_outfile *logits;           /* Optional: gets the prompt's logits, as rows of F32. */
    const atomic_bool *interrupted; /* Optional: ends the reply once it is set. */

    /* What one call leaves for the next. Start from zeros. */
    run_sequence *sequence;
    size_t room;
    token_list cached;
} run_generator;

/* What the prompt shares with the last one and its reply is not run again. Release the reply even after a
 * failure. */
bool run_generate(run_generator *generator, const token_list *prompt, run_reply *reply, gguf_error *err);
/* Frees the cache and the sampler. */
void run_generator_free(run_generator *generator);

#endif
