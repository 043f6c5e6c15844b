#include "convert/lora/merge.h"

#include <math.h>

#include "convert/hf/layer.h"
#include "quant/gemm.h"

typedef struct {
    hf_layer layer;
    lora_adapter *adapter;
    lora_base base;
    hf_bare_index names; /* Of the store below. */
} merger;

typedef struct {
    hf_formula formula;
    const hf_store *start_store, *adapter;
    const hf_tensor *start; /* The base's tensor, or its replacement. */
    lora_change change;
    const float *column_factors; /* For DoRA where the outputs are columns. */
} merged;

static bool put_token_rows(const merged *m, uint64_t first_row, size_t rows, float *out, gguf_error *err) {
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

/* Adds rows of scale * B A, or of its transpose. */
static bool add_product(const merged *m, uint64_t first_row, size_t rows, float *out, gguf_error *err) {
    const hf_tensor *a = m->change.parts[LORA_A], *b = m->change.parts[LORA_B];
    size_t rank = (size_t)a->shape[0], columns = (size_t)hf_tensor_columns(m->start);
    bool is_transposed = m->change.is_transposed;
    float *left = gguf_alloc_aligned(rows + columns, rank * sizeof *left, err);
    if (!left) return false;
    float *right = left + rows * rank;
    bool ok = hf_store_read_floats(m->adapter, is_transposed ? b : a, 0, rank * columns, right, err);
    for (size_t k = 0; ok && is_transposed && k < rank; k++)
        ok = hf_store_read_floats(m->adapter, a, k * a->shape[1] + first_row, rows, left + k * rows, err);
    if (ok && !is_transposed)
        ok = hf_store_read_floats(m->adapter, b, first_row * rank, rows * rank, left, err);
    for (size_t i = 0; ok && i < rows * rank; i++) left[i] *= m->change.scale;
    if (ok)
        quant_gemm(rows, columns, rank, is_transposed ? quant_transposed(left, rows) : quant_rows(left, rank),
                   is_transposed ? quant_transposed(right, rank) : quant_rows(right, columns), out, columns,
                   true);
    free(left);
    return ok;
}

static bool add_bias(const merged *m, uint64_t first, size_t count, float *out, gguf_error *err) {
    float *bias = gguf_alloc_aligned(count, sizeof *bias, err);
    bool ok = bias && hf_store_read_floats(m->adapter, m->change.parts[LORA_BIAS], first, count, bias, err);
    for (size_t i = 0; ok && i < count; i++) out[i] += m->change.scale * bias[i];
    free(bias);
    return ok;
}

/* All but DoRA's scaling. */
static bool compute_sum(const merged *m, uint64_t first_row, size_t rows, float *out, gguf_error *err) {
    const hf_tensor *const *parts = m->change.parts;
    size_t columns = (size_t)hf_tensor_columns(m->start);
    return hf_store_read_floats(m->start_store, m->start, first_row * columns, rows * columns, out, err) &&
           (!parts[LORA_TOKEN_ROWS] || put_token_rows(m, first_row, rows, out, err)) &&
           (!parts[LORA_A] || add_product(m, first_row, rows, out, err)) &&
           (!parts[LORA_BIAS] || add_bias(m, first_row * columns, rows * columns, out, err));
}

static bool set_row_lengths(const merged *m, uint64_t first_row, size_t rows, float *out, gguf_error *err) {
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
    const merged *m = (const merged *)formula;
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
static bool measure_columns(merged *m, gguf_arena *arena, gguf_error *err) {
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

static bool check_tokens(const lora_adapter *adapter, const lora_change *change, uint64_t rows,
                         gguf_error *err) {
    for (const cJSON *item = change->tokens ? change->tokens->child : NULL; item; item = item->next) {
        int64_t token;
        if (json_integer(item, &token) && (uint64_t)token < rows) continue;
        gguf_error_set(err, GGUF_ERR_FORMAT, "it lists %s, which is no token of the model; " LORA_MISMATCH,
                       json_show(item).text);
        gguf_error_set_key(err, "trainable_token_indices");
        return gguf_fail_in_file(err, adapter->config_path);
    }
    return true;
}

static bool is_outer(const merger *self, const char *bare, gguf_role role) {
    return strcmp(bare, hf_outer_name(self->base.arch, role).text) == 0;
}

/* Only the vocabulary can change in size. */
static bool check_replacement(const merger *self, const lora_change *change, hf_tensor target,
                              gguf_error *err) {
    const hf_tensor *replacement = change->parts[LORA_REPLACEMENT];
    if (!replacement) return true;
    if (is_outer(self, change->target, GGUF_ROLE_TOKEN_EMBD) ||
        is_outer(self, change->target, GGUF_ROLE_OUTPUT))
        target.shape[0] = replacement->shape[0];
    if (hf_tensor_same_shape(replacement, &target)) return true;
    gguf_error_set(err, GGUF_ERR_FORMAT, "its shape is %s, but the model's tensor has %s; " LORA_MISMATCH,
                   hf_tensor_shape(replacement).text, hf_tensor_shape(&target).text);
    return hf_fail_in_tensor(err, replacement);
}

/* `target` is a tensor of the store below, and `name` what the result is called. */
static bool add_merged(merger *self, const lora_change *change, const hf_tensor *target, const char *name,
                       gguf_error *err) {
    const hf_tensor *replacement = change->parts[LORA_REPLACEMENT],
                    *start = replacement ? replacement : target;
    gguf_arena *arena = &self->layer.store.arena;
    merged *m = gguf_arena_alloc(arena, 1, sizeof *m, err);
    if (!m || !check_replacement(self, change, *target, err) || !lora_check_shapes(change, start, err) ||
        !check_tokens(self->adapter, change, start->shape[0], err))
        return false;
    if (!target->is_readable) {
        gguf_error_set(err, GGUF_ERR_UNSUPPORTED, "its type is %s; use a checkpoint in F32, F16 or BF16",
                       target->type_name);
        return hf_fail_in_tensor(err, target);
    }
    const hf_store *adapter = self->adapter->store;
    *m = (merged){ { compute }, replacement ? adapter : self->layer.below, adapter, start, *change };
    if (change->parts[LORA_MAGNITUDE] && change->is_transposed && !measure_columns(m, arena, err))
        return false;
    hf_tensor result = *start;
    result.name = name;
    gguf_dtype rounded = gguf_dtype_is_quantized(target->dtype) ? GGUF_BF16 : target->dtype;
    return hf_layer_add(&self->layer, result, self->base.unrounded || target->rank < 2 ? GGUF_F32 : rounded,
                        &m->formula, err);
}

static const hf_tensor *find_below(const merger *self, const char *bare) {
    return hf_bare_index_find(&self->names, self->layer.below, bare);
}

static bool merge_change(merger *self, const lora_change *change, gguf_error *err) {
    const hf_tensor *target = hf_layer_take(&self->layer, find_below(self, change->target));
    if (target) return add_merged(self, change, target, target->name, err);
    gguf_error_set(err, GGUF_ERR_FORMAT, "the model has no %s for it to change; " LORA_MISMATCH,
                   change->target);
    return hf_fail_in_tensor(err, lora_any_part(change));
}

/* In training, the adapter of an embedding or a head applied to that module alone. Only token rows reach
 * both. */
static bool merge_tied_head(merger *self, bool *is_tied, gguf_error *err) {
    hf_new_name name = hf_outer_name(self->base.arch, GGUF_ROLE_OUTPUT);
    hf_new_name embedding_name = hf_outer_name(self->base.arch, GGUF_ROLE_TOKEN_EMBD);
    const lora_change *own = lora_find(self->adapter, name.text);
    const lora_change *other = lora_find(self->adapter, embedding_name.text);
    if (!own && !other) return true;
    const hf_tensor *head = hf_layer_take(&self->layer, find_below(self, name.text));
    const hf_tensor *start = head ? head : find_below(self, embedding_name.text);
    bool follows = !own && (self->adapter->ties_head ||
                            (!other->parts[LORA_A] && (other->is_copy || !other->parts[LORA_REPLACEMENT])));
    if (follows || !start) return true;
    *is_tied = false;
    /* Some savers keep only the head, and the embedding must not follow it. */
    if (!find_below(self, embedding_name.text) &&
        !add_merged(self, &(lora_change){ embedding_name.text }, start, embedding_name.text, err))
        return false;
    lora_change change = own ? *own : (lora_change){ name.text };
    if (!own && other->is_copy) change.parts[LORA_REPLACEMENT] = other->parts[LORA_REPLACEMENT];
    return add_merged(self, &change, start, head ? head->name : name.text, err);
}

static void release(hf_layer *layer) {
    merger *self = (merger *)layer;
    hf_bare_index_free(&self->names);
    lora_close(self->adapter);
}

hf_store *lora_merge(hf_store *store, lora_adapter *adapter, lora_base *base, gguf_error *err) {
    merger *self = hf_layer_create(sizeof *self, store, release, err);
    if (!self) {
        lora_close(adapter);
        return NULL;
    }
    self->adapter = adapter;
    self->base = *base;
    bool has_tied_head = base->is_tied && gguf_arch_has(base->arch, GGUF_ROLE_OUTPUT);
    bool ok = hf_bare_index_fill(&self->names, base->arch, store, err);
    for (const lora_change *change = adapter->changes; ok && change < adapter->changes + adapter->count;
         change++)
        ok = (has_tied_head && is_outer(self, change->target, GGUF_ROLE_OUTPUT)) ||
             merge_change(self, change, err);
    if (ok && (!has_tied_head || merge_tied_head(self, &base->is_tied, err)) &&
        hf_layer_finish(&self->layer, err))
        return &self->layer.store;
    hf_store_close(&self->layer.store);
    return NULL;
}
