/* What is left of rows of logits or states once they are scored or compared, and their gradients. */
#include <math.h>

#include "libgguf/support/random.h"
#include "quant/compute/cpu/arrays.h"
#include "quant/compute/cpu/queue.h"
#include "quant/kernels/values.h"

typedef struct {
    quant_buffer out, targets, scratch;
    quant_predictions ours, theirs;
} scoring;

/* Gives the probabilities times their total, which it returns. */
static float weigh(const float *row, size_t count, float largest, float *weights) {
    memcpy(weights, row, count * sizeof *row);
    return quant_active()->exp_sum(weights, count, largest, 1);
}

static void softmax_row(void *context, size_t t, unsigned worker) {
    const scoring *s = context;
    const float *row = cpu_row(&s->ours.logits, t);
    size_t count = s->ours.logits.columns;
    quant_softmax found = { .is_finite = quant_is_finite(GGUF_F32, row, count) };
    if (found.is_finite) {
        uint32_t target;
        memcpy(&target, cpu_row(&s->targets, t), sizeof target);
        found.top = (uint32_t)quant_index_of_max(row, count);
        found.largest = row[found.top];
        found.total = weigh(row, count, found.largest, cpu_row(&s->scratch, worker));
        found.top_loss = found.log_total = logf(found.total);
        found.loss = -quant_log_probability(&found, row[target]);
    }
    memcpy(cpu_row(&s->ours.softmaxes, t), &found, sizeof found);
}

static void softmax(quant_device *d, const quant_predictions *x, quant_buffer targets, quant_buffer scratch) {
    gguf_pool_run(cpu_flush(d)->pool, x->softmaxes.rows, softmax_row,
                  &(scoring){ .targets = targets, .scratch = scratch, .ours = *x });
}

static void divergence_row(void *context, size_t t, unsigned worker) {
    const scoring *s = context;
    size_t count = s->ours.logits.columns;
    const float *their_row = cpu_row(&s->theirs.logits, t);
    float *row = cpu_row(&s->ours.logits, t), *weights = cpu_row(&s->scratch, worker);
    quant_softmax ours, theirs;
    memcpy(&ours, cpu_row(&s->ours.softmaxes, t), sizeof ours);
    memcpy(&theirs, cpu_row(&s->theirs.softmaxes, t), sizeof theirs);
    weigh(their_row, count, theirs.largest, weights);
    for (size_t i = 0; i < count; i++)
        row[i] = quant_log_probability(&theirs, their_row[i]) - quant_log_probability(&ours, row[i]);
    *cpu_row(&s->out, t) = quant_active()->dot(GGUF_F32, weights, row, count) / theirs.total;
}

static void divergence(quant_device *d, quant_buffer out, const quant_predictions *x,
                       const quant_predictions *reference, quant_buffer scratch) {
    gguf_pool_run(cpu_flush(d)->pool, out.rows, divergence_row,
                  &(scoring){ .out = out, .scratch = scratch, .ours = *x, .theirs = *reference });
}

static float peak_of(const float *values, size_t count) {
    float peak = 0;
    for (size_t i = 0; i < count; i++)
        if (fabsf(values[i]) > peak && isfinite(values[i])) peak = fabsf(values[i]);
    return peak;
}

static float unit_of(float peak) { return ldexpf(1, ilogbf(fminf(fmaxf(peak, 0x1p-100f), 0x1p100f))); }

static void compare_row(const cpu_step *s, size_t t) {
    const quant_kernels *k = quant_active();
    const float *rows[2] = { cpu_row(&s->x, t), cpu_row(&s->y, t) };
    size_t count = s->x.columns;
    quant_comparison c = { 0 };
    for (int side = 0; side < 2; side++) {
        c.peaks[side] = peak_of(rows[side], count);
        c.units[side] = unit_of(c.peaks[side]);
        c.is_broken[side] = !quant_is_finite(GGUF_F32, rows[side], count);
    }
    if (!c.is_broken[0] && !c.is_broken[1]) {
        float a[QUANT_MOST_COMPARED], b[QUANT_MOST_COMPARED], gaps[QUANT_MOST_COMPARED];
        float per_a = 1 / c.units[0], per_b = 1 / c.units[1], per_gap = fminf(per_a, per_b);
        for (size_t i = 0; i < count; i++) {
            a[i] = rows[0][i] * per_a, b[i] = rows[1][i] * per_b;
            gaps[i] = rows[1][i] * per_gap - rows[0][i] * per_gap;
        }
        c.aa = k->dot(GGUF_F32, a, a, count), c.bb = k->dot(GGUF_F32, b, b, count);
        c.ab = k->dot(GGUF_F32, a, b, count), c.dd = k->dot(GGUF_F32, gaps, gaps, count);
    }
    memcpy(cpu_row(&s->out, t), &c, sizeof c);
}

static void compare(quant_device *d, quant_buffer out, quant_buffer a, quant_buffer b) {
    cpu_enqueue(d, out.rows, &(cpu_step){ compare_row, .out = out, .x = a, .y = b });
}

typedef struct {
    quant_buffer variances, logits;
    quant_seeding how;
} seeding;

/* With random signs z and r = sqrt(p) z, the vector r - p sum(r) has the covariance diag(p) - p p^T. */
static void seed_row(void *context, size_t t, unsigned worker) {
    const seeding *s = context;
    size_t count = s->logits.columns;
    float *row = cpu_row(&s->logits, t), largest = quant_active()->max(row, count);
    uint64_t state = s->how.seed + t, bits = 0;
    (void)worker;
    quant_active()->exp_sum(row, count, largest, 0.5f);
    float total = quant_active()->dot(GGUF_F32, row, row, count), scale = 1 / sqrtf(total), sum = 0,
          variance = 0;
    for (size_t i = 0; i < count; i++) {
        float sign = gguf_random_sign(i, &state, &bits);
        sum += row[i] = row[i] > 1e-6f ? row[i] * scale * sign : 0;
    }
    for (size_t i = 0; i < count; i++) {
        float p = row[i] * row[i], slope = s->how.scale;
        if (s->how.cap > 0 && p > 0) {
            float fraction_of_cap = (largest + logf(p * total)) / s->how.cap;
            slope *= 1 - fraction_of_cap * fraction_of_cap;
        }
        variance += slope * slope * p * (1 - p);
        row[i] = slope * (row[i] - p * sum);
    }
    *cpu_row(&s->variances, t) = fmaxf(variance, 0);
}

static void seed_logits(quant_device *d, quant_buffer variances, quant_buffer logits,
                        const quant_seeding *how) {
    gguf_pool_run(cpu_flush(d)->pool, logits.rows, seed_row, &(seeding){ variances, logits, *how });
}

void cpu_add_scores(quant_device *table) {
    table->seed_logits = seed_logits;
    table->softmax = softmax;
    table->divergence = divergence;
    table->compare = compare;
}
