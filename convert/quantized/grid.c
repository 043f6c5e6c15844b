#include "convert/quantized/grid.h"

#include <inttypes.h>

static uint64_t inputs_of(const grid *g) { return hf_tensor_columns(&g->weight); }
static uint64_t outputs_of(const grid *g) { return g->weight.shape[g->weight.rank - 2]; }
static uint64_t groups_of(const grid *g) { return gguf_div_up(inputs_of(g), g->group_inputs); }
static uint64_t blocks_of(const grid *g) { return gguf_div_up(outputs_of(g), g->block_outputs); }
static uint64_t words_for(const grid *g, uint64_t numbers) { return gguf_div_up(numbers * g->bits, 32); }

static hf_tensor stored_shape(const grid *g, int kind) {
    const grid_table *table = &g->tables[kind];
    uint64_t rows = kind == GRID_CODES ? outputs_of(g) : blocks_of(g);
    uint64_t columns = kind == GRID_CODES ? inputs_of(g) : groups_of(g);
    if (table->packing == GRID_ALONG_INPUTS) columns = words_for(g, columns);
    if (table->packing >= GRID_ALONG_OUTPUTS) rows = words_for(g, rows);
    hf_tensor shape = g->weight;
    shape.shape[shape.rank - 2] = table->is_transposed ? columns : rows;
    shape.shape[shape.rank - 1] = table->is_transposed ? rows : columns;
    return shape;
}

static hf_tensor without_ones(hf_tensor tensor) {
    uint32_t rank = 0;
    for (uint32_t i = 0; i < tensor.rank; i++)
        if (tensor.shape[i] != 1) tensor.shape[rank++] = tensor.shape[i];
    tensor.rank = rank;
    return tensor;
}

static bool check_table(const grid *g, int kind, gguf_error *err) {
    const grid_table *table = &g->tables[kind];
    const hf_tensor *tensor = table->tensor;
    if (!tensor) return true;
    hf_number number = tensor->element->number;
    hf_tensor wanted = stored_shape(g, kind), found = *tensor;
    /* One scale for a tensor or a row is saved with or without sizes of 1. */
    if (!table->is_transposed && !table->packing) {
        wanted = without_ones(wanted);
        found = without_ones(found);
    }
    if (table->packing ? number != HF_I32
                       : number > (kind == GRID_ZEROS && !table->is_transposed ? HF_I64 : HF_U8))
        gguf_error_set(err, GGUF_ERR_UNSUPPORTED,
                       "its type is %s, which this quantization does not use; " HF_USE_THE_ORIGINAL,
                       tensor->type_name);
    else if (!hf_tensor_same_shape(&found, &wanted))
        gguf_error_set(err, GGUF_ERR_FORMAT,
                       "its shape is %s, but the quantization's settings call for %s; check that config.json "
                       "belongs to these weights",
                       hf_tensor_shape(tensor).text, hf_tensor_shape(&wanted).text);
    else
        return true;
    return hf_fail_in_tensor(err, tensor);
}

bool grid_check(const grid *g, gguf_error *err) {
    const hf_tensor *groups = g->group_of_input;
    if (groups && (groups->rank != 1 || groups->shape[0] != inputs_of(g) ||
                   (groups->element->number != HF_I32 && groups->element->number != HF_I64))) {
        gguf_error_set(err, GGUF_ERR_FORMAT,
                       "it is %s of shape %s, but must be %" PRIu64 " integers; download the weights again",
                       groups->type_name, hf_tensor_shape(groups).text, inputs_of(g));
        return hf_fail_in_tensor(err, groups);
    }
    return check_table(g, GRID_CODES, err) && check_table(g, GRID_SCALES, err) &&
           check_table(g, GRID_ZEROS, err);
}

/* Rows of a table as they would be stored with the outputs first. Release with free(). */
static void *fetch(const grid *g, int kind, uint64_t first_row, size_t rows, size_t columns,
                   gguf_error *err) {
    const hf_tensor *tensor = g->tables[kind].tensor;
    void *stored = gguf_alloc_aligned(rows, (size_t)hf_tensor_bytes(tensor, columns), err);
    if (stored &&
        (g->tables[kind].is_transposed
             ? hf_transposer_read(g->transposers[kind], g->store, tensor, first_row, rows, stored, err)
             : g->store->ops->read(g->store, tensor, first_row * columns, rows * columns, stored, err)))
        return stored;
    free(stored);
    return NULL;
}

/* The number at `bit` of a run whose words are `stride` apart. */
static inline float unpack(const uint32_t *words, size_t stride, size_t bit, unsigned bits,
                           bool is_less_one) {
    const uint32_t *word = words + bit / 32 * stride;
    uint32_t number = word[0] >> bit % 32;
    if (bit % 32 + bits > 32) number |= word[stride] << (32 - bit % 32);
    return (float)(int32_t)((number + is_less_one) & ((1u << bits) - 1));
}

static void unpack_row(const uint32_t *words, unsigned bits, size_t columns, float *out) {
    size_t i = 0;
    for (; bits == 4 && i + 8 <= columns; i += 8) /* The usual case, in a form that compilers unroll. */
        for (unsigned j = 0; j < 8; j++) out[i + j] = (float)(int32_t)(words[i / 8] >> 4 * j & 15);
    for (; i < columns; i++) out[i] = unpack(words, 1, i * bits, bits, false);
}

static bool read_along_inputs(const grid *g, int kind, uint64_t first_row, size_t rows, size_t columns,
                              float *out, gguf_error *err) {
    size_t row_words = (size_t)words_for(g, columns);
    uint32_t *words = fetch(g, kind, first_row, rows, row_words, err);
    if (!words) return false;
    for (size_t row = 0; row < rows; row++)
        unpack_row(words + row * row_words, g->bits, columns, out + row * columns);
    free(words);
    return true;
}

