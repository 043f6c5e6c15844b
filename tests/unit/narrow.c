/* Products in narrow integers on every level: within their stated error, whatever the outliers. */
#include "quant/kernels/narrow.h"
#include "quant/compute/cpu/matmul.h"
#include "tests/unit/operands.h"

/* Six times the stated error. That of bytes also has room for lines whose rotation is uneven. */
static double tolerance_of(bool in_shorts) { return in_shorts ? 6e-4 : 0.1; }

static double norm_of(const float *x, size_t count) {
    double sum = 0;
    for (size_t k = 0; k < count; k++) sum += (double)x[k] * x[k];
    return sqrt(sum);
}

/* Errors that are related add up, as in a line times itself. */
static estimate rough_dot(const float *a, const float *b, size_t depth, bool in_shorts) {
    double sum = 0;
    for (size_t k = 0; k < depth; k++) sum += (double)a[k] * b[k];
    double size = norm_of(a, depth) * norm_of(b, depth) / sqrt((double)depth) + fabs(sum) / 4;
    return (estimate){ sum, tolerance_of(in_shorts) * size };
}

static quant_narrow_block *packed(quant_side side, quant_view x, size_t lines, size_t depth) {
    quant_narrow_block *blocks =
        aligned_alloc(alignof(quant_narrow_block), quant_narrow_blocks(side, lines) * sizeof *blocks);
    check_require(blocks, "no memory");
    quant_narrow_pack(side, x, lines, depth, NULL, blocks);
    return blocks;
}

/* A line that meets itself or its negation makes the largest sums that there can be. */
static float *make_lines(check *t, size_t count, size_t depth) {
    float *x = check_floats(t, count * depth, 1);
    for (size_t k = 0; count > 6 && k < depth; k++) {
        x[k] = -x[depth + k];
        x[2 * depth + k] = 3;
        x[3 * depth + k] = 0;
        x[4 * depth + k] *= k == depth / 2 ? 1e4f : 1;
        x[5 * depth + k] *= 1e-12f;
        x[6 * depth + k] *= 1e12f;
    }
    return x;
}

static void check_gram_of(check *t, size_t lines, size_t depth, bool in_shorts, bool add) {
    check_subject(t, "%zu lines of %zu in %s", lines, depth, in_shorts ? "shorts" : "bytes");
    float *x = make_lines(t, lines, depth), *by_columns = check_alloc(t, lines * depth, sizeof *x);
    quant_active()->transpose(x, depth, lines, depth, by_columns, lines);
    output c = make_output(t, lines, lines);
    for (size_t i = 0; i < lines; i++)
        for (size_t j = 0; j < lines; j++)
            expect_product(&c, i, j, rough_dot(x + i * depth, x + j * depth, depth, in_shorts), add);
    FOR_EACH_LEVEL(t, cpu) {
        if (in_shorts && !quant_active()->narrow_tile_of_shorts) continue;
        quant_narrow_block *left =
            packed(in_shorts ? QUANT_LEFT_SHORTS : QUANT_LEFT, quant_rows(x, depth), lines, depth);
        quant_narrow_block *right = packed(in_shorts ? QUANT_RIGHT_SHORTS : QUANT_RIGHT,
                                           quant_transposed(by_columns, lines), lines, depth);
        float *got = check_copy(t, c.values, c.count, sizeof *got);
        quant_narrow_product(lines, lines, depth, left, right, got, c.stride, add);
        check_near(t, got, c.wanted, c.count);
        /* Both sides round a line alike. */
        for (size_t j = 0; !add && j < lines; j++) {
            float mirrored = got[j * c.stride];
            check_near(t, got + j, &(estimate){ mirrored, 1e-6 * fabsf(mirrored) }, 1);
        }
        free(left);
        free(right);
    }
    check_release(t);
}

static void check_grams(check *t) {
    static const size_t depths[] = { 1, 64, 100, QUANT_NARROW_SHORTS, 191, QUANT_NARROW_DEPTH };
    for (size_t i = 0; i < GGUF_COUNT_OF(depths); i++)
        for (int in_shorts = 0; in_shorts <= (depths[i] <= QUANT_NARROW_SHORTS); in_shorts++) {
            check_gram_of(t, 3, depths[i], in_shorts, i % 2);
            check_gram_of(t, QUANT_NARROW_PANEL + 7, depths[i], in_shorts, !(i % 2));
        }
}

typedef struct {
    quant_precision precision;
    gguf_dtype dtype;
    size_t tokens, rows, columns;
} product;

static void multiply(check *t, const product *p, gguf_pool *pool, const void *stored, const float *x,
                     size_t tokens, float *y, size_t y_row) {
    size_t floats = gguf_div_up(quant_matmul_scratch(tokens, p->columns), sizeof(float));
    quant_multiplier m = { pool, p->precision, check_alloc(t, floats, sizeof(float)) };
    quant_matrix w = { p->dtype, stored, p->rows, p->columns };
    quant_multiply(&m, &(quant_inputs){ x, tokens }, &(quant_product){ &w, y, y_row }, 1);
}

/* Some columns' inputs grow as their weights shrink, or the other way, and one token is massive. None of
 * that may add to the error. */
