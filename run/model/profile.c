#include "run/model/profile.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "libgguf/support/platform.h"

enum { TRACE_BUFFER = 1 << 16 };

static const char *const stage_names[RUN_STAGE_COUNT] = { "prompt", "generation", "draft_prompt",
                                                          "draft_generation" };

const char *const run_operation_names[RUN_OP_COUNT] = {
    [RUN_OP_READ_WEIGHTS] = "read_weights",
    [RUN_OP_EMBEDDING] = "embedding",
    [RUN_OP_QKV] = "attn_qkv",
    [RUN_OP_ATTENTION] = "attention",
    [RUN_OP_RECURRENCE] = "delta_net",
    [RUN_OP_ATTN_OUTPUT] = "attn_output",
    [RUN_OP_FFN_UP] = "ffn_gate_up",
    [RUN_OP_FFN_DOWN] = "ffn_down",
    [RUN_OP_ROUTER] = "router",
    [RUN_OP_EXPERTS] = "experts",
    [RUN_OP_LAYER_INPUT] = "layer_input",
    [RUN_OP_ELEMENTWISE] = "elementwise",
    [RUN_OP_HEAD] = "head",
    [RUN_OP_SAMPLING] = "sampling",
};

struct run_profile {
    run_stage stages[RUN_STAGE_COUNT], *stage;
    double started;
    uint64_t now; /* When the last operation ended, in nanoseconds from the start. */
    bool in_pass;
    int layer;
    struct {
        gguf_outfile *file;
        gguf_buffer pending;
        uint64_t written;
        bool failed;
        gguf_error err;
    } trace;
};

run_profile *run_profile_create(gguf_outfile *trace, gguf_error *err) {
    run_profile *profile = gguf_alloc(1, sizeof *profile, err);
    if (!profile) return NULL;
    for (size_t i = 0; i < RUN_STAGE_COUNT; i++) profile->stages[i].name = stage_names[i];
    profile->started = gguf_platform_seconds();
    profile->layer = GGUF_NO_LAYER;
    profile->trace.file = trace;
    gguf_buffer_printf(&profile->trace.pending,
                       "{\"traceEvents\":[\n{\"ph\":\"M\",\"pid\":1,\"tid\":1,\"name\":\"thread_name\","
                       "\"args\":{\"name\":\"forward pass\"}}");
    return profile;
}

void run_profile_destroy(run_profile *profile) {
    if (profile) gguf_buffer_free(&profile->trace.pending);
    free(profile);
}

static void flush_trace(run_profile *p) {
    gguf_buffer *pending = &p->trace.pending;
    p->trace.failed =
        p->trace.failed || !gguf_buffer_finish(pending, &p->trace.err) ||
        !gguf_outfile_write(p->trace.file, p->trace.written, pending->data, pending->size, &p->trace.err);
    p->trace.written += pending->size;
    pending->size = 0;
}

/* An event at the present time, in microseconds. `members` are all but its phase, each after a comma. */
GGUF_PRINTF(3) static void trace(run_profile *p, char phase, const char *members, ...) {
    if (!p->trace.file) return;
    char text[192];
    va_list arguments;
    va_start(arguments, members);
    vsnprintf(text, sizeof text, members, arguments);
    va_end(arguments);
    gguf_buffer_printf(&p->trace.pending, ",\n{\"ph\":\"%c\",\"pid\":1,\"tid\":1,\"ts\":%" PRIu64 ".%03u%s}",
                       phase, p->now / 1000, (unsigned)(p->now % 1000), text);
    if (p->trace.pending.size >= TRACE_BUFFER) flush_trace(p);
}

static void end_slice(run_profile *p) { trace(p, 'E', "%s", ""); }

static void move_to_layer(run_profile *p, int layer) {
    if (layer == p->layer) return;
    if (p->layer != GGUF_NO_LAYER) end_slice(p);
    if (layer != GGUF_NO_LAYER) trace(p, 'B', ",\"name\":\"layer %d\"", layer);
    p->layer = layer;
}

static uint64_t clock_of(const run_profile *p) {
    return (uint64_t)(1e9 * (gguf_platform_seconds() - p->started));
}

static void add_cost(run_cost *to, run_cost c) {
    *to = (run_cost){ to->calls + c.calls, to->nanoseconds + c.nanoseconds, to->flops + c.flops,
                      to->bytes + c.bytes };
}

void run_profile_add(run_profile *p, run_operation operation, int layer, uint64_t flops, uint64_t bytes) {
    run_cost c = { 1, clock_of(p) - p->now, flops, bytes };
    add_cost(&p->stage->total, c);
    add_cost(&p->stage->operations[operation], c);
    if (layer != GGUF_NO_LAYER) add_cost(&p->stage->layers[layer], c);
    move_to_layer(p, layer);
    trace(p, 'B', ",\"name\":\"%s\",\"args\":{\"flops\":%" PRIu64 ",\"bytes\":%" PRIu64 "}",
          run_operation_names[operation], flops, bytes);
    p->now += c.nanoseconds;
    end_slice(p);
}

void run_profile_pause(run_profile *p) {
    move_to_layer(p, GGUF_NO_LAYER);
    if (p->in_pass) end_slice(p);
    p->in_pass = false;
}

void run_profile_begin_pass(run_profile *p, bool is_draft, bool is_generated, size_t tokens) {
    bool was_paused = !p->in_pass;
    run_profile_pause(p);
    p->stage = &p->stages[2 * is_draft + is_generated];
    if (was_paused && is_generated)
        run_profile_add(p, RUN_OP_SAMPLING, GGUF_NO_LAYER, 0, 0);
    else
        p->now = clock_of(p);
    p->stage->passes++;
    p->stage->tokens += tokens;
    p->in_pass = true;
    trace(p, 'B', ",\"name\":\"%s\",\"args\":{\"tokens\":%zu}", p->stage->name, tokens);
}

bool run_profile_finish(run_profile *p, gguf_error *err) {
    if (!p->trace.file) return true;
    gguf_buffer_printf(&p->trace.pending, "\n]}\n");
    flush_trace(p);
    if (p->trace.failed) *err = p->trace.err;
    return !p->trace.failed;
}

const run_stage *run_profile_stage(const run_profile *profile, size_t index) {
    return &profile->stages[index];
}
