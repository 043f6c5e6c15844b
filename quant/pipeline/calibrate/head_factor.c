#include "quant/pipeline/calibrate/head_factor.h"

#include <math.h>
#include <string.h>

/* Fractions of the diagonal and of its mean, as in quant_statistics. A few tokens have most of the gradients,
 * so chance plays a larger part than in the statistics of inputs. */
static const float DAMPING = 0.03f, DAMPING_BY_SCARCITY = 1.5f, FLOOR = 0.002f;

/* Returns the mean of the diagonal, by which they are divided. Sums that are not finite give no feedback. */
static float damp(const head_sums *heads, size_t head, const float *divisors, float *g) {
    size_t n = heads->size;
    const float *sums = heads->sums + head * n * n;
    float mean = 0, damping = DAMPING + DAMPING_BY_SCARCITY * (float)n / (float)GGUF_MAX(heads->tokens, 1);
    for (size_t i = 0; i < n; i++) mean += sums[i * n + i] / (float)n;
    if (!isnormal(mean)) mean = 0;
    for (size_t i = 0; i < n; i++) {
        for (size_t k = 0; k < n; k++) {
            float x = mean > 0 ? sums[i * n + k] / mean : 0;
            if (k == i) x += damping * x + FLOOR;
            g[i * n + k] = divisors ? x * divisors[i] * divisors[k] : x;
        }
    }
    return mean;
}

/* The least important row comes first, and is rounded last. */
static void order_rows(const float *g, const float *energies, size_t n, uint32_t *order) {
    for (uint32_t i = 0; i < n; i++) {
        size_t p = i;
        for (; p && g[i * (n + 1)] * energies[i] < g[order[p - 1] * (n + 1)] * energies[order[p - 1]]; p--)
            order[p] = order[p - 1];
        order[p] = i;
    }
}

/* One pivot of Gauss-Jordan elimination, which goes upwards only to the start of its step. */
static void eliminate(float *feeds, size_t n, size_t p, size_t column) {
    float *pivot = feeds + p * n, diagonal = pivot[column];
    for (size_t i = 0; i < n; i++) pivot[i] /= diagonal;
    for (size_t q = p - p % head_step(n); q < n; q++) {
        float *row = feeds + q * n, factor = row[column];
        for (size_t i = 0; q != p && i < n; i++) row[i] -= factor * pivot[i];
    }
}

head_loss head_factor_init(head_factor f, const head_sums *heads, size_t head, const float *divisors) {
    size_t n = heads->size;
    float *g = f.scratch, unit = damp(heads, head, divisors, g);
    head_loss loss = { 0 };
    order_rows(g, f.energies, n, f.order);
    for (size_t p = 0; p < n; p++) memcpy(f.feeds + p * n, g + f.order[p] * n, n * sizeof *g);
    for (size_t first = 0; first < n; first += head_step(n)) {
        size_t end = GGUF_MIN(first + head_step(n), n);
        for (size_t p = first; p < end; p++) {
            double weight = (double)unit * f.energies[f.order[p]];
            loss.without_feedback += weight * g[f.order[p] * (n + 1)];
            loss.with_feedback += weight * f.feeds[p * n + f.order[p]];
        }
        for (size_t p = first; p < end; p++) eliminate(f.feeds, n, p, f.order[p]);
    }
    return loss;
}