static void check_product(check *t, gguf_pool *pool, product p) {
    check_subject(t, "%zu tokens by %s of %zu by %zu, precision %d", p.tokens, gguf_dtype_name(p.dtype),
                  p.rows, p.columns, (int)p.precision);
    weights w = make_weights(t, p.dtype, MIXED, p.rows * p.columns);
    float *x = check_floats(t, p.tokens * p.columns, 1);
    for (size_t k = 0; k < p.columns; k++) x[k] *= 1e4f;
    output y = make_output(t, p.tokens, p.rows);
    for (size_t i = 0; i < p.tokens; i++)
        for (size_t j = 0; j < p.rows; j++)
            expect_product(
                &y, i, j,
                rough_dot(x + i * p.columns, w.values + j * p.columns, p.columns, p.precision == QUANT_CLOSE),
                false);
    for (size_t k = 5; k < p.columns; k += 37) {
        float factor = k % 2 ? 2048 : 1.0f / 2048;
        for (size_t i = 0; i < p.tokens; i++) x[i * p.columns + k] *= factor;
        for (size_t j = 0; j < p.rows; j++) w.values[j * p.columns + k] /= factor;
    }
    check_require(quant_encode(p.dtype, w.values, p.rows, p.columns, NULL, w.stored), "the weights overflow");
    FOR_EACH_LEVEL(t, cpu) {
        float *whole = check_copy(t, y.values, y.count, sizeof *whole),
              *parts = check_copy(t, y.values, y.count, sizeof *parts);
        multiply(t, &p, NULL, w.stored, x, p.tokens, whole, y.stride);
        check_near(t, whole, y.wanted, y.count);
        multiply(t, &p, pool, w.stored, x, 1, parts, y.stride);
        multiply(t, &p, pool, w.stored, x + p.columns, p.tokens - 1, parts + y.stride, y.stride);
        check_same(t, parts, whole, y.count * sizeof *whole, "one batch on one thread");
    }
    check_release(t);
}

/* The last row is not among those that give the columns' scales. Its weight in a column that is all but empty
 * must not drown the rest of it. */
static void check_lone_weight(check *t, float others) {
    product p = { QUANT_CLOSE, GGUF_BF16, 1, 200, 128 };
    check_subject(t, "a lone weight among ones of %g", others);
    weights w = make_weights(t, p.dtype, MIXED, p.rows * p.columns);
    for (size_t j = 0; j + 1 < p.rows; j++) quant_active()->to_bf16(&others, w.stored + 2 * j * p.columns, 1);
    float *x = check_floats(t, p.columns, 1), *y = check_alloc(t, p.rows, sizeof *y);
    estimate wanted = rough_dot(x, w.values + (p.rows - 1) * p.columns, p.columns, others == 0);
    FOR_EACH_LEVEL(t, cpu) {
        multiply(t, &p, NULL, w.stored, x, 1, y, p.rows);
        check_near(t, y + p.rows - 1, &wanted, 1);
    }
    check_release(t);
}

/* A damaged model is known by its states. */
static void check_damage(check *t, quant_precision precision, float damage) {
    product p = { precision, GGUF_BF16, 2, 200, 300 };
    check_subject(t, "%g at precision %d", damage, (int)precision);
    weights w = make_weights(t, p.dtype, MIXED, p.rows * p.columns);
    float *x = check_floats(t, p.tokens * p.columns, 1), *y = check_alloc(t, p.tokens * p.rows, sizeof *y);
    x[p.columns + 131] = damage;
    quant_active()->to_bf16(&damage, w.stored + 2 * (p.rows * p.columns - 2), 1);
    FOR_EACH_LEVEL(t, cpu) {
        multiply(t, &p, NULL, w.stored, x, p.tokens, y, p.rows);
        size_t finite = 0;
        while (finite < p.rows && isfinite(y[finite])) finite++;
        for (size_t i = p.rows; i < p.tokens * p.rows; i++) finite += isfinite(y[i]) != 0;
        check_same(t, &finite, &(size_t){ p.rows - 1 }, sizeof finite, "the count of sound results");
    }
    check_release(t);
}

static void check_products(check *t) {
    static const gguf_dtype dtypes[] = { GGUF_F32, GGUF_F16, GGUF_BF16 };
    gguf_error err;
    gguf_pool *pool = gguf_pool_create(3, &err);
    check_require(pool, "no threads");
    for (quant_precision precision = QUANT_CLOSE; precision <= QUANT_ROUGH; precision++) {
        for (size_t i = 0; i < GGUF_COUNT_OF(dtypes); i++)
            check_product(t, pool, (product){ precision, dtypes[i], 19, 131, 2 * QUANT_NARROW_DEPTH + 7 });
        check_product(t, pool, (product){ precision, GGUF_BF16, 531, 64, 70 });
        check_damage(t, precision, INFINITY);
        check_damage(t, precision, NAN);
    }
    check_lone_weight(t, 0);
    check_lone_weight(t, 1e-12f);
    gguf_pool_destroy(pool);
}

int main(int argc, char **argv) {
    static check_suite *const suites[] = { print_levels, check_grams, check_products };
    return check_main(argc, argv, suites, GGUF_COUNT_OF(suites));
}
