/* The sequences that requests run in. A slot keeps its tokens when its request ends, and a later prompt takes
 * over the longest prefix that any slot has of it. */
#ifndef RUN_GENERATE_SLOTS_H
#define RUN_GENERATE_SLOTS_H

#include "run/generate/sampling.h"
#include "run/generate/sequence.h"

typedef struct {
    token_list tokens;
    size_t context;     /* What LongRoPE goes by. */
    size_t most_reused; /* Of its first tokens. */
    size_t
        logprob_width; /* If it is scored, the entries that run_logprobs() makes for a token. Otherwise 0. */
} run_slot_prompt;

typedef struct {
    run_sequence *sequence; /* NULL until it is first taken. */
    bool is_taken;
    uint64_t last_use;
    size_t shareable; /* The most tokens that another prompt may take over. */
    /* Of a scored prompt. Whoever feeds a token fills in those of the next. */
    run_candidate *logprobs;
    size_t logprob_width;
} run_slot;

typedef struct {
    run_runner *runner;
    /* Generated tokens are reused too, and recurrent states at any length. Otherwise reuse changes no bit. */
    bool continues_replies;
    run_slot *items;
    size_t count;
    uint64_t uses;
} run_slots;

/* The length at or before `most` where a prompt can be cut. */
size_t run_slots_cut(const run_slots *slots, const token_list *prompt, size_t most);

/* One must be free. Its sequence has a prefix of the prompt, which leaves at least one token to be fed. */
run_slot *run_slots_take(run_slots *slots, const run_slot_prompt *prompt, gguf_error *err);
void run_slots_give_back(run_slots *slots, run_slot *slot, bool has_failed);
/* Frees some pages that were kept only for later prompts. False if there are none. */
bool run_slots_evict(run_slots *slots);
void run_slots_free(run_slots *slots);

#endif
