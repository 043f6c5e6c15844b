#include "run/model/seeds.h"

#include "libgguf/support/random.h"
#include "quant/kernels/kernels.h"

static float random_sign(size_t index, uint64_t *state, uint64_t *bits) {
    *bits = index % 64 ? *bits >> 1 : gguf_random(state);
    return (float)(*bits & 1) * 2 - 1;
}

typedef struct {
    const gguf_hparams *hp;
    float *logits;
    uint64_t seed;
    float variances[RUN_SEEDED_ROWS];
} seeding;

/* With random signs z and r = sqrt(p) z, the vector r - p sum(r) has the covariance diag(p) - p p^T. */
static void seed_row(void *context, size_t t, unsigned worker) {
    seeding *s = context;
    const gguf_hparams *hp = s->hp;
    size_t count = hp->vocabulary;
    float *row = s->logits + t * count, largest = quant_active()->max(row, count);
    uint64_t state = s->seed + t, bits = 0;
    (void)worker;
    quant_active()->exp_sum(row, count, largest, 0.5f);
    float total = quant_active()->dot(GGUF_F32, row, row, count), scale = 1 / sqrtf(total), sum = 0,
          variance = 0;
    for (size_t i = 0; i < count; i++) {
        float sign = random_sign(i, &state, &bits);
        sum += row[i] = row[i] > 1e-6f ? row[i] * scale * sign : 0;
    }
    for (size_t i = 0; i < count; i++) {
        float p = row[i] * row[i], slope = hp->logit_scale;
        if (hp->logit_cap > 0 && p > 0) {
            float fraction_of_cap = (largest + logf(p * total)) / hp->logit_cap;
            slope *= 1 - fraction_of_cap * fraction_of_cap;
        }
        variance += slope * slope * p * (1 - p);
        row[i] = slope * (row[i] - p * sum);
    }
    s->variances[t] = fmaxf(variance, 0);
}

void run_seed_logits(const run_model *model, float *logits, size_t rows, uint64_t seed,
                     double *logit_variance) {
    seeding s = { .hp = &model->hp, .logits = logits, .seed = seed };
    gguf_pool_run(model->env->pool, rows, seed_row, &s);
    for (size_t t = 0; t < rows; t++) *logit_variance += s.variances[t];
}

void run_seed_directions(float *out, size_t rows, size_t width, uint64_t seed) {
    for (size_t t = 0; t < rows; t++) {
        uint64_t state = seed + t, bits = 0;
        for (size_t i = 0; i < width; i++) *out++ = random_sign(i, &state, &bits) / sqrtf((float)width);
    }
}
