/* Continuous batching. Requests come and go at any time, and those that run share each pass over the weights.
 * Each has its own settings and its own failure. On the CPU, no reply depends on the others. */
#ifndef RUN_GENERATE_SCHEDULER_H
#define RUN_GENERATE_SCHEDULER_H

#include "run/generate/reply.h"
#include "run/generate/slots.h"

enum { RUN_SHORT_REPLY = 256 }; /* A reply of no set length starts if there is room for this many tokens. */

typedef struct run_request run_request;

/* It must not move until it is done or cancelled. */
struct run_request {
    run_reply *reply; /* Begun, with a prompt that is not empty. The caller may end it between steps. */
    run_sampler sampler;
    size_t context;     /* The most tokens that it may come to. */
    bool scores_prompt; /* Fills the reply's prompt_logprobs. */
    run_logits_handler
        *on_logits; /* Optional, and not with that: sees those after each token of the prompt. */
    void *owner;
    /* Optional, with room for one row. Then the scheduler does not sample. It leaves the logits here, and the
     * request waits until the caller has added a token to the reply. */
    float *logits;

    /* The rest starts as zeros. */
    bool has_logits;    /* The caller clears it. */
    bool is_done;       /* The scheduler has let go of it: its reply has ended, or it has failed. */
    gguf_error failure; /* Without a status if there is none. */
    bool is_admitted, has_read_prompt;
    size_t vocabulary;
    run_slot *slot; /* From its first pass on. */
    size_t mark_at; /* Where its prompt is yet to get a mark, or 0. */
    run_request *next;
};

typedef struct {
    size_t parallel; /* The most that run at once: the runner's sequences. The others wait in order. */
    size_t spare_slots;
    size_t piece;           /* The most tokens of prompts in a pass. Replies get a pass after each. */
    bool expects_more;      /* Later prompts may share prefixes, so windows and recurrent states get marks. */
    bool continues_replies; /* See run_slots. */
} run_scheduling;

typedef struct {
    double seconds;
    uint64_t tokens;
} run_throughput;

typedef struct {
    run_scheduling settings;
    run_runner *runner;
    uint64_t room; /* For all caches. */
    run_slots slots;
    run_request *first;
    size_t requests, admitted;
    run_throughput throughputs[2]; /* By run_origin. */
    uint64_t cached_tokens, prompt_passes;
    run_origin last_origin;
    run_feed *feeds; /* These two are of the pass at hand. */
    run_request **fed;
} run_scheduler;

/* The runner must outlive it. Free it even after a failure. */
bool run_scheduler_init(run_scheduler *s, run_runner *runner, run_scheduling settings, gguf_error *err);
void run_scheduler_free(run_scheduler *s); /* Safe on { 0 }. */

/* The prompt's tokens must be the model's, and its context within the runner's. */
void run_scheduler_submit(run_scheduler *s, run_request *request);
/* Makes a pass: over pieces of prompts, or a token of each reply. False if there was none to make. */
bool run_scheduler_step(run_scheduler *s);
/* Does nothing to one that is done. What it has read of its prompt stays in the cache. */
void run_scheduler_cancel(run_scheduler *s, run_request *request);

#endif
