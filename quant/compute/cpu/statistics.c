/* What calibration does before and after the products: the tokens' weights, the spread of a matrix's columns,
 * the passes over a Hessian that is being factored, and folding. */
#include "quant/compute/cpu/arrays.h"
#include "quant/compute/cpu/queue.h"
#include "quant/kernels/values.h"

enum { SPREAD_TASKS = 32 /* Fixed, so that the sums do not depend on the threads. */, TILE = 32 };

static void weigh_row(const cpu_step *s, size_t t) {
    const float *x = cpu_row(&s->x, t);
    float *weight = cpu_row(&s->out, t);
    *weight *= 1 / (cpu_dot(x, x, s->x.columns) / (float)s->x.columns + s->factor + 1e-12f);
    *cpu_row(&s->y, t) = sqrtf(*weight);
}

static void weigh(quant_device *d, quant_buffer weights, quant_buffer roots, quant_buffer x, float epsilon) {
    cpu_enqueue(d, weights.rows,
                &(cpu_step){ weigh_row, .out = weights, .x = x, .y = roots, .factor = epsilon });
}

typedef struct {
    const quant_weights *matrices;
    size_t count;
    float *rows, *sums; /* For each task. */
} spreading;

static void add_spread_rows(void *context, size_t task, unsigned worker) {
    const spreading *s = context;
    size_t columns = s->matrices->columns;
    float *row = s->rows + task * columns,
          *sums = memset(s->sums + task * columns, 0, columns * sizeof *sums);
    (void)worker;
    for (const quant_weights *w = s->matrices; w < s->matrices + s->count; w++) {
        size_t share = gguf_div_up(w->rows, SPREAD_TASKS), row_bytes = gguf_dtype_bytes(w->dtype, columns);
        for (size_t i = task * share; i < GGUF_MIN((task + 1) * share, w->rows); i++) {
            quant_decode(w->dtype, (const char *)w->memory + w->offset + i * row_bytes, row, columns);
            float energy = cpu_dot(row, row, columns), scale = energy > 1e-30f ? (float)columns / energy : 0;
            for (size_t j = 0; j < columns; j++) sums[j] += row[j] * row[j] * scale;
        }
    }
}

static void spread(quant_device *d, quant_buffer out, const quant_weights *matrices, size_t count) {
    const cpu_device *cpu = cpu_flush(d);
    spreading s = { matrices, count, cpu->scratch, (float *)cpu->scratch + SPREAD_TASKS * out.columns };
    float *total = memset(cpu_row(&out, 0), 0, out.columns * sizeof *total);
    if (!count) return;
    gguf_pool_run(cpu->pool, SPREAD_TASKS, add_spread_rows, &s);
    for (size_t task = 0; task < SPREAD_TASKS; task++)
        cpu_add(total, s.sums + task * out.columns, out.columns, 1);
}

typedef struct {
    size_t size;
    float *out;
    const float *h, *roots;
    const uint32_t *order;
} reordering;

/* A tile of positions is a tile of `h` too, since the order keeps a group's columns together. It is read
 * along the rows of that. */
static void permute_tile(const reordering *r, size_t first_p, size_t first_q) {
    size_t n = r->size;
    bool is_turned = r->order[first_p] > r->order[first_q];
    const uint32_t *rows = r->order + (is_turned ? first_q : first_p),
                   *columns = r->order + (is_turned ? first_p : first_q);
    float read[TILE][TILE], turned[TILE][TILE];
    for (size_t i = 0; i < TILE; i++)
        for (size_t j = 0; j < TILE; j++)
            read[i][j] = r->h[GGUF_MIN(rows[i], columns[j]) * n + GGUF_MAX(rows[i], columns[j])];
    if (is_turned) quant_active()->transpose(read, TILE, TILE, TILE, turned, TILE);
    for (size_t i = 0, p = first_p; i < TILE; i++, p++) {
        const float *from = is_turned ? turned[i] : read[i];
        float *restrict to = r->out + p * n + first_q, root = r->roots[p];
        for (size_t j = 0; j < GGUF_MIN(TILE, p - first_q); j++)
            to[j] = from[j] / (root * r->roots[first_q + j]);
    }
}

