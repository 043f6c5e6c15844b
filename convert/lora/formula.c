#include "convert/lora/formula.h"

#include <math.h>

#include "quant/kernels/gemm.h"

static bool put_token_rows(const lora_formula *m, uint64_t first_row, size_t rows, float *out,
                           gguf_error *err) {
    size_t columns = (size_t)hf_tensor_columns(m->start);
    uint64_t number = 0;
    for (const cJSON *token = m->change.tokens->child; token; token = token->next, number++) {
        uint64_t row = (uint64_t)token->valuedouble - first_row;
        if (row < rows && !hf_store_read_floats(m->adapter, m->change.parts[LORA_TOKEN_ROWS],
                                                number * columns, columns, out + row * columns, err))
            return false;
    }
    return true;
}

/* Adds rows of one expert's scale * B A, or of its transpose. */
static bool add_product(const lora_formula *m, uint64_t expert, uint64_t first_row, size_t rows, float *out,
                        gguf_error *err) {
    size_t rank = (size_t)m->change.rank, columns = (size_t)hf_tensor_columns(m->start);
    bool is_transposed = m->change.is_transposed, ok = true;
    float *left = gguf_alloc_aligned(rows + columns, rank * sizeof *left, err);
    if (!left) return false;
    float *right = left + rows * rank, *a = is_transposed ? left : right;
    size_t inputs = is_transposed ? rows : columns;
    for (size_t k = 0, together = is_transposed ? 1 : rank; ok && k < rank; k += together)
        ok = lora_read_a(m->adapter, &m->change, expert, k, is_transposed ? first_row : 0, together * inputs,
                         a + k * inputs, err);
    ok = ok && (is_transposed ? lora_read_b(m->adapter, &m->change, expert, 0, columns, right, err)
                              : lora_read_b(m->adapter, &m->change, expert, first_row, rows, left, err));
    for (size_t i = 0; ok && i < rows * rank; i++) left[i] *= m->change.scale;
    if (ok)
        quant_gemm(rows, columns, rank, is_transposed ? quant_transposed(left, rows) : quant_rows(left, rank),
                   is_transposed ? quant_transposed(right, rank) : quant_rows(right, columns), out, columns,
                   true);
    free(left);
    return ok;
}

static bool add_products(const lora_formula *m, uint64_t first_row, size_t rows, float *out,
                         gguf_error *err) {
    uint64_t height = m->start->shape[m->start->rank - 2], end = first_row + rows;
    for (uint64_t row = first_row, count; row < end; row += count) {
        count = GGUF_MIN(end - row, height - row % height);
        if (!add_product(m, m->first_expert + row / height, m->first_row + row % height, (size_t)count,
                         out + (row - first_row) * hf_tensor_columns(m->start), err))
            return false;
    }
    return true;
}

static bool add_bias(const lora_formula *m, uint64_t first, size_t count, float *out, gguf_error *err) {
    float *bias = gguf_alloc_aligned(count, sizeof *bias, err);
    bool ok = bias && hf_store_read_floats(m->adapter, m->change.parts[LORA_BIAS], first, count, bias, err);
    for (size_t i = 0; ok && i < count; i++) out[i] += m->change.scale * bias[i];
    free(bias);
    return ok;
}

/* All but DoRA's scaling. */
static bool compute_sum(const lora_formula *m, uint64_t first_row, size_t rows, float *out, gguf_error *err) {
    const hf_tensor *const *parts = m->change.parts;
    size_t columns = (size_t)hf_tensor_columns(m->start);
    return hf_store_read_floats(m->start_store, m->start, first_row * columns, rows * columns, out, err) &&
           (!parts[LORA_TOKEN_ROWS] || put_token_rows(m, first_row, rows, out, err)) &&
           (!parts[LORA_A] || add_products(m, first_row, rows, out, err)) &&
           (!parts[LORA_BIAS] || add_bias(m, first_row * columns, rows * columns, out, err));
}

static bool set_row_lengths(const lora_formula *m, uint64_t first_row, size_t rows, float *out,
                            gguf_error *err) {
    size_t columns = (size_t)hf_tensor_columns(m->start);
    float *lengths = gguf_alloc_aligned(rows, sizeof *lengths, err);
    bool ok = lengths && hf_store_read_floats(m->adapter, m->change.parts[LORA_MAGNITUDE], first_row, rows,
                                              lengths, err);
    for (size_t row = 0; ok && row < rows; row++, out += columns) {
        double squares = 0;
        for (size_t i = 0; i < columns; i++) squares += (double)out[i] * out[i];
        float factor = (float)(lengths[row] / sqrt(squares));
        for (size_t i = 0; i < columns; i++) out[i] *= factor;
    }
    free(lengths);
    return ok;
}

static bool compute(const hf_formula *formula, uint64_t first_row, size_t rows, void *values,
                    gguf_error *err) {
    const lora_formula *m = (const lora_formula *)formula;
    size_t columns = (size_t)hf_tensor_columns(m->start);
    float *out = values;
    if (!compute_sum(m, first_row, rows, out, err)) return false;
    if (!m->column_factors)
        return !m->change.parts[LORA_MAGNITUDE] || set_row_lengths(m, first_row, rows, out, err);
    for (size_t row = 0; row < rows; row++, out += columns)
        for (size_t i = 0; i < columns; i++) out[i] *= m->column_factors[i];
    return true;
}

/* The length of a column takes a pass over the whole matrix. */
static bool measure_columns(lora_formula *m, gguf_arena *arena, gguf_error *err) {
    enum { STEP_ROWS = 64 };
    size_t columns = (size_t)m->start->shape[1];
    float *factors = gguf_arena_alloc(arena, columns, sizeof *factors, err);
    float *values = gguf_alloc_aligned(STEP_ROWS, columns * sizeof *values, err);
    double *squares = gguf_alloc(columns, sizeof *squares, err);
    bool ok = factors && values && squares &&
              hf_store_read_floats(m->adapter, m->change.parts[LORA_MAGNITUDE], 0, columns, factors, err);
    for (uint64_t first = 0; ok && first < m->start->shape[0]; first += STEP_ROWS) {
        size_t rows = (size_t)GGUF_MIN(m->start->shape[0] - first, STEP_ROWS);
        ok = compute_sum(m, first, rows, values, err);
        for (const float *row = values; ok && row < values + rows * columns; row += columns)
            for (size_t i = 0; i < columns; i++) squares[i] += (double)row[i] * row[i];
    }
    for (size_t i = 0; ok && i < columns; i++) factors[i] = (float)(factors[i] / sqrt(squares[i]));
    m->column_factors = factors;
    free(squares);
    free(values);
    return ok;
}

bool lora_formula_finish(lora_formula *m, gguf_arena *arena, gguf_error *err) {
    m->formula.compute = compute;
    return !m->change.parts[LORA_MAGNITUDE] || !m->change.is_transposed || measure_columns(m, arena, err);
}
