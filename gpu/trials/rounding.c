/* A near tie may fall the other way on a GPU, and all the rest of that row then differs. So most rows must
 * have the loss that the CPU's tiles give, and all a similar one. Each must report the loss that its blocks
 * have. */
#include <math.h>
#include <string.h>

#include "gpu/trials/lists.h"
#include "quant/encode/feedback_round.h"
#include "quant/encode/on_grid.h"
#include "quant/kernels/values.h"

enum { ZERO_ROW = 2, GRID_ROW = 3, PARTLY_GRID_ROW = 5 };

typedef struct {
    const quant_format *f;
    quant_feedback fb;
    size_t rows;
    float *x;
} problem;

/* Moves blocks, runs within them and the columns of an octet. */
static uint32_t column_at(size_t p, size_t block, size_t columns) {
    size_t index = p / block, within = (p ^ (0xB5 + 56 * index)) % block;
    return (uint32_t)((index + 1) * block % columns + within / 8 * 8 + (3 * within + 1) % 8);
}

static problem make_problem(trial *t, const quant_format *f) {
    size_t n = (t->variant ? 2 : 1) * (size_t)QUANT_MAX_BLOCK + f->block, rows = t->variant ? 41 : 27;
    problem p = { f,
                  { n, trial_alloc(t, n, sizeof(uint32_t)), trial_floats(t, n, 0.4f),
                    trial_floats(t, n * n, 0.02f) },
                  rows,
                  trial_floats(t, rows * n, 0.02f) };
    for (size_t i = 0; i < n; i++) {
        p.fb.order[i] = column_at(i, f->block, n);
        p.fb.weight[i] = expf(p.fb.weight[i]);
        for (size_t k = 0; k <= i; k++) p.fb.feed[i * n + k] = NAN;
        if (i + 1 < n) p.fb.feed[i * n + i + 1] *= 10;
        p.x[ZERO_ROW * n + i] = 0;
        if (quant_keeps_grids(f)) p.x[GRID_ROW * n + i] = copysignf(0.125f, p.x[GRID_ROW * n + i]);
    }
    memset(p.x + PARTLY_GRID_ROW * n, 0, f->block * sizeof *p.x);
    return p;
}

static quant_rounded make_room(trial *t, const problem *p) {
    return (quant_rounded){ trial_alloc(t, p->rows, gguf_dtype_bytes(p->f->dtype, p->fb.columns)),
                            trial_alloc(t, p->rows, sizeof(float)) };
}

/* After a failure the trial's finish() reports it. */
static quant_rounded round_on_device(trial *t, const problem *p) {
    size_t n = p->fb.columns;
    quant_rounded out = make_room(t, p);
    quant_rounding how = { p->f->dtype,
                           quant_buffer_of(trial_attach(t, p->fb.feed, n * n * sizeof(float)), n, n),
                           p->fb.weight, p->fb.order };
    t->device->round_with_feedback(t->device, &out, trial_copy(t, p->x, p->rows, n), &how,
                                   &(gguf_error){ 0 });
    return out;
}

static quant_rounded round_on_host(trial *t, const problem *p) {
    quant_rounded out = make_room(t, p);
    float *scratch = trial_alloc(t, quant_feedback_scratch(p->fb.columns) + 16, sizeof(float));
    scratch += (64 - (uintptr_t)scratch % 64) % 64 / sizeof(float);
    out.fits = quant_feedback_round(&p->fb, p->f, p->x, p->rows, scratch, out.blocks, out.losses);
    return out;
}

/* By the formula in feedback_factor.h. */
static float loss_of(const quant_feedback *fb, const float *x, const float *decoded, float *errors) {
    float loss = 0;
    for (size_t p = fb->columns; p-- > 0;) {
        float miss = errors[p] = x[fb->order[p]] - decoded[fb->order[p]];
        for (size_t i = p + 1; i < fb->columns; i++) miss += fb->feed[p * fb->columns + i] * errors[i];
        loss += fb->weight[p] * miss * miss;
    }
    return loss;
}

/* The larger over the smaller. */
static float ratio_of(float a, float b) { return a == b ? 1 : a > b ? a / b : b / a; }

/* All values up to the bound are kept as the same. */
static void keep_at_most(trial *t, float value, float bound) {
    trial_keep(t, &(float){ value <= bound ? bound : value }, 1);
}

static void try_rounding(trial *t, gguf_dtype dtype) {
    problem p = make_problem(t, quant_format_of(dtype));
    size_t n = p.fb.columns, differing = 0;
    quant_rounded got = round_on_device(t, &p), wanted = round_on_host(t, &p);
    float *decoded = trial_alloc(t, p.rows * n, sizeof(float)), *errors = trial_alloc(t, n, sizeof(float));
    quant_decode(dtype, got.blocks, decoded, p.rows * n);
    for (size_t row = 0; row < p.rows; row++) {
        keep_at_most(t, ratio_of(got.losses[row], loss_of(&p.fb, p.x + row * n, decoded + row * n, errors)),
                     1.001f);
        keep_at_most(t, ratio_of(got.losses[row], wanted.losses[row]), 2);
        differing += ratio_of(got.losses[row], wanted.losses[row]) > 1.001f;
    }
    keep_at_most(t, (float)differing / (float)p.rows, 0.5f);

    p.rows = 2;
    p.x[n + 1] = t->variant ? 1e36f : 1e12f;
    trial_keep(t, (float[]){ got.fits, round_on_device(t, &p).fits }, 2);
}

/* clang-format off */
#define TYPES(X) \
    X(Q4_0) X(Q4_1) X(Q5_0) X(Q5_1) X(Q8_0) X(Q2_K) X(Q3_K) X(Q4_K) X(Q5_K) X(Q6_K) X(IQ4_NL) X(IQ4_XS) \
    X(IQ1_S) X(IQ1_M) X(IQ2_XXS) X(IQ2_XS) X(IQ2_S) X(IQ3_XXS) X(IQ3_S) X(TQ1_0) X(TQ2_0) X(Q1_0) X(Q2_0) X(MXFP4)
#define DEFINE(type) static void try_##type(trial *t) { try_rounding(t, GGUF_##type); }
#define ENTRY(type) { "rounding to " #type, try_##type, .variants = 1 },
#define DTYPE(type) GGUF_##type,
/* clang-format on */

TYPES(DEFINE)

const gpu_trial gpu_rounding_trials[] = { TYPES(ENTRY){ 0 } };

bool gpu_check_rounding(gguf_gpu *gpu, gguf_dtype dtype, gguf_error *err) {
    static const gguf_dtype dtypes[] = { TYPES(DTYPE) };
    for (size_t i = 0; i < GGUF_COUNT_OF(dtypes); i++)
        if (dtypes[i] == dtype) return gpu_trial_run(gpu, &gpu_rounding_trials[i], 0, 1, err);
    return gguf_fail(err, GGUF_ERR_UNSUPPORTED, "a GPU cannot round to %s; use --device cpu",
                     gguf_dtype_name(dtype));
}