/* No row of a tile is near another, so the CPU does not see them coming. */
static void prefetch_tile(const reordering *r, size_t row, size_t column) {
    const float *corner = r->h + row / TILE * TILE * r->size + column / TILE * TILE;
    for (size_t i = 0; i < TILE; i++)
        for (size_t j = 0; j < TILE; j += 16) quant_prefetch_far(corner, (i * r->size + j) * sizeof *corner);
}

/* The new matrix is built in the free lower triangle, */
static void permute_rows(void *context, size_t task, unsigned worker) {
    const reordering *r = context;
    size_t first = r->size - (task + 1) * TILE; /* Longest first. */
    (void)worker;
    for (size_t q = 0; q <= first; q += TILE) {
        size_t a = r->order[first], b = r->order[GGUF_MIN(q + TILE, first)];
        prefetch_tile(r, GGUF_MIN(a, b), GGUF_MAX(a, b));
        permute_tile(r, first, q);
    }
}

/* and then mirrored. */
static void mirror_rows(void *context, size_t tile, unsigned worker) {
    const reordering *r = context;
    size_t n = r->size, first = tile * TILE, end = first + TILE;
    (void)worker;
    for (size_t p = first; p < end; p++) {
        r->out[p * n + p] = 1;
        for (size_t q = p + 1; q < end; q++) r->out[p * n + q] = r->out[q * n + p];
    }
    if (end < n)
        quant_active()->transpose(r->out + end * n + first, n, n - end, TILE, r->out + first * n + end, n);
}

static void reorder(quant_device *d, quant_buffer out, quant_buffer h, quant_buffer order,
                    quant_buffer roots) {
    gguf_pool *pool = cpu_flush(d)->pool;
    reordering r = { out.columns, cpu_row(&out, 0), cpu_row(&h, 0), cpu_row(&roots, 0),
                     (const uint32_t *)cpu_row(&order, 0) };
    gguf_pool_run(pool, r.size / TILE, permute_rows, &r);
    gguf_pool_run(pool, r.size / TILE, mirror_rows, &r);
}

typedef struct {
    quant_buffer u;
    const float *scales;
} scaling;

static void scale_factor_row(void *context, size_t p, unsigned worker) {
    const scaling *s = context;
    float *row = cpu_row(&s->u, p), inverse = 1 / (row[p] * s->scales[p]);
    (void)worker;
    for (size_t i = p + 1; i < s->u.columns; i++) row[i] *= s->scales[i] * inverse;
    row[p] = 1;
}

static void scale_factor(quant_device *d, quant_buffer u, quant_buffer scales) {
    gguf_pool_run(cpu_flush(d)->pool, u.rows, scale_factor_row, &(scaling){ u, cpu_row(&scales, 0) });
}

static void fold_row(const cpu_step *s, size_t t) {
    const float *scales = cpu_optional(&s->x), *divisor = s->y.memory ? cpu_row(&s->y, t) : NULL;
    float *restrict row = cpu_row(&s->out, t);
    for (size_t j = 0; scales && j < s->out.columns; j++) row[j] *= scales[j];
    for (size_t j = 0; divisor && j < s->out.columns; j++) row[j] /= *divisor;
}

static void fold(quant_device *d, quant_buffer x, quant_buffer scales, quant_buffer divisors) {
    cpu_enqueue(d, x.rows, &(cpu_step){ fold_row, .out = x, .x = scales, .y = divisors });
}

void cpu_add_statistics(quant_device *table) {
    table->weigh = weigh;
    table->spread = spread;
    table->reorder = reorder;
    table->scale_factor = scale_factor;
    table->fold = fold;
}
