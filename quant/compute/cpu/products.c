/* The entries for products with weights, and for statistics. */
#include "quant/compute/cpu/arrays.h"
#include "quant/compute/cpu/matmul.h"
#include "quant/compute/cpu/queue.h"
#include "quant/compute/cpu/symmetric.h"
#include "quant/kernels/gemm.h"
#include "quant/kernels/values.h"

static quant_matrix matrix_of(const quant_weights *w) {
    return (quant_matrix){
        .dtype = w->dtype, .data = (const char *)w->memory + w->offset, .rows = w->rows, .columns = w->columns
    };
}

/* The steps that wait become the product's prologue. */
static void multiply(quant_device *d, const quant_projection *projections, size_t count, quant_buffer x,
                     bool is_decode) {
    cpu_device *cpu = cpu_of(d)->rows == x.rows ? cpu_of(d) : cpu_flush(d);
    quant_matrix matrices[QUANT_MOST_PRODUCTS];
    quant_product products[QUANT_MOST_PRODUCTS];
    for (size_t i = 0; i < count; i++) {
        matrices[i] = matrix_of(&projections[i].weights);
        products[i] =
            (quant_product){ &matrices[i], cpu_row(&projections[i].out, 0), projections[i].out.stride };
    }
    quant_inputs inputs = { .values = cpu_row(&x, 0),
                            .tokens = x.rows,
                            .is_decode = is_decode,
                            .prologue = cpu->step_count ? cpu_run_row : NULL,
                            .context = cpu };
    quant_multiply(&(quant_multiplier){ cpu->pool, cpu->precision, cpu->scratch }, &inputs, products, count);
    cpu->step_count = 0;
}

typedef struct {
    quant_buffer out;
    quant_matrix w;
} decoding;

static void decode_row(void *context, size_t row, unsigned worker) {
    const decoding *job = context;
    const quant_matrix *w = &job->w;
    (void)worker;
    quant_decode(w->dtype, (const char *)w->data + row * gguf_dtype_bytes(w->dtype, w->columns),
                 cpu_row(&job->out, row), w->columns);
}

static void decode(quant_device *d, quant_buffer out, const quant_weights *w) {
    gguf_pool_run(cpu_flush(d)->pool, w->rows, decode_row, &(decoding){ out, matrix_of(w) });
}

/* Some rows of a matrix, which are decoded at once. */
typedef struct {
    quant_buffer w, d_x, d_out;
    bool add;
} band;

static void multiply_columns(void *context, size_t block, unsigned worker) {
    const band *b = context;
    size_t first = block * QUANT_BLOCK_COLUMNS, columns = b->w.columns;
    (void)worker;
    quant_gemm(b->d_x.rows, GGUF_MIN(QUANT_BLOCK_COLUMNS, columns - first), b->w.rows,
               quant_rows(cpu_row(&b->d_out, 0), b->d_out.stride),
               quant_rows(cpu_row(&b->w, 0) + first, columns), cpu_row(&b->d_x, 0) + first, b->d_x.stride,
               b->add);
}

static void multiply_backward(quant_device *d, quant_buffer d_x, quant_buffer d_out, const quant_weights *w,
                              bool add) {
    const cpu_device *cpu = cpu_flush(d);
    for (size_t row = 0; row < w->rows; row += QUANT_BLOCK_DEPTH) {
        quant_weights stored = quant_weights_rows(*w, row, GGUF_MIN(QUANT_BLOCK_DEPTH, w->rows - row));
        band b = { quant_buffer_of(cpu->scratch, stored.rows, stored.columns), d_x,
                   quant_buffer_columns(d_out, row, stored.rows), add || row };
        decode(d, b.w, &stored);
        gguf_pool_run(cpu->pool, gguf_div_up(w->columns, QUANT_BLOCK_COLUMNS), multiply_columns, &b);
    }
}

enum { SQUARED_COLUMNS = 256 };

typedef struct {
    quant_buffer sums, x;
} squaring;

/* Threads take columns, not tokens, so that each sum has one order. */
static void square_columns(void *context, size_t task, unsigned worker) {
    const squaring *s = context;
    size_t first = task * SQUARED_COLUMNS, width = GGUF_MIN(SQUARED_COLUMNS, s->x.columns - first);
    float *restrict sums = cpu_row(&s->sums, 0) + first;
    (void)worker;
    for (size_t t = 0; t < s->x.rows; t++) {
        const float *row = cpu_row(&s->x, t) + first;
        for (size_t i = 0; i < width; i++) sums[i] += row[i] * row[i];
    }
}

static void add_squares(quant_device *d, quant_buffer sums, quant_buffer x) {
    gguf_pool_run(cpu_flush(d)->pool, gguf_div_up(x.columns, SQUARED_COLUMNS), square_columns,
                  &(squaring){ sums, x });
}

static quant_multiplier multiplier_of(const cpu_device *cpu) {
    return (quant_multiplier){ cpu->pool, cpu->precision, cpu->scratch };
}

static void add_gram(quant_device *d, quant_buffer h, quant_buffer x, quant_buffer scales) {
    quant_multiplier m = multiplier_of(cpu_flush(d));
    quant_add_gram(&m, cpu_row(&x, 0), x.rows, cpu_optional(&scales), x.columns, cpu_row(&h, 0));
}

static void cholesky(quant_device *d, quant_buffer h, float least) {
    quant_multiplier m = multiplier_of(cpu_flush(d));
    quant_cholesky(&m, cpu_row(&h, 0), h.columns, least);
}

void cpu_add_products(quant_device *table) {
    table->decode = decode;
    table->multiply = multiply;
    table->multiply_backward = multiply_backward;
    table->add_squares = add_squares;
    table->add_gram = add_gram;
    table->cholesky = cholesky;
}
