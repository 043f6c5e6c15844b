/* Gram matrices, Cholesky factors, error feedback and least squares, against their definitions in double
 * precision. */
#include "quant/encode/feedback.h"
#include "quant/compute/cpu/device.h"
#include "quant/compute/cpu/symmetric.h"
#include "quant/encode/encode.h"
#include "quant/encode/feedback_round.h"
#include "quant/kernels/feedback_bytes.h"
#include "tests/unit/levels.h"

static const float DAMPING = 0.02f;

/* Inputs whose columns are of unequal size, and each close to the one `lag` before. */
static float *correlated_inputs(check *t, size_t count, size_t size, size_t lag) {
    float *x = check_floats(t, count * size, 1);
    for (size_t i = 0; i < count * size; i++) x[i] += i % size >= lag ? 0.8f * x[i - lag] : 0;
    for (size_t i = 0; i < count * size; i++) x[i] *= (float)(1 + i % size % 7);
    return x;
}

static float *aligned_floats(check *t, size_t count) {
    bool aligns = t->aligns;
    t->aligns = true;
    float *floats = check_alloc(t, count, sizeof *floats);
    t->aligns = aligns;
    return floats;
}

static quant_multiplier multiplier_for(check *t, quant_precision precision, size_t size) {
    return (quant_multiplier){ NULL, precision, aligned_floats(t, quant_symmetric_scratch(size)) };
}

static float *gram_of(check *t, const float *x, size_t count, const float *scales, size_t size,
                      quant_precision precision) {
    quant_multiplier m = multiplier_for(t, precision, size);
    float *h = memset(check_alloc(t, size * size, sizeof *h), 0, size * size * sizeof *h);
    quant_add_gram(&m, x, count, scales, size, h);
    return h;
}

