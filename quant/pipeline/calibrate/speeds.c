#include "quant/pipeline/calibrate/speeds.h"

#include <math.h>
#include <string.h>

#include "libgguf/support/memory.h"
#include "libgguf/support/platform.h"
#include "libgguf/support/random.h"
#include "quant/compute/cpu/device.h"
#include "quant/encode/encode.h"
#include "quant/encode/feedback.h"
#include "quant/encode/feedback_round.h"
#include "quant/kernels/gemm.h"

enum {
    WIDTH = 1024,
    TOKENS = 512,
    ROUNDS = 3 /* The best counts, since the first also touches the memory. */
};

typedef struct {
    quant_device *device;
    float *x, *y, *square, *blocks; /* `square` is weights, and later a Hessian. The rest have TOKENS rows. */
    gguf_dtype type;
    quant_factor factor;
} probe;

static double seconds_of(void (*step)(probe *), probe *p) {
    double least = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        double start = gguf_platform_thread_seconds();
        step(p);
        least = fmin(least, gguf_platform_thread_seconds() - start);
    }
    return least;
}

static quant_buffer rows_of(float *host, size_t rows) {
    return quant_buffer_of((quant_memory *)host, rows, WIDTH);
}

static void encode(probe *p) { quant_encode(p->type, p->x, QUANT_TILE_ROWS, WIDTH, p->y, p->blocks); }

static void multiply(probe *p) {
    quant_projection to = { rows_of(p->y, TOKENS), { p->type, (quant_memory *)p->square, WIDTH, WIDTH } };
    p->device->multiply(p->device, &to, 1, rows_of(p->x, TOKENS), false);
}

static void add_gram(probe *p) {
    p->device->add_gram(p->device, rows_of(p->square, WIDTH), rows_of(p->x, TOKENS), (quant_buffer){ 0 });
}

static void round_tile(probe *p) {
    float losses[QUANT_FEEDBACK_ROWS];
    quant_feedback_round(&p->factor.host, quant_format_of(p->type), p->x, QUANT_FEEDBACK_ROWS, p->y,
                         p->blocks, losses);
}

/* Bell-shaped, as weights are: a search takes longer on those than on zeros. */
static void fill(float *x, size_t count) {
    uint64_t state = 0;
    for (size_t i = 0; i < count; i++)
        x[i] = (float)(gguf_random_unit(&state) + gguf_random_unit(&state) - 1);
}

static void time_encoders(speeds *s, type_set types) {
    enum { VALUES = QUANT_TILE_ROWS * WIDTH };
    float *x = gguf_alloc_aligned(2 * VALUES + WIDTH, sizeof *x, &(gguf_error){ 0 });
    if (!x) return;
    probe p = { .x = x, .blocks = x + VALUES, .y = x + VALUES + VALUES };
    fill(x, VALUES);
    for (size_t j = 0; j < WIDTH; j++) p.y[j] = 1;
    for (; p.type < GGUF_DTYPE_COUNT; p.type++)
        if (types & type_bit(p.type) && quant_can_encode(p.type))
            s->encoding[p.type] = seconds_of(encode, &p) / VALUES;
    free(x);
}

static bool open_device(probe *p, quant_precision precision) {
    if (p->device) p->device->destroy(p->device);
    return (p->device = quant_cpu_device_create(NULL, precision, TOKENS, WIDTH, &(gguf_error){ 0 })) != NULL;
}

static void time_product(double *seconds, probe *p, gguf_dtype type) {
    size_t bytes = gguf_dtype_bytes(type, (size_t)QUANT_TILE_ROWS * WIDTH);
    if (!quant_can_encode(type)) return;
    quant_encode(p->type = type, p->x, QUANT_TILE_ROWS, WIDTH, NULL, p->square);
    for (size_t tile = 1; tile < WIDTH / QUANT_TILE_ROWS; tile++)
        memcpy((char *)p->square + tile * bytes, p->square, bytes);
    *seconds = seconds_of(multiply, p) / ((double)TOKENS * WIDTH * WIDTH);
}

static double time_gram(probe *p) {
    memset(p->square, 0, sizeof(float) * WIDTH * WIDTH);
    return seconds_of(add_gram, p) / ((double)TOKENS * WIDTH * WIDTH / 2);
}