static bool read_along_outputs(const grid *g, int kind, uint64_t first_row, size_t rows, size_t columns,
                               float *out, gguf_error *err) {
    const grid_table table = g->tables[kind];
    unsigned bits = g->bits;
    uint64_t first_word = first_row * bits / 32;
    size_t word_rows = (size_t)(words_for(g, first_row + rows) - first_word);
    uint32_t *words = fetch(g, kind, first_word, word_rows, columns, err);
    if (!words) return false;
    for (size_t i = 0; table.borrows && i < word_rows * columns; i++)
        words[i] += UINT32_MAX / ((1u << bits) - 1);
    for (uint64_t row = first_row; row < first_row + rows; row++, out += columns) {
        uint64_t place = table.packing == GRID_ALONG_OUTPUTS ? row : row / 8 * 8 + row % 8 / 2 + row % 2 * 4;
        size_t bit = (size_t)(place * bits - first_word * 32);
        for (size_t i = 0; i < columns; i++)
            out[i] = unpack(words + i, columns, bit, bits, table.is_less_one && !table.borrows);
    }
    free(words);
    return true;
}

static bool read_unpacked(const grid *g, int kind, uint64_t first_row, size_t rows, size_t columns,
                          float *out, gguf_error *err) {
    hf_number number = g->tables[kind].tensor->element->number;
    if (kind == GRID_SCALES && number == HF_U8) number = HF_F8_E8M0;
    void *stored = fetch(g, kind, first_row, rows, columns, err);
    if (!stored) return false;
    hf_element_decode(number, stored, out, rows * columns);
    free(stored);
    return true;
}

static bool read_table(const grid *g, int kind, uint64_t first_row, size_t rows, size_t columns, float *out,
                       gguf_error *err) {
    const grid_table *table = &g->tables[kind];
    bool ok = true;
    if (!table->tensor)
        memset(out, 0, rows * columns * sizeof *out);
    else if (table->packing == GRID_UNPACKED)
        ok = read_unpacked(g, kind, first_row, rows, columns, out, err);
    else if (table->packing == GRID_ALONG_INPUTS)
        ok = read_along_inputs(g, kind, first_row, rows, columns, out, err);
    else
        ok = read_along_outputs(g, kind, first_row, rows, columns, out, err);
    for (size_t i = 0; ok && table->offset != 0 && i < rows * columns; i++) out[i] += table->offset;
    return ok;
}

static bool read_groups(const grid *g, float *group_of_input, gguf_error *err) {
    const hf_tensor *tensor = g->group_of_input;
    size_t inputs = (size_t)inputs_of(g);
    double groups = (double)groups_of(g);
    if (!hf_store_read_floats(g->store, tensor, 0, inputs, group_of_input, err)) return false;
    for (size_t i = 0; i < inputs; i++) {
        if (group_of_input[i] >= 0 && group_of_input[i] < groups) continue;
        gguf_error_set(err, GGUF_ERR_FORMAT,
                       "it names group %.0f, but there are only %.0f; download the weights again",
                       group_of_input[i], groups);
        return hf_fail_in_tensor(err, tensor);
    }
    return true;
}

static void scale_runs(float *row, size_t inputs, size_t run, const float *scales, const float *zeros) {
    for (size_t start = 0; start < inputs; start += run) {
        float scale = *scales++, zero = *zeros++;
        for (size_t i = start, end = GGUF_MIN(start + run, inputs); i < end; i++)
            row[i] = scale * (row[i] - zero);
    }
}

static void scale_scattered(float *row, size_t inputs, const float *group_of_input, const float *scales,
                            const float *zeros) {
    for (size_t i = 0; i < inputs; i++) {
        int64_t group = (int64_t)group_of_input[i];
        row[i] = scales[group] * (row[i] - zeros[group]);
    }
}

/* The row of scales and zeros that a row of weights has. */
static uint64_t block_of(const grid *g, uint64_t row) {
    return row / outputs_of(g) * blocks_of(g) + row % outputs_of(g) / g->block_outputs;
}

bool grid_compute(const hf_formula *formula, uint64_t first_row, size_t rows, void *out, gguf_error *err) {
    const grid *g = (const grid *)formula;
    uint64_t first_block = block_of(g, first_row);
    size_t inputs = (size_t)inputs_of(g), groups = (size_t)groups_of(g);
    size_t blocks = (size_t)(block_of(g, first_row + rows - 1) - first_block) + 1;
    float *scales = gguf_alloc_aligned(2 * blocks * groups + inputs, sizeof *scales, err);
    if (!scales) return false;
    float *zeros = scales + blocks * groups, *group_of_input = zeros + blocks * groups;
    bool ok = read_table(g, GRID_CODES, first_row, rows, inputs, out, err) &&
              read_table(g, GRID_SCALES, first_block, blocks, groups, scales, err) &&
              read_table(g, GRID_ZEROS, first_block, blocks, groups, zeros, err) &&
              (!g->group_of_input || read_groups(g, group_of_input, err));
    for (size_t i = 0; ok && i < rows; i++) {
        float *row = (float *)out + i * inputs;
        size_t at = (size_t)(block_of(g, first_row + i) - first_block) * groups;
        if (g->group_of_input)
            scale_scattered(row, inputs, group_of_input, scales + at, zeros + at);
        else
            scale_runs(row, inputs, (size_t)g->group_inputs, scales + at, zeros + at);
    }
    free(scales);
    return ok;
}
