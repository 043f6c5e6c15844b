/* Gram matrices, Cholesky factors and error feedback, against their definitions in double precision. */
#include "quant/encode/feedback.h"
#include "quant/compute/cpu/device.h"
#include "quant/compute/cpu/symmetric.h"
#include "quant/encode/encode.h"
#include "quant/encode/feedback_round.h"
#include "tests/unit/levels.h"

static const float DAMPING = 0.02f;

/* Inputs whose columns are of unequal size, and each close to the one `lag` before. */
static float *correlated_inputs(check *t, size_t count, size_t size, size_t lag) {
    float *x = check_floats(t, count * size, 1);
    for (size_t i = 0; i < count * size; i++) x[i] += i % size >= lag ? 0.8f * x[i - lag] : 0;
    for (size_t i = 0; i < count * size; i++) x[i] *= (float)(1 + i % size % 7);
    return x;
}

static float *gram_of(check *t, const float *x, size_t count, const float *scales, size_t size,
                      float *scratch) {
    float *h = memset(check_alloc(t, size * size, sizeof *h), 0, size * size * sizeof *h);
    quant_add_gram(NULL, x, count, scales, size, h, scratch);
    return h;
}

static void check_gram_and_cholesky_of(check *t, size_t count, size_t size) {
    check_subject(t, "%zu inputs of %zu", count, size);
    float *x = correlated_inputs(t, count, size, 1), *scales = check_floats(t, count, 1);
    float *scratch = check_alloc(t, quant_symmetric_scratch(size), sizeof(float));
    float *h = gram_of(t, x, count, scales, size, scratch), *u = check_copy(t, h, size * size, sizeof *h);
    for (size_t i = 0; i < size; i++) u[i * size + i] *= 1 + DAMPING;
    quant_cholesky(NULL, u, size, 1e-9f, scratch);
    double gram_error = 0, factor_error = 0;
    for (size_t i = 0; i < size; i++) {
        for (size_t j = i; j < size; j++) {
            double sum = 0, product = 0, unit = sqrt((double)h[i * size + i] * h[j * size + j]);
            for (size_t k = 0; k < count; k++)
                sum += (double)scales[k] * scales[k] * x[k * size + i] * x[k * size + j];
            for (size_t k = 0; k <= i; k++) product += (double)u[k * size + i] * u[k * size + j];
            gram_error += fabs(h[i * size + j] - sum) / unit;
            factor_error += fabs(product - sum * (i == j ? 1 + DAMPING : 1)) / unit;
        }
    }
    double tolerance = 1e-6 * (double)(size * size);
    check_that(t, gram_error < tolerance, "the Gram matrix is off by %g in all", gram_error);
    check_that(t, factor_error < tolerance, "the factor is off by %g in all", factor_error);
    check_release(t);
}

static void check_gram_and_cholesky(check *t) {
    static const size_t shapes[][2] = { { 1, 1 }, { 7, 33 }, { 530, 70 }, { 40, 128 }, { 20, 293 } };
    FOR_EACH_LEVEL(t, cpu) {
        for (size_t i = 0; i < GGUF_COUNT_OF(shapes); i++)
            check_gram_and_cholesky_of(t, shapes[i][0], shapes[i][1]);
    }
}

/* e^T H e summed over rows, with the damped H, for weights whose columns were multiplied by `scales`. */
static double loss_of(check *t, gguf_dtype type, const void *encoded, const float *w, size_t rows, size_t n,
                      const float *h, const float *scales) {
    float *e = check_alloc(t, rows * n, sizeof *e);
    double loss = 0;
    quant_decode(type, encoded, e, rows * n);
    for (size_t row = 0; row < rows * n; row += n)
        for (size_t j = 0; j < n; j++) e[row + j] = (w[row + j] - e[row + j]) / scales[j];
    for (const float *row = e; row < e + rows * n; row += n)
        for (size_t i = 0; i < n; i++)
            for (size_t j = i; j < n; j++)
                loss += (double)row[i] * row[j] * h[i * n + j] * (i == j ? 1 + DAMPING : 2);
    return loss;
}

