/* Whole matrix products on every level: near the result in double precision, and the same to the bit however
 * the work is divided. */
#include "quant/compute/cpu/matmul.h"
#include "quant/kernels/gemm.h"
#include "tests/unit/operands.h"

/* The same matrix, stored by rows or by columns. */
static quant_view view_of(check *t, const float *by_rows, size_t rows, size_t columns, bool by_columns) {
    if (!by_columns) return quant_rows(by_rows, columns);
    float *transposed = check_alloc(t, rows * columns, sizeof *transposed);
    quant_active()->transpose(by_rows, columns, rows, columns, transposed, rows);
    return quant_transposed(transposed, rows);
}

typedef struct {
    size_t rows, columns, depth;
} gemm_shape;

static void check_gemm_of(check *t, gemm_shape s, unsigned way) {
    bool add = way & 4;
    check_subject(t, "gemm of %zu by %zu by %zu, way %u", s.rows, s.columns, s.depth, way);
    const float *left = check_floats(t, s.rows * s.depth, 1);
    weights right = make_weights(t, GGUF_F32, MIXED, s.columns * s.depth);
    quant_view a = view_of(t, left, s.rows, s.depth, way & 1),
               b = view_of(t, right.values, s.columns, s.depth, way & 2);
    b = (quant_view){ b.data, b.step, b.row };
    output c = make_output(t, s.rows, s.columns);
    for (size_t i = 0; i < s.rows; i++)
        for (size_t j = 0; j < s.columns; j++)
            expect_product(&c, i, j, estimate_dot(&right, j * s.depth, left + i * s.depth, s.depth, 1), add);

    FOR_EACH_LEVEL(t, cpu) {
        float *whole = check_copy(t, c.values, c.count, sizeof *whole);
        quant_gemm(s.rows, s.columns, s.depth, a, b, whole, c.stride, add);
        check_near(t, whole, c.wanted, c.count);

        float *parts = check_copy(t, c.values, c.count, sizeof *parts);
        size_t rows[] = { 0, check_below(t, s.rows), s.rows };
        size_t columns[] = { 0, check_below(t, s.columns), s.columns };
        for (size_t i = 0; i < 2; i++)
            for (size_t j = 0; j < 2; j++)
                quant_gemm(rows[i + 1] - rows[i], columns[j + 1] - columns[j], s.depth,
                           (quant_view){ a.data + rows[i] * a.row, a.row, a.step },
                           (quant_view){ b.data + columns[j] * b.step, b.row, b.step },
                           parts + rows[i] * c.stride + columns[j], c.stride, add);
        check_same(t, parts, whole, c.count * sizeof *whole, "the product made in one piece");
    }
    check_release(t);
}

static void check_gemm(check *t) {
    static const gemm_shape shapes[] = {
        { 1, 1, 1 },
        { 5, 15, 3 },
        { QUANT_STRIP, QUANT_MAX_PANEL, 8 },
        { 2 * QUANT_STRIP + 1, 2 * QUANT_BLOCK_COLUMNS + 3, 21 },
        { QUANT_STRIP + 1, 17, QUANT_BLOCK_DEPTH },
        { 2, QUANT_MAX_PANEL + 1, 2 * QUANT_BLOCK_DEPTH + 1 },
    };
    for (size_t i = 0; i < GGUF_COUNT_OF(shapes); i++)
        for (unsigned way = 0; way < 8; way++) check_gemm_of(t, shapes[i], way);
}

typedef struct {
    gguf_pool *pool;
    quant_precision precision;
    quant_matrix matrix;
    weights w;
    const float *x;
    size_t tokens;
} product;

/* The reference rounds the inputs as the product says that it does, so that the tolerance can stay tight. */
static output expect(check *t, const product *p) {
    const quant_format *f = p->precision == QUANT_EXACT ? NULL : quant_format_of(p->matrix.dtype);
    size_t rows = p->matrix.rows, columns = p->matrix.columns;
    float *x = check_copy(t, p->x, p->tokens * columns, sizeof *x);
    if (f) round_inputs(t, f, x, p->tokens, columns);
    output y = make_output(t, p->tokens, rows);
    size_t exact_run = f ? f->group : 1;
    for (size_t token = 0; token < p->tokens; token++)
        for (size_t i = 0; i < rows; i++)
            expect_product(&y, token, i,
                           estimate_dot(&p->w, i * columns, x + token * columns, columns, exact_run), false);
    return y;
}

static quant_multiplier multiplier(check *t, const product *p, gguf_pool *pool, size_t tokens) {
    size_t floats = gguf_div_up(quant_matmul_scratch(tokens, p->matrix.columns), sizeof(float));
    return (quant_multiplier){ pool, p->precision, check_alloc(t, floats, sizeof(float)) };
}

