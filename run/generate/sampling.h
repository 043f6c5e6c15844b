/* Choosing the next token, by llama.cpp's chain: biases, bans, penalties, top-k, top-p, min-p, then
 * temperature. */
#ifndef RUN_GENERATE_SAMPLING_H
#define RUN_GENERATE_SAMPLING_H

#include "libgguf/keys.h"
#include "libgguf/support/env.h"
#include "run/text/tokenizer/tokenizer.h"

typedef struct {
    int32_t token;
    float logit;
} run_candidate;

typedef struct {
    double temperature; /* 0 takes the likeliest token. */
    int64_t top_k;      /* 0 or less keeps all. */
    double top_p, min_p;
    double repeat_penalty, presence_penalty, frequency_penalty;
    int64_t penalty_window; /* How many of the last tokens are penalized; -1 is all. */
    int64_t seed;
    gguf_value suppressed;       /* The ids that the model's keys ban, borrowed from them. */
    const run_candidate *biases; /* Added to the logits of their tokens, which the model must have. */
    size_t bias_count;
} run_sampling;

/* Settings that leave every choice to run_sampling_fill_defaults(). */
run_sampling run_sampling_unset(void);
/* Fills what is unset from the model's general.sampling.* keys, or else so that the step does nothing. */
void run_sampling_fill_defaults(run_sampling *sampling, const gguf_keys *keys, const gguf_env *env);

/* Gives the banned tokens a logit that is never sampled. */
void run_suppress(const run_sampling *sampling, float *logits, size_t count);

/* Start from { settings, seed }. */
typedef struct {
    const run_sampling *settings;
    uint64_t state;
    run_candidate *candidates;
    size_t capacity;
} run_sampler;

/* `history` is the prompt and the reply so far. Overwrites the logits, which must be finite. */
bool run_sample(run_sampler *sampler, float *logits, size_t count, const token_list *history, int32_t *token,
                gguf_error *err);
void run_sampler_free(run_sampler *sampler);

/* Fills `out` with the `wanted` <= `count` likeliest tokens, in order. Of equals, the lower id
 * comes first. */
void run_top_tokens(const float *logits, size_t count, run_candidate *out, size_t wanted);
/* What to subtract from a logit to get its log-probability. */
double run_log_sum_exp(const float *logits, size_t count);
/* Fills `out` with `token` and then the `top_count` likeliest, with log-probabilities for their logits. */
void run_logprobs(const float *logits, size_t count, int32_t token, size_t top_count, run_candidate *out);
/* The Kullback-Leibler divergence of `logits` from `reference`. */
double run_logits_kld(const float *logits, const float *reference, size_t count);

#endif
