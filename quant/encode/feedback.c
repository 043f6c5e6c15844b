#include "quant/encode/feedback.h"

#include <math.h>

#include "libgguf/support/memory.h"

enum { LEVELS = 7 /* Units of 256 down to 8 columns, and of 1. */ };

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

/* The square roots of the damped diagonal. Inputs that were all zero get ones. */
static void damp_diagonal(const quant_statistics *s, size_t n, float *roots) {
    double sum = 0;
    for (size_t j = 0; j < n; j++) sum += s->diagonal[j];
    double floor = sum > 1e-20 ? s->floor * sum / (double)n : 1;
    for (size_t j = 0; j < n; j++) roots[j] = (float)sqrt((1 + s->damping) * s->diagonal[j] + floor);
}

bool quant_read_diagonal(quant_device *d, float *diagonal, quant_buffer square, gguf_error *err) {
    square.columns = 1;
    square.stride++;
    d->read(d, diagonal, square);
    return d->finish(d, err);
}

/* Scratch with a float for each position. */
static float *by_position(const quant_feedback *fb) { return fb->weight + fb->columns; }

/* Multiplies the columns of U by by_position(), and brings it back to the form of feed and weight. */
static bool scale_columns(quant_factor *factor, quant_device *d, gguf_error *err) {
    quant_feedback *fb = &factor->host;
    quant_buffer scales = quant_attach_rows(d, by_position(fb), 1, fb->columns);
    d->scale_factor(d, factor->feed, scales);
    bool ok = d->finish(d, err);
    d->detach(d, scales.memory);
    for (size_t p = 0; p < fb->columns; p++) fb->damped[p] *= by_position(fb)[p] * by_position(fb)[p];
    return ok;
}

static quant_buffer attach_order(const quant_feedback *fb, quant_device *d) {
    return quant_buffer_of(d->attach(d, fb->order, fb->columns * sizeof *fb->order), 1, fb->columns);
}

/* The reordered matrix gets a diagonal of ones, which keeps the factorization accurate however unequal the
 * inputs are. The diagonal of U comes back in `weight`. */
static bool decompose(quant_factor *factor, quant_buffer h, float least, quant_device *d, gguf_error *err) {
    quant_feedback *fb = &factor->host;
    quant_buffer order = attach_order(fb, d);
    quant_buffer roots = quant_attach_rows(d, by_position(fb), 1, fb->columns);
    d->reorder(d, factor->feed, h, order, roots);
    d->cholesky(d, factor->feed, least);
    bool ok = quant_read_diagonal(d, fb->weight, factor->feed, err);
    d->detach(d, order.memory);
    d->detach(d, roots.memory);
    return ok;
}

bool quant_factor_init(quant_factor *factor, const quant_statistics *s, quant_device *d, gguf_error *err) {
    size_t columns = s->h.columns;
    quant_buffer feed = s->spare ? quant_buffer_of(s->spare, columns, columns) : s->h;
    /* One allocation holds `weight`, by_position() and `damped`. */
    *factor = (quant_factor){ { .columns = columns,
                                .order = gguf_alloc(columns, sizeof(uint32_t), err),
                                .weight = gguf_alloc(3 * columns, sizeof(float), err),
                                .feed = d->is_host ? (float *)feed.memory + feed.offset : NULL },
                              feed };
    quant_feedback *fb = &factor->host;
    if (!fb->order || !fb->weight) return false;
    float *roots = fb->weight, least = s->damping / (1 + s->damping);
    damp_diagonal(s, columns, roots);
    if (!choose_order(fb, s, roots, err)) return false;
    fb->damped = fb->weight + 2 * columns;
    for (size_t p = 0; p < columns; p++) {
        factor->trace += s->diagonal[p];
        float root = by_position(fb)[p] = roots[fb->order[p]];
        fb->damped[p] = 1 - s->diagonal[fb->order[p]] / (root * root);
    }
    if (!decompose(factor, s->h, least, d, err)) return false;
    for (size_t p = 0; p < columns; p++) {
        float diagonal = fb->weight[p] * by_position(fb)[p];
        fb->rank += fb->weight[p] > sqrtf(1.25f * (least + s->floor));
        fb->weight[p] = diagonal * diagonal;
    }
    return scale_columns(factor, d, err);
}

void quant_factor_free(quant_factor *factor) {
    free(factor->host.order);
    free(factor->host.weight);
    *factor = (quant_factor){ 0 };
}

bool quant_factor_solve(const quant_factor *factor, quant_buffer x, quant_device *d, gguf_error *err) {
    quant_buffer weight = quant_attach_rows(d, factor->host.weight, 1, x.columns),
                 order = attach_order(&factor->host, d);
    d->solve(d, x, factor->feed, weight, order);
    bool ok = d->finish(d, err);
    d->detach(d, weight.memory);
    d->detach(d, order.memory);
    return ok;
}

bool quant_factor_rescale(quant_factor *factor, const float *scales, quant_device *d, gguf_error *err) {
    quant_feedback *fb = &factor->host;
    for (size_t p = 0; p < fb->columns; p++) {
        float inverse = by_position(fb)[p] = 1 / scales[fb->order[p]];
        fb->weight[p] *= inverse * inverse;
    }
    return scale_columns(factor, d, err);
}
