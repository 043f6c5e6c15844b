/* Times every kernel on every level, on one thread and on data that stays in the cache. */
#ifndef TESTS_UNIT_KERNEL_TIMING_H
#define TESTS_UNIT_KERNEL_TIMING_H

#include "libgguf/support/platform.h"
#include "quant/encode/feedback.h"
#include "quant/encode/feedback_round.h"
#include "quant/kernels/narrow.h"
#include "tests/unit/operands.h"

enum { TIMED_ROWS = QUANT_MAX_PANEL, TIMED_DEPTH = 256, TIMED_COUNT = TIMED_ROWS * TIMED_DEPTH };

typedef struct {
    const quant_kernels *k;
    gguf_dtype dtype;
    const quant_format *format;
    weights w;
    float *x, *importance, *out, *scratch;
    quant_feedback feedback;
    quant_bytes bytes;
    quant_dotted_rows dotted; /* Of 8 tokens. */
    void *strip, *panel;
} timed;

/* Each makes one call, and returns how many values or operations that was: 0 if the level has no such kernel.
 */
typedef size_t timed_call(const timed *a);

static size_t time_decode(const timed *a) {
    quant_decode(a->dtype, a->w.stored, a->out, TIMED_COUNT);
    return TIMED_COUNT;
}

static size_t encode_with(const timed *a, const float *importance) {
    quant_encode(a->dtype, a->x, TIMED_ROWS, TIMED_DEPTH, importance, a->out);
    return TIMED_COUNT;
}

static size_t time_encode(const timed *a) { return encode_with(a, NULL); }

static size_t time_weighted_encode(const timed *a) { return encode_with(a, a->importance); }

static size_t time_feedback(const timed *a) {
    float losses[TIMED_ROWS];
    quant_feedback_round(&a->feedback, a->format, a->x, TIMED_ROWS, a->scratch, a->out, losses);
    return TIMED_COUNT;
}

/* Inputs that are not correlated take as long as any others. */
static quant_feedback uncorrelated(check *t) {
    size_t bytes = sizeof(float) * TIMED_DEPTH * TIMED_DEPTH;
    quant_feedback fb = { TIMED_DEPTH, check_alloc(t, TIMED_DEPTH, sizeof(uint32_t)),
                          check_alloc(t, TIMED_DEPTH, sizeof(float)),
                          memset(check_alloc(t, bytes, 1), 0, bytes), .screened = QUANT_USUAL_SCREENED };
    for (uint32_t p = 0; p < TIMED_DEPTH; p++) fb.order[p] = p, fb.weight[p] = 1;
    return fb;
}

static size_t time_transpose(const timed *a) {
    a->k->transpose(a->x, TIMED_DEPTH, TIMED_ROWS, TIMED_DEPTH, a->out, TIMED_ROWS);
    return TIMED_COUNT;
}

static size_t strip_operations(const timed *a) { return a->k->panel * 2 * QUANT_STRIP * TIMED_DEPTH; }

static size_t time_strip(const timed *a) {
    a->k->strip(QUANT_STRIP, TIMED_DEPTH, a->x, TIMED_DEPTH, 1, a->x, a->out, a->k->panel, false);
    return strip_operations(a);
}

/* F32 stands for bytes, and BF16 for shorts. */
static size_t time_narrow_tile(const timed *a) {
    quant_narrow_kernel *tile = a->dtype == GGUF_F32 ? a->k->narrow_tile : a->k->narrow_tile_of_shorts;
    size_t depth = a->dtype == GGUF_F32 ? QUANT_NARROW_DEPTH : QUANT_NARROW_SHORTS;
    static quant_narrow_block blocks[QUANT_NARROW_PANEL / QUANT_NARROW_LINES];
    if (!tile) return 0;
    tile(QUANT_NARROW_LINES, depth, blocks, blocks, a->out, QUANT_NARROW_PANEL, false);
    return 2 * depth * QUANT_NARROW_LINES * QUANT_NARROW_PANEL;
}

static size_t time_pack_narrow(const timed *a) {
    static quant_narrow_block blocks[TIMED_ROWS / QUANT_NARROW_LINES];
    quant_rowset rows = { a->dtype, a->w.stored, gguf_dtype_bytes(a->dtype, TIMED_DEPTH), TIMED_ROWS,
                          TIMED_DEPTH };
    quant_narrow_pack_rows(QUANT_LEFT, &rows, NULL, blocks);
    return TIMED_COUNT;
}

