#include "quant/encode/feedback.h"

#include <math.h>
#include <string.h>

#include "libgguf/support/memory.h"
#include "quant/kernels/kernels.h"

enum { LEVELS = 7 /* Units of 256 down to 8 columns, and of 1. */, MIRROR_TILE = 32 };

/* A column's sort key: the importance of each unit that it is in, from the largest unit to the
 * column itself. */
typedef struct {
    struct {
        float importance;
        uint32_t index;
    } within[LEVELS];
} ranked;

static int least_important_first(const void *left, const void *right) {
    const ranked *a = left, *b = right;
    for (int level = 0; level < LEVELS; level++) {
        if (a->within[level].index == b->within[level].index) continue;
        if (a->within[level].importance != b->within[level].importance)
            return a->within[level].importance < b->within[level].importance ? -1 : 1;
        return a->within[level].index < b->within[level].index ? -1 : 1;
    }
    return 0;
}

/* Orders the columns by importance (GPTQ's act-order), keeping units together. What is rounded first has the
 * most columns left to compensate for it. */
static bool choose_order(quant_feedback *fb, const quant_statistics *s, const float *roots, gguf_error *err) {
    size_t sizes[LEVELS], count = 0;
    for (size_t size = QUANT_MAX_BLOCK; size >= QUANT_OCTET; size /= 2)
        if (s->unit_sizes & size) sizes[count++] = size;
    while (count < LEVELS) sizes[count++] = 1;
    ranked *ranks = gguf_alloc(fb->columns, sizeof *ranks, err);
    if (!ranks) return false;
    for (int level = 0; level < LEVELS; level++) {
        for (size_t first = 0; first < fb->columns; first += sizes[level]) {
            float sum = 0;
            for (size_t j = first; j < first + sizes[level]; j++)
                sum += roots[j] * s->spread[j] * roots[j] * s->spread[j];
            for (size_t j = first; j < first + sizes[level]; j++) {
                ranks[j].within[level].importance = sum;
                ranks[j].within[level].index = (uint32_t)first;
            }
        }
    }
    qsort(ranks, fb->columns, sizeof *ranks, least_important_first);
    for (size_t p = 0; p < fb->columns; p++) fb->order[p] = ranks[p].within[LEVELS - 1].index;
    free(ranks);
    return true;
}

typedef struct {
    quant_feedback *fb;
    float *by_position;
    const float *h;
} pass;

/* The reordered matrix is built in the free lower triangle, with a diagonal of ones, which keeps the
 * factorization accurate however unequal the inputs are. */
static void permute_row(void *context, size_t p, unsigned worker) {
    const pass *job = context;
    const quant_feedback *fb = job->fb;
    size_t n = fb->columns, a = fb->order[p];
    (void)worker;
    for (size_t q = 0; q < p; q++) {
        size_t b = fb->order[q];
        fb->feed[p * n + q] =
            job->h[GGUF_MIN(a, b) * n + GGUF_MAX(a, b)] / (job->by_position[p] * job->by_position[q]);
    }
}

static void mirror_rows(void *context, size_t tile, unsigned worker) {
    const quant_feedback *fb = ((const pass *)context)->fb;
    size_t n = fb->columns, first = tile * MIRROR_TILE, end = first + MIRROR_TILE;
    (void)worker;
    for (size_t p = first; p < end; p++) {
        fb->feed[p * n + p] = 1;
        for (size_t q = p + 1; q < end; q++) fb->feed[p * n + q] = fb->feed[q * n + p];
    }
    if (end < n)
        quant_active()->transpose(fb->feed + end * n + first, n, n - end, MIRROR_TILE,
                                  fb->feed + first * n + end, n);
}

/* Multiplies the columns of U by by_position, and brings its row back to the form of feed and weight. */
static void scale_row(void *context, size_t p, unsigned worker) {
    const pass *job = context;
    const quant_feedback *fb = job->fb;
    float *row = fb->feed + p * fb->columns, diagonal = row[p] * job->by_position[p], inverse = 1 / diagonal;
    (void)worker;
    for (size_t i = p + 1; i < fb->columns; i++) row[i] *= job->by_position[i] * inverse;
    row[p] = 1;
    fb->weight[p] *= diagonal * diagonal;
    fb->damped[p] *= job->by_position[p] * job->by_position[p];
}

/* The square roots of the damped diagonal. Inputs that were all zero get ones. */
static void damp_diagonal(const quant_statistics *s, size_t n, float *roots) {
    double sum = 0;
    for (size_t j = 0; j < n; j++) sum += s->h[j * n + j];
    double floor = sum > 1e-20 ? s->floor * sum / (double)n : 1;
    for (size_t j = 0; j < n; j++) roots[j] = (float)sqrt((1 + s->damping) * s->h[j * n + j] + floor);
}

bool quant_feedback_init(quant_feedback *fb, size_t columns, const quant_statistics *s, gguf_pool *pool,
                         quant_device *device, gguf_error *err) {
    /* One allocation holds `weight`, job.by_position and `damped`. */
    *fb = (quant_feedback){ .columns = columns,
                            .order = gguf_alloc(columns, sizeof(uint32_t), err),
                            .weight = gguf_alloc(3 * columns, sizeof(float), err),
                            .feed = s->spare ? s->spare : s->h };
    if (!fb->order || !fb->weight) return false;
    pass job = { fb, .by_position = fb->weight + columns, .h = s->h };
    float *roots = fb->weight;
    damp_diagonal(s, columns, roots);
    if (!choose_order(fb, s, roots, err)) return false;
    fb->damped = fb->weight + 2 * columns;
    for (size_t p = 0; p < columns; p++) {
        float root = job.by_position[p] = roots[fb->order[p]];
        fb->damped[p] = 1 - s->h[fb->order[p] * (columns + 1)] / (root * root);
    }
    for (size_t p = 0; p < columns; p++) fb->weight[p] = 1;

    gguf_pool_run(pool, columns, permute_row, &job);
    gguf_pool_run(pool, columns / MIRROR_TILE, mirror_rows, &job);
    float least = s->damping / (1 + s->damping);
    quant_buffer h = quant_attach_rows(device, fb->feed, columns, columns);
    device->cholesky(device, h, least);
    quant_read_back(device, fb->feed, h);
    if (!device->finish(device, err)) return false;
    for (size_t p = 0; p < columns; p++)
        fb->rank += fb->feed[p * columns + p] > sqrtf(1.25f * (least + s->floor));
    gguf_pool_run(pool, columns, scale_row, &job);
    return true;
}

void quant_feedback_free(quant_feedback *fb) {
    free(fb->order);
    free(fb->weight);
    *fb = (quant_feedback){ 0 };
}

void quant_feedback_rescale(quant_feedback *fb, const float *scales, gguf_pool *pool) {
    pass job = { fb, .by_position = fb->weight + fb->columns };
    for (size_t p = 0; p < fb->columns; p++) job.by_position[p] = 1 / scales[fb->order[p]];
    gguf_pool_run(pool, fb->columns, scale_row, &job);
}