static void multiply_batch(const quant_multiplier *m, const quant_matrix *w, const float *x, size_t tokens,
                           float *y, size_t y_row) {
    quant_multiply(m, &(quant_inputs){ x, tokens }, &(quant_product){ w, y, y_row }, 1);
}

static void check_matmul(check *t, const product *p, const output *y) {
    float *whole = check_copy(t, y->values, y->count, sizeof *whole);
    quant_multiplier serial = multiplier(t, p, NULL, p->tokens), shared = serial;
    multiply_batch(&serial, &p->matrix, p->x, p->tokens, whole, y->stride);
    check_near(t, whole, y->wanted, y->count);

    float *parts = check_copy(t, y->values, y->count, sizeof *parts);
    shared.pool = p->pool;
    multiply_batch(&shared, &p->matrix, p->x, 1, parts, y->stride);
    multiply_batch(&shared, &p->matrix, p->x + p->matrix.columns, p->tokens - 1, parts + y->stride,
                   y->stride);
    check_same(t, parts, whole, y->count * sizeof *whole, "one batch on one thread");
}

static void decode_one(const quant_multiplier *m, const quant_matrix *w, const float *x, float *y) {
    quant_multiply(m, &(quant_inputs){ x, 1, .is_decode = true }, &(quant_product){ w, y }, 1);
}

static void check_matvec(check *t, const product *p, const output *y) {
    size_t rows = p->matrix.rows;
    float *got = check_alloc(t, rows, sizeof *got), *threaded = check_alloc(t, rows, sizeof *threaded);
    quant_multiplier m = multiplier(t, p, NULL, 1);
    decode_one(&m, &p->matrix, p->x, got);
    check_near(t, got, y->wanted, rows);
    m.pool = p->pool;
    decode_one(&m, &p->matrix, p->x, threaded);
    check_same(t, threaded, got, rows * sizeof *got, "one thread");
}

static void check_company(check *t, const product *p, const output *y) {
    float *together = check_copy(t, y->values, y->count, sizeof *together);
    float *apart = check_copy(t, y->values, y->count, sizeof *apart);
    quant_multiplier m = multiplier(t, p, p->pool, p->tokens);
    quant_multiply(&m, &(quant_inputs){ p->x, p->tokens, .is_decode = true },
                   &(quant_product){ &p->matrix, together, y->stride }, 1);
    check_near(t, together, y->wanted, y->count);
    for (size_t i = 0; i < p->tokens; i++)
        decode_one(&m, &p->matrix, p->x + i * p->matrix.columns, apart + i * y->stride);
    check_same(t, together, apart, y->count * sizeof *apart, "each token by itself");
}

static void check_product(check *t, product p, pattern kind) {
    check_subject(t, "%zu tokens by %s %s of %zu by %zu, precision %d", p.tokens, pattern_name(kind),
                  gguf_dtype_name(p.matrix.dtype), p.matrix.rows, p.matrix.columns, (int)p.precision);
    p.w = make_weights(t, p.matrix.dtype, kind, p.matrix.rows * p.matrix.columns);
    p.matrix.data = p.w.stored;
    p.x = make_inputs(t, kind, p.tokens, p.matrix.columns);
    output y = expect(t, &p);
    FOR_EACH_LEVEL(t, cpu) {
        check_matmul(t, &p, &y);
        check_matvec(t, &p, &y);
        check_company(t, &p, &y);
    }
    check_release(t);
}

static void check_products_of(check *t, gguf_pool *pool, gguf_dtype dtype, quant_precision precision) {
    size_t block = gguf_dtype_info_of(dtype)->block_values;
    /* Short of a panel; and past a panel, a strip and a block of depth, where floats take both parities. */
    size_t deep = QUANT_BLOCK_DEPTH + GGUF_MAX(block, 2);
    check_product(t, (product){ pool, precision, { dtype, NULL, 3, block }, .tokens = 19 }, MIXED);
    check_product(
        t,
        (product){ pool, precision, { dtype, NULL, QUANT_MAX_PANEL + 1, deep }, .tokens = QUANT_STRIP + 1 },
        MIXED);
    if (precision == QUANT_AS_USED)
        check_product(
            t, (product){ pool, precision, { dtype, NULL, 3, QUANT_BYTE_DEPTH + deep }, .tokens = 5 }, MIXED);
    for (pattern kind = HIGHEST; block > 1 && precision == QUANT_AS_USED && kind < PATTERN_COUNT; kind++)
        check_product(t, (product){ pool, precision, { dtype, NULL, 2, deep }, .tokens = 2 }, kind);
}

typedef struct {
    const float *from;
    float *to;
    size_t columns;
} row_copier;

static void copy_row(const void *context, size_t token) {
    const row_copier *c = context;
    memcpy(c->to + token * c->columns, c->from + token * c->columns, c->columns * sizeof *c->to);
}