static size_t time_strip_bytes(const timed *a) {
    a->k->strip_bytes(a->format, QUANT_STRIP, TIMED_DEPTH, a->strip, 0, a->panel, a->out, a->k->panel, false);
    return strip_operations(a);
}

static size_t time_pack_strip(const timed *a) {
    a->k->pack_strip(a->format, a->x, QUANT_STRIP, TIMED_DEPTH, a->strip);
    return (size_t)QUANT_STRIP * TIMED_DEPTH;
}

static size_t time_pack_panel(const timed *a) {
    a->k->pack_panel(a->format, a->w.stored, gguf_dtype_bytes(a->dtype, TIMED_DEPTH), a->k->panel,
                     TIMED_DEPTH, a->panel);
    return a->k->panel * TIMED_DEPTH;
}

static size_t time_round_to_bytes(const timed *a) {
    quant_bytes row = a->bytes;
    row.columns = TIMED_COUNT;
    a->k->round_to_bytes(a->format, a->x, &row);
    return TIMED_COUNT;
}

static size_t time_dot(const timed *a) {
    *a->out = a->k->dot(a->dtype, a->w.stored, a->x, TIMED_COUNT);
    return TIMED_COUNT;
}

static size_t dot_bytes_of(const timed *a, size_t tokens) {
    quant_dotted_rows x = a->dotted;
    x.tokens = tokens;
    a->k->dot_bytes(a->format, a->w.stored, TIMED_COUNT / x.columns, &x, a->out, TIMED_ROWS);
    return TIMED_COUNT;
}

static size_t time_dot_bytes(const timed *a) { return dot_bytes_of(a, 1); }

static size_t time_dot_bytes_of_8(const timed *a) { return dot_bytes_of(a, 8); }

static size_t time_max(const timed *a) {
    *a->out = a->k->max(a->x, TIMED_COUNT);
    return TIMED_COUNT;
}

/* Kernels that work in place would drift into subnormals, so their time includes a copy. */
static float *fresh_input(const timed *a) { return memcpy(a->out, a->x, TIMED_COUNT * sizeof *a->x); }

static size_t time_exp_sum(const timed *a) {
    a->k->exp_sum(fresh_input(a), TIMED_COUNT, 4, 1);
    return TIMED_COUNT;
}

static size_t time_swiglu(const timed *a) {
    a->k->swiglu(a->out, a->x, a->x, TIMED_COUNT);
    return TIMED_COUNT;
}

static size_t time_gelu(const timed *a) {
    a->k->gelu(fresh_input(a), TIMED_COUNT);
    return TIMED_COUNT;
}

enum { FOR_F32 = 1, FOR_F16 = 2, FOR_BF16 = 4, FOR_WRITTEN = 8, FOR_ONLY_READ = 16 };
enum { FOR_HALVES = FOR_F16 | FOR_BF16, FOR_BLOCKS = FOR_WRITTEN | FOR_ONLY_READ };

typedef struct {
    const char *name;
    timed_call *call;
    unsigned types;
    bool counts_operations;
} timed_kernel;

static const timed_kernel timed_kernels[] = {
    { "encode", time_encode, FOR_HALVES | FOR_WRITTEN },
    { "encode, weighted", time_weighted_encode, FOR_WRITTEN },
    { "encode, feedback", time_feedback, FOR_WRITTEN },
    { "decode", time_decode, FOR_HALVES | FOR_BLOCKS },
    { "transpose", time_transpose, FOR_F32 },
    { "strip", time_strip, FOR_F32, true },
    { "narrow_tile", time_narrow_tile, FOR_F32 | FOR_BF16, true },
    { "pack_narrow", time_pack_narrow, FOR_F32 | FOR_HALVES },
    { "strip_bytes", time_strip_bytes, FOR_BLOCKS, true },
    { "pack_strip", time_pack_strip, FOR_BLOCKS },
    { "pack_panel", time_pack_panel, FOR_BLOCKS },
    { "round_to_bytes", time_round_to_bytes, FOR_BLOCKS },
    { "dot", time_dot, FOR_F32 | FOR_HALVES },
    { "dot_bytes", time_dot_bytes, FOR_BLOCKS },
    { "dot_bytes, 8", time_dot_bytes_of_8, FOR_BLOCKS },
    { "max", time_max, FOR_F32 },
    { "exp_sum", time_exp_sum, FOR_F32 },
    { "swiglu", time_swiglu, FOR_F32 },
    { "gelu", time_gelu, FOR_F32 },
};

