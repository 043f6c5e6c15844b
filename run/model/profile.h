/* Where the time of a run goes. Each operation reports as it ends, and is charged all the time since the one
 * before, so the parts add up to the whole. */
#ifndef RUN_MODEL_PROFILE_H
#define RUN_MODEL_PROFILE_H

#include "libgguf/arch/hparams.h"
#include "libgguf/support/outfile.h"

typedef enum {
    RUN_OP_READ_WEIGHTS,
    RUN_OP_EMBEDDING,
    RUN_OP_QKV,
    RUN_OP_ATTENTION,
    RUN_OP_RECURRENCE,
    RUN_OP_ATTN_OUTPUT,
    RUN_OP_FFN_UP,
    RUN_OP_FFN_DOWN,
    RUN_OP_ROUTER,
    RUN_OP_EXPERTS,
    RUN_OP_LAYER_INPUT,
    RUN_OP_ELEMENTWISE,
    RUN_OP_HEAD,
    RUN_OP_SAMPLING,
    RUN_OP_COUNT
} run_operation;

extern const char *const run_operation_names[RUN_OP_COUNT];

typedef struct run_profile run_profile;

/* `trace` is optional. It gets Chrome's trace format, and stays the caller's to commit. */
run_profile *run_profile_create(gguf_outfile *trace, gguf_error *err);
void run_profile_destroy(run_profile *profile); /* Accepts NULL. */

/* A pass lasts until the next begins, or until a pause. The time from a pause to a pass of generated tokens
 * counts as sampling. */
void run_profile_begin_pass(run_profile *profile, bool is_draft, bool is_generated, size_t tokens);
void run_profile_pause(run_profile *profile);
/* `layer` may be GGUF_NO_LAYER. `bytes` are those of the weights or the cache that were read. */
void run_profile_add(run_profile *profile, run_operation operation, int layer, uint64_t flops,
                     uint64_t bytes);

/* Ends the trace, and fails if any of it could not be written. */
bool run_profile_finish(run_profile *profile, gguf_error *err);

typedef struct {
    uint64_t calls, nanoseconds, flops, bytes;
} run_cost;

/* The sums so far: of the prompt or of generation, in the model or in its draft. */
typedef struct {
    const char *name;
    size_t passes, tokens;
    run_cost total, operations[RUN_OP_COUNT], layers[GGUF_MAX_LAYERS];
} run_stage;

enum { RUN_STAGE_COUNT = 4 };

const run_stage *run_profile_stage(const run_profile *profile, size_t index);

#endif