static void check_feedback_of(check *t, const quant_format *f) {
    enum { ROWS = 19, TOKENS = 256 };
    size_t n = QUANT_MAX_BLOCK + f->block;
    size_t lag = f->codebook ? QUANT_OCTET : 1; /* No error is fed back within an octet. */
    gguf_error err;
    check_subject(t, "feedback for %s", gguf_dtype_name(f->dtype));
    float *scratch = check_alloc(t, quant_symmetric_scratch(n), sizeof(float));
    float *h = gram_of(t, correlated_inputs(t, TOKENS, n, lag), TOKENS, NULL, n, scratch),
          *w = check_floats(t, ROWS * n, 0.02f);
    float *scales = check_alloc(t, n, sizeof(float)), *importance = check_alloc(t, n, sizeof(float));
    for (size_t j = 0; j < n; j++) {
        scales[j] = 1 + (float)(j % 3) / 2;
        importance[j] = h[j * n + j] / (scales[j] * scales[j]);
    }
    memset(w, 0, n * sizeof *w);

    quant_factor factor;
    quant_device *d = quant_cpu_device_create(NULL, QUANT_EXACT, 0, n, &err);
    check_require(d, "out of memory");
    float *diagonal = check_alloc(t, n, sizeof(float));
    quant_statistics statistics = { quant_attach_rows(d, check_copy(t, h, n * n, sizeof *h), n, n),
                                    diagonal,
                                    scales,
                                    DAMPING,
                                    0,
                                    quant_feedback_unit_sizes(f) };
    check_require(quant_read_diagonal(d, diagonal, statistics.h, &err) &&
                      quant_factor_init(&factor, &statistics, d, &err) &&
                      quant_factor_rescale(&factor, scales, d, &err),
                  "out of memory");
    d->destroy(d);
    float *tile = gguf_alloc_aligned(quant_feedback_scratch(n), sizeof(float), &err), losses[ROWS];
    uint8_t *fed = check_alloc(t, gguf_dtype_bytes(f->dtype, ROWS * n), 1),
            *plain = check_alloc(t, gguf_dtype_bytes(f->dtype, ROWS * n), 1);
    check_require(tile, "out of memory");
    check_that(t,
               quant_feedback_round(&factor.host, f, w, ROWS, tile, fed, losses) &&
                   quant_encode(f->dtype, w, ROWS, n, importance, plain),
               "ordinary weights overflow");

    double reported = 0, loss = loss_of(t, f->dtype, fed, w, ROWS, n, h, scales),
           ratio = loss / loss_of(t, f->dtype, plain, w, ROWS, n, h, scales);
    for (size_t i = 0; i < ROWS; i++) reported += losses[i];
    check_that(t, fabs(reported / loss - 1) < 1e-3, "it reports a loss of %g, and has %g", reported, loss);
    check_that(t, losses[0] == 0, "a row of zeros has a loss of %g", losses[0]);
    double most = f->spacing == QUANT_SIGNS ? 0.7 : 0.5; /* Signs alone leave little room to make up in. */
    check_that(t, ratio < most, "the loss is %g times that with importance alone", ratio);

    for (int power = 12; f->spacing != QUANT_FP4 && power <= 36; power += 12) {
        float huge = powf(10, (float)power);
        w[n + 1] = huge;
        check_that(t, !quant_feedback_round(&factor.host, f, w, 2, tile, fed, losses),
                   "a weight of %g does not overflow", huge);
    }
    free(tile);
    quant_factor_free(&factor);
    check_release(t);
}

static void check_feedback(check *t) {
    FOR_EACH_LEVEL(t, cpu) { FOR_EACH_ENCODER(type) check_feedback_of(t, quant_format_of(type)); }
}

int main(int argc, char **argv) {
    static check_suite *const suites[] = { check_gram_and_cholesky, check_feedback };
    return check_main(argc, argv, suites, GGUF_COUNT_OF(suites));
}
