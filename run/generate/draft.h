/* Speculative decoding. A small draft model guesses the next tokens, and one pass of the target model gives
 * the logits after each. Those are returned for as long as the sampled tokens match the guesses. They are bit
 * for bit what feeding them one by one gives, so no reply changes, whatever the sampler. */
#ifndef RUN_GENERATE_DRAFT_H
#define RUN_GENERATE_DRAFT_H

#include "run/generate/sampling.h"
#include "run/generate/sequence.h"

enum { RUN_MAX_DRAFT = RUN_LOGIT_ROWS - 1 };

typedef struct {
    size_t max_draft; /* The most guesses in one pass: 1 to RUN_MAX_DRAFT. */
    /* Drafting stops once the guesses' joint probability is below this. If it is negative, pacing.h decides.
     */
    double min_probability;
} run_draft_settings;

typedef struct {
    size_t guessed, accepted, passes;
} run_draft_counts;

/* Fails unless ids mean the same to both models. Added tokens and padding may differ. */
bool run_draft_check(const run_model *model, const run_model *draft, gguf_error *err);

typedef struct run_draft run_draft;

/* `sequence` belongs to `runner`, which has a draft. Both must outlive the result. */
run_draft *run_draft_create(run_runner *runner, run_sequence *sequence, run_draft_settings settings,
                            const run_sampling *sampling, gguf_error *err);
void run_draft_destroy(run_draft *draft); /* Accepts NULL. */

/* From run_draft_begin(), which runs the prompt through the draft model, to run_draft_end(), the sequence may
 * hold guesses or lack its last tokens, and only run_draft_step() may use it or its runner. */
bool run_draft_begin(run_draft *draft, gguf_error *err);
/* Appends a generated token, and returns the logits after it. At most `more` steps will follow. */
float *run_draft_step(run_draft *draft, int32_t token, size_t more, gguf_error *err);
bool run_draft_end(run_draft *draft, run_draft_counts *counts, gguf_error *err);

#endif
