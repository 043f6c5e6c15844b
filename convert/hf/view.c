#include "convert/hf/view.h"

#include "convert/hf/head_matrices.h"
#include "quant/kernels/values.h"

enum { MOST_SCATTERED_ROWS = 128 };

/* One expert's matrix. */
typedef struct {
    const hf_layout *layout;
    const hf_store *store;
    hf_transposer *transposer;
    const hf_tensor *tensor;
    uint64_t base; /* Its first stored row. */
    size_t row_bytes;
} matrix;

static bool read_stored(const matrix *m, size_t first, size_t rows, void *out, gguf_error *err) {
    size_t columns = m->layout->columns;
    return m->layout->is_transposed
               ? hf_transposer_read(m->transposer, m->store, m->tensor, m->base + first, rows, out, err)
               : m->store->ops->read(m->store, m->tensor, (m->base + first) * columns, rows * columns, out,
                                     err);
}

/* Takes every `step`-th row from `row` on, for as long as they lie evenly and closely in the store, with one
 * read. Returns how many, or 0. */
static size_t read_run(const matrix *m, size_t row, size_t end, size_t step, char *out, gguf_error *err) {
    const hf_layout *l = m->layout;
    size_t first = hf_layout_row(l, row), count = 1;
    size_t stride = row + step < end && hf_layout_row(l, row + step) == first + 2 ? 2 : 1;
    bool is_dense = step == 1 && stride == 1;
    while (row + count * step < end && hf_layout_row(l, row + count * step) == first + count * stride &&
           (is_dense || count < MOST_SCATTERED_ROWS))
        count++;
    if (is_dense) return read_stored(m, first, count, out, err) ? count : 0;
    char *run = gguf_alloc_aligned(count * stride, m->row_bytes, err);
    bool ok = run && read_stored(m, first, (count - 1) * stride + 1, run, err);
    for (size_t i = 0; ok && i < count; i++)
        memcpy(out + i * step * m->row_bytes, run + i * stride * m->row_bytes, m->row_bytes);
    free(run);
    return ok ? count : 0;
}

static bool order_columns(const matrix *m, size_t rows, char *out, gguf_error *err) {
    const hf_layout *l = m->layout;
    size_t head_bytes = (size_t)hf_tensor_bytes(m->tensor, l->head);
    char *stored = gguf_alloc_aligned(1, m->row_bytes, err);
    if (!stored) return false;
    for (size_t row = 0; row < rows; row++, out += m->row_bytes) {
        memcpy(stored, out, m->row_bytes);
        for (size_t head = 0; head < l->value_heads; head++)
            memcpy(out + head * head_bytes,
                   stored + hf_layout_column(l, head * l->head) / l->head * head_bytes, head_bytes);
    }
    free(stored);
    return true;
}

/* Within an interleaved head, the even rows are one run in the store, and the odd rows another. */
static bool read_matrix(const matrix *m, size_t first, size_t rows, char *out, gguf_error *err) {
    gguf_layout kind = m->layout->entry->layout;
    size_t step = kind == GGUF_LAYOUT_INTERLEAVE_HALVES ? 2 : 1;
    for (size_t start = first; start < first + step; start++)
        for (size_t row = start, count; row < first + rows; row += count * step)
            if (!(count = read_run(m, row, first + rows, step, out + (row - first) * m->row_bytes, err)))
                return false;
    return kind != GGUF_LAYOUT_VALUE_HEAD_COLUMNS || order_columns(m, rows, out, err);
}

static bool read_widened(const matrix *m, size_t first, size_t rows, float *out, gguf_error *err) {
    char *narrow = gguf_alloc_aligned(rows, m->row_bytes, err);
    bool ok = narrow && read_matrix(m, first, rows, narrow, err);
    if (ok) quant_decode(m->tensor->dtype, narrow, out, rows * m->layout->columns);
    free(narrow);
    return ok;
}

/* Values move only within a stored row, so whole rows are read at once. */
static bool read_channels_last(const hf_view *view, const hf_store *store, size_t first, size_t count,
                               float *out, gguf_error *err) {
    size_t row = (size_t)view->parts[0]->shape[1], start = first / row * row,
           size = (size_t)gguf_round_up(first + count, row) - start;
    float *stored = gguf_alloc_aligned(size, sizeof *stored, err);
    bool ok = stored && hf_store_read_floats(store, view->parts[0], start, size, stored, err);
    for (size_t i = 0; ok && i < count; i++) out[i] = stored[hf_layout_row(&view->layout, first + i) - start];
    free(stored);
    return ok;
}

bool hf_view_read(const hf_view *view, const gguf_tensor *target, const hf_store *store,
                  hf_transposer *transposer, uint64_t first_row, size_t rows, void *out, gguf_error *err) {
    const hf_layout *l = &view->layout;
    if (l->entry->layout == GGUF_LAYOUT_HEADS_KEYS)
        return hf_read_head_keys(l, store, view->parts[0], target->dtype, first_row, rows, out, err);
    if (l->entry->layout == GGUF_LAYOUT_CHANNELS_LAST)
        return read_channels_last(view, store, (size_t)first_row * l->patch_size, rows * l->patch_size, out,
                                  err);
    uint64_t scale = l->is_vector ? target->shape[0] : 1, end = (first_row + rows) * scale;
    char *next = out;
    if (!view->parts) {
        memset(out, 0, rows * (size_t)gguf_tensor_row_bytes(target));
        return true;
    }
    for (uint64_t at = first_row * scale, count; at < end; at += count) {
        size_t expert = (size_t)(at / l->rows), row = (size_t)(at % l->rows);
        const hf_tensor *tensor = view->parts[l->is_separate ? expert : 0];
        matrix m = { l,
                     store,
                     transposer,
                     tensor,
                     l->is_separate ? 0 : (uint64_t)expert * l->stored_rows,
                     (size_t)hf_tensor_bytes(tensor, l->columns) };
        count = GGUF_MIN(end - at, l->rows - row);
        if (row < l->stored_rows) count = GGUF_MIN(count, l->stored_rows - row);
        if (row >= l->stored_rows)
            memset(next, 0, (size_t)gguf_dtype_bytes(target->dtype, count * l->columns));
        else if (tensor->dtype == target->dtype ? !read_matrix(&m, row, (size_t)count, next, err)
                                                : !read_widened(&m, row, (size_t)count, (void *)next, err))
            return false;
        next += gguf_dtype_bytes(target->dtype, count * l->columns);
    }
    hf_values_apply(l->values, out, rows * (size_t)target->shape[0]);
    return true;
}

void hf_view_read_ahead(const hf_view *view, const hf_store *store) {
    for (size_t i = 0; view->parts && i < (view->layout.is_separate ? view->layout.experts : 1); i++)
        hf_store_read_ahead(store, view->parts[i]);
}