/* Matrices of several types take inputs that are made on the way, and the last overwrites what they came
 * from. */
static void check_shared_inputs(check *t, gguf_pool *pool, size_t tokens, bool is_decode) {
    enum { COLUMNS = 256, COUNT = 4 };
    static const gguf_dtype dtypes[COUNT] = { GGUF_Q4_K, GGUF_Q4_K, GGUF_F16, GGUF_Q8_0 };
    check_subject(t, "several products of %zu tokens", tokens);
    float *x = check_floats(t, tokens * COLUMNS, 1), *wanted[COUNT];
    quant_multiplier m = { pool, QUANT_AS_USED,
                           check_alloc(t, quant_matmul_scratch(tokens, COLUMNS) / 4, 4) };
    quant_matrix w[COUNT];
    quant_product products[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        size_t rows = i + 1 < COUNT ? 37 * (i + 1) : COLUMNS;
        w[i] = (quant_matrix){ dtypes[i], make_weights(t, dtypes[i], MIXED, rows * COLUMNS).stored, rows,
                               COLUMNS };
        wanted[i] = check_alloc(t, tokens * rows, sizeof(float));
        quant_multiply(&m, &(quant_inputs){ x, tokens, is_decode },
                       &(quant_product){ &w[i], wanted[i], rows }, 1);
        products[i] =
            (quant_product){ &w[i], i + 1 < COUNT ? check_alloc(t, tokens * rows, sizeof(float)) : x, rows };
    }
    row_copier copier = { x, check_alloc(t, tokens * COLUMNS, sizeof(float)), COLUMNS };
    quant_multiply(&m, &(quant_inputs){ copier.to, tokens, is_decode, copy_row, &copier }, products, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        check_same(t, products[i].y, wanted[i], tokens * w[i].rows * sizeof(float), "a call of its own");
    check_release(t);
}

/* A panel whose steps are of like size may take a quicker loop than one with a tiny step. */
static void check_neighbours(check *t, gguf_dtype dtype) {
    enum { ROWS = QUANT_MAX_PANEL, COLUMNS = 320, TOKENS = QUANT_STRIP + 1 };
    check_subject(t, "%s beside a row with a tiny step", gguf_dtype_name(dtype));
    size_t bytes = gguf_dtype_bytes(dtype, ROWS * COLUMNS);
    float *values = check_floats(t, ROWS * COLUMNS, 1), *x = check_floats(t, TOKENS * COLUMNS, 1);
    product p[2];
    for (size_t i = 0; i < 2; i++) {
        void *stored = check_alloc(t, bytes, 1);
        check_require(quant_encode(dtype, values, ROWS, COLUMNS, NULL, stored), "small values overflow");
        p[i] = (product){ NULL, QUANT_AS_USED, { dtype, stored, ROWS, COLUMNS } };
        for (size_t k = 0; k < QUANT_MAX_GROUP; k++) values[k] *= 1e-3f;
    }
    FOR_EACH_LEVEL(t, cpu) {
        float y[2][TOKENS][ROWS];
        quant_multiplier m = multiplier(t, p, NULL, TOKENS);
        for (size_t i = 0; i < 2; i++) multiply_batch(&m, &p[i].matrix, x, TOKENS, *y[i], ROWS);
        for (size_t token = 0; token < TOKENS; token++)
            check_same(t, y[0][token] + 1, y[1][token] + 1, (ROWS - 1) * sizeof(float), "like neighbours");
    }
    check_release(t);
}

static void check_products(check *t) {
    gguf_error err;
    gguf_pool *pool = gguf_pool_create(3, &err);
    check_require(pool, "no threads");
    FOR_EACH_TYPE(dtype) {
        for (quant_precision precision = QUANT_AS_USED; precision <= QUANT_EXACT; precision++)
            check_products_of(t, pool, dtype, precision);
    }
    /* So many rows that one thread takes them in larger blocks than three, and a matvec has several tasks. */
    check_product(t, (product){ pool, QUANT_AS_USED, { GGUF_BF16, NULL, 601, 130 }, .tokens = 2 }, MIXED);
    check_product(t, (product){ pool, QUANT_AS_USED, { GGUF_Q8_0, NULL, 601, 160 }, .tokens = 2 }, MIXED);
    check_neighbours(t, GGUF_Q4_0);
    check_neighbours(t, GGUF_Q5_0);
    check_shared_inputs(t, pool, 1, true);
    check_shared_inputs(t, pool, 19, true);
    check_shared_inputs(t, pool, 103, false);
    gguf_pool_destroy(pool);
}

int main(int argc, char **argv) {
    static check_suite *const suites[] = { print_levels, check_gemm, check_products };
    return check_main(argc, argv, suites, GGUF_COUNT_OF(suites));
}
