#include "run/profile.h"

#include <inttypes.h>
#include <stdarg.h>

#include "libgguf/support/platform.h"

enum { STAGES = 4, TRACE_BUFFER = 1 << 16 };

static const char *const stage_names[STAGES] = { "prompt", "generation", "draft_prompt", "draft_generation" };

static const char *const operation_names[RUN_OP_COUNT] = {
    [RUN_OP_READ_WEIGHTS] = "read_weights",
    [RUN_OP_EMBEDDING] = "embedding",
    [RUN_OP_QKV] = "attn_qkv",
    [RUN_OP_ATTENTION] = "attention",
    [RUN_OP_DELTA_NET] = "delta_net",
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

typedef struct {
    uint64_t calls, nanoseconds, flops, bytes;
} cost;

typedef struct {
    size_t passes, tokens;
    cost total, operations[RUN_OP_COUNT], layers[GGUF_MAX_LAYERS];
} stage;

struct run_profile {
    stage stages[STAGES], *stage;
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

run_operation run_operation_of(gguf_role role) {
    switch (role) {
    case GGUF_ROLE_ATTN_OUTPUT:
    case GGUF_ROLE_DELTA_OUTPUT: return RUN_OP_ATTN_OUTPUT;
    case GGUF_ROLE_FFN_DOWN:
    case GGUF_ROLE_FFN_DOWN_SHARED: return RUN_OP_FFN_DOWN;
    case GGUF_ROLE_FFN_ROUTER:
    case GGUF_ROLE_FFN_ROUTER_SHARED: return RUN_OP_ROUTER;
    default: break;
    }
    switch (gguf_roles[role].part) {
    case GGUF_PART_DENSE: return RUN_OP_FFN_UP;
    case GGUF_PART_EXPERTS: return RUN_OP_EXPERTS;
    case GGUF_PART_LAYER_INPUT: return RUN_OP_LAYER_INPUT;
    default: return RUN_OP_QKV;
    }
}

run_profile *run_profile_create(gguf_outfile *trace, gguf_error *err) {
    run_profile *profile = gguf_alloc(1, sizeof *profile, err);
    if (!profile) return NULL;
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

/* An event at the present time, in microseconds. `members` are all others but its phase, each after a comma.
 */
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

static void add_cost(cost *to, cost c) {
    *to = (cost){ to->calls + c.calls, to->nanoseconds + c.nanoseconds, to->flops + c.flops,
                  to->bytes + c.bytes };
}

void run_profile_add(run_profile *p, run_operation operation, int layer, uint64_t flops, uint64_t bytes) {
    cost c = { 1, clock_of(p) - p->now, flops, bytes };
    add_cost(&p->stage->total, c);
    add_cost(&p->stage->operations[operation], c);
    if (layer != GGUF_NO_LAYER) add_cost(&p->stage->layers[layer], c);
    move_to_layer(p, layer);
    trace(p, 'B', ",\"name\":\"%s\",\"args\":{\"flops\":%" PRIu64 ",\"bytes\":%" PRIu64 "}",
          operation_names[operation], flops, bytes);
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
    trace(p, 'B', ",\"name\":\"%s\",\"args\":{\"tokens\":%zu}", stage_names[p->stage - p->stages], tokens);
}

bool run_profile_finish(run_profile *p, gguf_error *err) {
    if (!p->trace.file) return true;
    gguf_buffer_printf(&p->trace.pending, "\n]}\n");
    flush_trace(p);
    if (p->trace.failed) *err = p->trace.err;
    return !p->trace.failed;
}

static double per_nanosecond(uint64_t amount, cost c) {
    return (double)amount / (double)GGUF_MAX(c.nanoseconds, 1);
}

static void print_row(FILE *stream, const char *name, cost c, const stage *s) {
    if (!c.calls) return;
    fprintf(stream, "  %-14s %10.2f %6.1f%%", name, (double)c.nanoseconds / 1e6,
            100 * per_nanosecond(c.nanoseconds, s->total));
    if (c.flops || c.bytes)
        fprintf(stream, " %9.1f %8.2f", per_nanosecond(c.flops, c), per_nanosecond(c.bytes, c));
    fputc('\n', stream);
}

void run_profile_print(const run_profile *p, FILE *stream) {
    for (const stage *s = p->stages; s < p->stages + STAGES; s++) {
        if (!s->passes) continue;
        fprintf(stream, "\n%s: %zu tokens in %zu pass%s\n  %-14s %10s %7s %9s %8s\n",
                stage_names[s - p->stages], s->tokens, s->passes, s->passes == 1 ? "" : "es", "", "ms",
                "share", "GFLOP/s", "GB/s");
        print_row(stream, "all", s->total, s);
        for (size_t i = 0; i < RUN_OP_COUNT; i++) print_row(stream, operation_names[i], s->operations[i], s);
        for (int layer = 0; layer < GGUF_MAX_LAYERS; layer++) {
            char name[24];
            snprintf(name, sizeof name, "layer %d", layer);
            print_row(stream, name, s->layers[layer], s);
        }
    }
}

static void put_cost(json_writer *json, cost c, const stage *s) {
    json_put_real(json, "seconds", (double)c.nanoseconds / 1e9);
    json_put_real(json, "share", per_nanosecond(c.nanoseconds, s->total));
    json_put_uint(json, "flops", c.flops);
    json_put_uint(json, "bytes", c.bytes);
    json_put_real(json, "gflop_per_second", per_nanosecond(c.flops, c));
    json_put_real(json, "gb_per_second", per_nanosecond(c.bytes, c));
}

static void put_row(json_writer *json, const char *name, cost c, const stage *s) {
    if (!c.calls) return;
    json_begin_object(json, name);
    put_cost(json, c, s);
    json_end_object(json);
}

void run_profile_put(const run_profile *p, json_writer *json, const char *name) {
    json_begin_object(json, name);
    for (const stage *s = p->stages; s < p->stages + STAGES; s++) {
        if (!s->passes) continue;
        json_begin_object(json, stage_names[s - p->stages]);
        json_put_uint(json, "tokens", s->tokens);
        json_put_uint(json, "passes", s->passes);
        put_cost(json, s->total, s);
        json_begin_object(json, "operations");
        for (size_t i = 0; i < RUN_OP_COUNT; i++) put_row(json, operation_names[i], s->operations[i], s);
        json_end_object(json);
        json_begin_array(json, "layers");
        for (size_t i = 0; i < GGUF_MAX_LAYERS; i++) put_row(json, NULL, s->layers[i], s);
        json_end_array(json);
        json_end_object(json);
    }
    json_end_object(json);
}
