/* --profile, for people and as JSON. */
#include "run/cli/gguf-run/job.h"

static double per_nanosecond(uint64_t amount, run_cost c) {
    return (double)amount / (double)GGUF_MAX(c.nanoseconds, 1);
}

static void print_row(const char *name, run_cost c, const run_stage *s) {
    if (!c.calls) return;
    printf("  %-14s %10.2f %6.1f%%", name, (double)c.nanoseconds / 1e6,
           100 * per_nanosecond(c.nanoseconds, s->total));
    if (c.flops || c.bytes) printf(" %9.1f %8.2f", per_nanosecond(c.flops, c), per_nanosecond(c.bytes, c));
    putchar('\n');
}

void print_profile(const run_profile *profile) {
    for (size_t index = 0; index < RUN_STAGE_COUNT; index++) {
        const run_stage *s = run_profile_stage(profile, index);
        if (!s->passes) continue;
        printf("\n%s: %zu tokens in %zu pass%s\n  %-14s %10s %7s %9s %8s\n", s->name, s->tokens, s->passes,
               s->passes == 1 ? "" : "es", "", "ms", "percent", "GFLOP/s", "GB/s");
        print_row("all", s->total, s);
        for (size_t i = 0; i < RUN_OP_COUNT; i++) print_row(run_operation_names[i], s->operations[i], s);
        for (int layer = 0; layer < GGUF_MAX_LAYERS; layer++) {
            char name[24];
            snprintf(name, sizeof name, "layer %d", layer);
            print_row(name, s->layers[layer], s);
        }
    }
}

static void put_cost(json_writer *json, run_cost c, const run_stage *s) {
    json_put_real(json, "seconds", (double)c.nanoseconds / 1e9);
    json_put_real(json, "share", per_nanosecond(c.nanoseconds, s->total));
    json_put_uint(json, "flops", c.flops);
    json_put_uint(json, "bytes", c.bytes);
    json_put_real(json, "gflop_per_second", per_nanosecond(c.flops, c));
    json_put_real(json, "gb_per_second", per_nanosecond(c.bytes, c));
}

static void put_row(json_writer *json, const char *name, run_cost c, const run_stage *s) {
    if (!c.calls) return;
    json_begin_object(json, name);
    put_cost(json, c, s);
    json_end_object(json);
}

void put_profile(json_writer *json, const run_profile *profile) {
    json_begin_object(json, "profile");
    for (size_t index = 0; index < RUN_STAGE_COUNT; index++) {
        const run_stage *s = run_profile_stage(profile, index);
        if (!s->passes) continue;
        json_begin_object(json, s->name);
        json_put_uint(json, "tokens", s->tokens);
        json_put_uint(json, "passes", s->passes);
        put_cost(json, s->total, s);
        json_begin_object(json, "operations");
        for (size_t i = 0; i < RUN_OP_COUNT; i++) put_row(json, run_operation_names[i], s->operations[i], s);
        json_end_object(json);
        json_begin_array(json, "layers");
        for (size_t i = 0; i < GGUF_MAX_LAYERS; i++) put_row(json, NULL, s->layers[i], s);
        json_end_array(json);
        json_end_object(json);
    }
    json_end_object(json);
}