static unsigned type_flag(gguf_dtype dtype) {
    return dtype == GGUF_F32         ? FOR_F32
           : dtype == GGUF_F16       ? FOR_F16
           : dtype == GGUF_BF16      ? FOR_BF16
           : quant_can_encode(dtype) ? FOR_WRITTEN
                                     : FOR_ONLY_READ;
}

/* Work per second, in the best of many short rounds: other processes only ever slow one down. */
static double best_rate(check *t, timed_call *call, gguf_dtype dtype) {
    enum { ROUNDS = 20, CALLS_PER_CLOCK = 8 };
    const double round_seconds = 1e-3;
    timed a = { quant_active(), dtype, quant_format_of(dtype), make_weights(t, dtype, MIXED, TIMED_COUNT) };
    a.x = check_floats(t, TIMED_COUNT, 1);
    a.out = check_alloc(t, TIMED_COUNT, sizeof *a.out);
    a.importance = check_alloc(t, TIMED_DEPTH, sizeof *a.importance);
    for (size_t i = 0; i < TIMED_DEPTH; i++) a.importance[i] = expf(check_normal(t));
    if (a.format) {
        a.feedback = uncorrelated(t);
        a.scratch = check_alloc(t, quant_feedback_scratch(TIMED_DEPTH), sizeof(float));
        a.bytes = round_inputs(t, a.format, a.x, TIMED_ROWS, TIMED_DEPTH);
        a.dotted = make_dotted(t, a.format, a.x, 8, TIMED_COUNT / 8);
        a.strip = make_byte_strip(t, a.format, a.x, QUANT_STRIP, TIMED_DEPTH);
        a.panel = make_byte_panel(t, a.format, a.w.stored, TIMED_DEPTH);
    }
    double best = 0;
    for (int round = 0; round < ROUNDS; round++) {
        double start = gguf_platform_seconds(), seconds, work = 0;
        do {
            for (int i = 0; i < CALLS_PER_CLOCK; i++) work += (double)call(&a);
        } while ((seconds = gguf_platform_seconds() - start) < round_seconds);
        best = fmax(best, work / seconds);
    }
    check_release(t);
    return best;
}

static void print_rates(check *t, const timed_kernel *kernel, gguf_dtype dtype) {
    double plain = 0, unit = kernel->counts_operations ? 1e9 : 1e6;
    check_subject(t, "%s of %s", kernel->name, gguf_dtype_name(dtype));
    printf("%-17s%-7s%-12s", kernel->name, gguf_dtype_name(dtype),
           kernel->counts_operations ? "GFLOP/s" : "M weights/s");
    FOR_EACH_LEVEL(t, cpu) {
        double rate = best_rate(t, kernel->call, dtype) / unit;
        if (cpu == QUANT_CPU_SCALAR) plain = rate;
        if (rate > 0 && plain > 0)
            printf("%9.1f %5.1fx", rate, rate / plain);
        else if (rate > 0)
            printf("%9.1f%7s", rate, "");
        else
            printf("%9s%7s", "-", "");
    }
    putchar('\n');
}

/* Those whose name contains `filter`. */
static int time_kernels(const char *filter) {
    check t = { .aligns = true };
    printf("%36s", "");
    FOR_EACH_LEVEL(&t, cpu) { printf("%16s", t.level); }
    putchar('\n');
    for (const timed_kernel *kernel = timed_kernels; kernel < timed_kernels + GGUF_COUNT_OF(timed_kernels);
         kernel++) {
        FOR_EACH_TYPE(dtype) {
            if (strstr(kernel->name, filter) && (kernel->types & type_flag(dtype)))
                print_rates(&t, kernel, dtype);
        }
    }
    return t.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

#endif