/* The order of columns suits every type. */
static bool time_factoring(speeds *s, probe *p) {
    float *diagonal = p->y, *spread = p->y + WIDTH;
    for (size_t j = 0; j < WIDTH; j++) diagonal[j] = p->square[j * WIDTH + j], spread[j] = 1;
    quant_statistics statistics = { rows_of(p->square, WIDTH), diagonal, spread, .damping = 0.1f,
                                    .unit_sizes = 2 * QUANT_MAX_BLOCK - QUANT_OCTET };
    double start = gguf_platform_thread_seconds();
    if (!quant_factor_init(&p->factor, &statistics, p->device, &(gguf_error){ 0 })) return false;
    s->factoring = (gguf_platform_thread_seconds() - start) / ((double)WIDTH * WIDTH);
    return true;
}

static void time_passes(speeds *s, probe *p, const speeds_request *request) {
    fill(p->x, (size_t)TOKENS * WIDTH);
    if (!open_device(p, QUANT_AS_USED)) return;
    time_product(&s->reference, p, request->source);
    time_product(&s->quantized, p, GGUF_Q4_K);
    if (!open_device(p, QUANT_ROUGH)) return;
    s->feedback = time_gram(p); /* It has the same kernel, at any effort. */
    if (!open_device(p, request->effort->precision)) return;
    time_product(&s->product, p, request->source);
    s->gram = time_gram(p);
    if (!time_factoring(s, p)) return;
    p->factor.host.screened = request->effort->screened;
    for (p->type = 0; p->type < GGUF_DTYPE_COUNT; p->type++)
        if (request->types & type_bit(p->type) && quant_format_of(p->type))
            s->rounding[p->type] = seconds_of(round_tile, p) / (QUANT_FEEDBACK_ROWS * WIDTH);
}

/* About a millisecond of multiply-adds. Each worker adds up its own time. */
static void keep_busy(void *seconds, size_t task, unsigned worker) {
    enum { SIZE = 64, TIMES = 256 };
    float x[SIZE * SIZE] = { 0 }, y[SIZE * SIZE];
    double start = gguf_platform_thread_seconds();
    (void)task;
    for (int i = 0; i < TIMES; i++)
        quant_gemm(SIZE, SIZE, SIZE, quant_rows(x, SIZE), quant_rows(x, SIZE), y, SIZE, false);
    ((double *)seconds)[worker] += gguf_platform_thread_seconds() - start;
}

/* Two threads of one core share its arithmetic, and a CPU's clock may drop when all its cores work. */
static double cores_worth(gguf_pool *pool) {
    enum { TASKS_EACH = 4 };
    unsigned cores = gguf_pool_cores(pool);
    double alone = 0, together = 0, *seconds = gguf_alloc(cores, sizeof *seconds, &(gguf_error){ 0 });
    if (!seconds) return cores;
    gguf_pool_run(NULL, TASKS_EACH, keep_busy, &alone);
    gguf_pool_run(pool, (size_t)TASKS_EACH * cores, keep_busy, seconds);
    for (unsigned i = 0; i < cores; i++) together += seconds[i] / cores;
    free(seconds);
    return together > alone ? fmax(cores * alone / together, 1) : cores;
}

void speeds_measure(speeds *s, const speeds_request *request, const gguf_env *env) {
    const size_t batch = (size_t)TOKENS * WIDTH, floats = 3 * batch + (size_t)WIDTH * WIDTH;
    gguf_error stays_unknown;
    s->cores = cores_worth(env->pool);
    time_encoders(s, request->types);
    if (!request->runs_model ||
        !gguf_env_has_room(env, floats * sizeof(float) + quant_cpu_device_bytes(TOKENS, WIDTH),
                           &stays_unknown))
        return;
    float *x = gguf_alloc_aligned(floats, sizeof *x, &stays_unknown);
    if (!x) return;
    probe p = { .x = x, .y = x + batch, .blocks = x + 2 * batch, .square = x + 3 * batch };
    time_passes(s, &p, request);
    quant_factor_free(&p.factor);
    if (p.device) p.device->destroy(p.device);
    free(x);
}
