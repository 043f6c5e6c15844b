/* What the sequences of one model share: its weights, the memory of a pass, and the room for their caches. */
#ifndef RUN_GENERATE_RUNNER_H
#define RUN_GENERATE_RUNNER_H

#include "run/model/forward.h"

enum { RUN_LOGIT_ROWS = 32 };

typedef struct {
    size_t context;   /* The most tokens in a sequence. */
    size_t sequences; /* The most that take a step together. 0 means 1. */
    /* A memory limit must leave room for each to reach the first length. The weights are held only if it also
     * leaves room for the second. A sequence that outgrows the room fails. */
    size_t needed, expected;
    quant_precision precision;
    gguf_dtype key_type, value_type; /* Of the cache: F32, F16 or Q8_0. */
    uint64_t reserved;               /* Of the host's memory: what the caller will yet take. */
    run_model *draft;                /* Optional: a model that runs beside this one. */
    run_profile *profile;            /* Optional. */
    /* Optional. If the GPU is too small, this takes it out of the models' env, in place of a failure. */
    void (*leave_gpu)(void *owner, const gguf_error *why);
    void *owner;
} run_settings;

typedef struct run_runner run_runner;
struct run_runner {
    run_work *work;
    run_cache_kind cache_kind;
    size_t context;
    size_t rows;     /* Of `finals` and `logits`: one for each sequence, and at least RUN_LOGIT_ROWS. */
    int32_t *tokens; /* These three hold a batch. */
    run_span *spans;
    float *states;
    float *finals; /* The head's inputs. */
    float *logits;
    uint64_t room;     /* The bytes that caches may still take, the draft's among them. */
    run_runner *draft; /* Owned. NULL without a draft. */
    bool is_draft;
};

/* On the CPU it holds the weights if they fit the memory limit, and otherwise reads each layer again for
 * every pass. A GPU must have room for them all. */
run_runner *run_runner_create(run_model *model, const run_settings *settings, gguf_error *err);
/* What its passes take of the host's memory, which is not resident before the first. */
uint64_t run_runner_pass_bytes(const run_model *model, const run_settings *settings);
void run_runner_destroy(run_runner *runner); /* After its sequences. Accepts NULL. */

#endif
