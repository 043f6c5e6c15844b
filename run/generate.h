/* Continuing a prompt. */
#ifndef RUN_GENERATE_H
#define RUN_GENERATE_H

#include "libgguf/support/outfile.h"
#include "run/sample.h"
#include "run/sequence.h"
#include "run/tokenizer/tokenizer.h"

typedef struct {
    const token_list *prompt;
    const tokenizer *tok; /* NULL for a model without one: then there is no text, and no stop token. */
    size_t most_tokens;   /* SIZE_MAX goes on to a stop token or to the end of the context. */
    size_t context;       /* 0 is the model's. */
    run_sampler sampler;
    quant_precision precision;
    gguf_outfile *logits;            /* Optional: gets the prompt's logits, as rows of F32. */
    void (*on_text)(gguf_str piece); /* Optional: gets whole characters as they are made. */
} run_generation;

typedef struct {
    token_list tokens; /* Without the stop token. */
    gguf_buffer text;
    double prompt_per_second, tokens_per_second;
} run_reply;

/* Release the reply even after a failure. */
bool run_generate(run_model *model, run_generation *generation, run_reply *reply, gguf_error *err);
void run_reply_free(run_reply *reply);

#endif