static void check_gram_and_cholesky_of(check *t, size_t count, size_t size) {
    check_subject(t, "%zu inputs of %zu", count, size);
    float *x = correlated_inputs(t, count, size, 1), *scales = check_floats(t, count, 1);
    quant_multiplier m = multiplier_for(t, QUANT_EXACT, size);
    float *h = gram_of(t, x, count, scales, size, QUANT_EXACT), *u = check_copy(t, h, size * size, sizeof *h);
    for (size_t i = 0; i < size; i++) u[i * size + i] *= 1 + DAMPING;
    quant_cholesky(&m, u, size, 1e-9f);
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

/* One token and one column are massive, and another column is dead. */
static void check_rough_gram(check *t) {
    enum { COUNT = 512 + 300, SIZE = 293, DEAD = 7 };
    FOR_EACH_LEVEL(t, cpu) {
        check_subject(t, "a rough Gram matrix");
        float *x = correlated_inputs(t, COUNT, SIZE, 1), *scales = check_floats(t, COUNT, 1);
        for (size_t j = 0; j < SIZE; j += 3) x[j] *= 1000;
        for (size_t k = 0; k < COUNT; k++) x[k * SIZE + 5] *= 1e4f, x[k * SIZE + DEAD] = 0;
        const float *exact = gram_of(t, x, COUNT, scales, SIZE, QUANT_EXACT),
                    *rough = gram_of(t, x, COUNT, scales, SIZE, QUANT_ROUGH);
        size_t wrong = 0;
        for (size_t i = 0; i < SIZE; i++)
            for (size_t j = i; j < SIZE; j++)
                wrong += !(fabsf(rough[i * SIZE + j] - exact[i * SIZE + j]) <=
                           0.012f * sqrtf(exact[i * SIZE + i]) * sqrtf(exact[j * SIZE + j]));
        check_that(t, !wrong, "%zu elements are off", wrong);
        check_release(t);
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

static void check_feedback_of(check *t, const quant_format *f, int screened) {
    enum { ROWS = 19, TOKENS = 256 };
    size_t n = QUANT_MAX_BLOCK + f->block;
    size_t lag = f->codebook ? QUANT_OCTET : 1; /* No error is fed back within an octet. */
    gguf_error err;
    check_subject(t, "feedback for %s, screening %d", gguf_dtype_name(f->dtype), screened);
    float *h = gram_of(t, correlated_inputs(t, TOKENS, n, lag), TOKENS, NULL, n, QUANT_EXACT),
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
    factor.host.screened = screened;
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
    FOR_EACH_LEVEL(t, cpu) {
        FOR_EACH_ENCODER(type) {
            const quant_format *f = quant_format_of(type);
            check_feedback_of(t, f, 0);
            if (!f->codebook) check_feedback_of(t, f, QUANT_USUAL_SCREENED);
        }
    }
}

static quant_factor factor_of(check *t, const float *h, size_t n, quant_precision precision) {
    gguf_error err;
    quant_factor factor;
    quant_device *d = quant_cpu_device_create(NULL, precision, 0, n, &err);
    check_require(d, "out of memory");
    float *diagonal = check_alloc(t, n, sizeof(float)), *spread = check_alloc(t, n, sizeof(float));
    for (size_t j = 0; j < n; j++) diagonal[j] = h[j * n + j], spread[j] = 1;
    quant_buffer copy = quant_attach_rows(d, memcpy(aligned_floats(t, n * n), h, n * n * sizeof *h), n, n);
    quant_statistics statistics = { copy, diagonal, spread, DAMPING, 0, QUANT_MAX_GROUP };
    check_require(quant_factor_init(&factor, &statistics, d, &err), "out of memory");
    d->destroy(d);
    return factor;
}

/* The factor and the feedback in bytes, for inputs of very unequal size. They share a large mean, which bytes
 * alone could not take out. */
static void check_rough_feedback(check *t) {
    enum { ROWS = 19, TOKENS = 1024, N = 6 * QUANT_SEGMENT + 32 };
    FOR_EACH_LEVEL(t, cpu) {
        check_subject(t, "rough feedback");
        float *x = correlated_inputs(t, TOKENS, N, 352), *w = check_floats(t, ROWS * N, 0.02f), ones[N];
        for (size_t i = 0; i < (size_t)TOKENS * N; i++) x[i] = (x[i] + 8) * (i % N % 500 ? 1 : 10);
        for (size_t j = 0; j < N; j++) ones[j] = 1;
        float *h = gram_of(t, x, TOKENS, NULL, N, QUANT_ROUGH), reported[ROWS];
        double losses[2];
        for (int is_rough = 0; is_rough < 2; is_rough++) {
            quant_factor factor = factor_of(t, h, N, is_rough ? QUANT_ROUGH : QUANT_EXACT);
            void *out = check_alloc(t, gguf_dtype_bytes(GGUF_Q4_0, ROWS * N), 1);
            if (is_rough) quant_feedback_pack(&factor.host, NULL);
            check_that(t, factor.host.is_packed == is_rough, "the factor is not packed");
            quant_feedback_round(&factor.host, &quant_q4_0, w, ROWS,
                                 aligned_floats(t, quant_feedback_scratch(N)), out, reported);
            losses[is_rough] = loss_of(t, GGUF_Q4_0, out, w, ROWS, N, h, ones);
            quant_factor_free(&factor);
        }
        check_that(t, losses[1] < 1.03 * losses[0], "the loss is %g times that in floats",
                   losses[1] / losses[0]);
        check_release(t);
    }
}

static void check_product_of(check *t, size_t count, size_t rows, size_t columns, quant_precision precision) {
    check_subject(t, "a product of %zu inputs of %zu and %zu", count, rows, columns);
    quant_device *d =
        quant_cpu_device_create(NULL, precision, 0, GGUF_MAX(rows, columns), &(gguf_error){ 0 });
    check_require(d, "out of memory");
    float *x = check_floats(t, count * rows, 1), *y = check_floats(t, count * columns, 1),
          *before = check_floats(t, rows * columns, 10),
          *out = check_copy(t, before, rows * columns, sizeof *out);
    d->add_product(d, quant_attach_rows(d, out, rows, columns), quant_attach_rows(d, x, count, rows),
                   quant_attach_rows(d, y, count, columns));
    d->destroy(d);
    size_t wrong = 0;
    for (size_t i = 0; i < rows * columns; i += 7) {
        double sum = before[i];
        for (size_t k = 0; k < count; k++)
            sum += (double)x[k * rows + i / columns] * y[k * columns + i % columns];
        wrong += !(fabs(out[i] - sum) < (precision == QUANT_EXACT ? 1e-5 : 0.1) * sqrt((double)count));
    }
    check_that(t, !wrong, "%zu elements are off", wrong);
    check_release(t);
}

static void check_solution(check *t) {
    enum { ROWS = 7, TOKENS = 100, N = 160 };
    check_subject(t, "solving with a factor");
    float *h = gram_of(t, correlated_inputs(t, TOKENS, N, 1), TOKENS, NULL, N, QUANT_EXACT),
          *wanted = check_floats(t, ROWS * N, 1), *x = check_copy(t, wanted, ROWS * N, sizeof *x);
    quant_factor factor = factor_of(t, h, N, QUANT_EXACT);
    quant_device *d = quant_cpu_device_create(NULL, QUANT_EXACT, 0, N, &(gguf_error){ 0 });
    check_require(d && quant_factor_solve(&factor, quant_attach_rows(d, x, ROWS, N), d, &(gguf_error){ 0 }),
                  "out of memory");
    d->destroy(d);
    quant_factor_free(&factor);
    size_t wrong = 0;
    for (size_t i = 0; i < (size_t)ROWS * N; i++) {
        double sum = 0;
        for (size_t j = i % N, k = 0; k < N; k++)
            sum += (double)x[i - j + k] * h[GGUF_MIN(j, k) * N + GGUF_MAX(j, k)] * (k == j ? 1 + DAMPING : 1);
        wrong += !(fabs(sum - wanted[i]) < 1e-3);
    }
    check_that(t, !wrong, "%zu elements are off", wrong);
    check_release(t);
}

static void check_least_squares(check *t) {
    FOR_EACH_LEVEL(t, cpu) {
        check_product_of(t, 530, 37, 70, QUANT_EXACT);
        check_product_of(t, 512 + 300, 275, 321, QUANT_ROUGH);
        check_solution(t);
    }
}

int main(int argc, char **argv) {
    static check_suite *const suites[] = { check_gram_and_cholesky, check_rough_gram, check_feedback,
                                           check_rough_feedback, check_least_squares };
    return check_main(argc, argv, suites, GGUF_COUNT_OF(suites));
}
