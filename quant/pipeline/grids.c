#include "quant/pipeline/grids.h"

#include "quant/on_grid.h"
#include "quant/quant.h"

static bool type_keeps(gguf_dtype type, const float *row, size_t columns) {
    return gguf_dtype_is_quantized(type) && gguf_dtype_fits(type, columns) &&
           quant_is_on_grid(quant_format_of(type), row, columns);
}

/* Zeros, or any one value, lie on a grid by chance. */
static bool is_uniform(const float *row, size_t columns) {
    return !memcmp(row, row + 1, (columns - 1) * sizeof *row);
}

static bool check_matrix(const gguf_source *source, const gguf_tensor *from, gguf_dtype planned, bool is_open,
                         bool *is_kept, gguf_error *err) {
    enum { MOST_ROWS = 16 };
    size_t columns = (size_t)from->shape[0];
    float *row = gguf_alloc(columns, 2 * sizeof *row, err); /* The stored row comes after the decoded one. */
    bool ok = row != NULL;
    for (uint64_t i = 0; ok && i < GGUF_MIN(gguf_tensor_rows(from), MOST_ROWS); i++) {
        if (!(ok = transcode_read(source, from, i, 1, row + columns, err))) break;
        quant_decode(from->dtype, row + columns, row, columns);
        if (is_uniform(row, columns)) continue;
        *is_kept = is_open ? type_keeps(GGUF_Q4_0, row, columns) || type_keeps(GGUF_MXFP4, row, columns)
                           : type_keeps(planned, row, columns);
        break;
    }
    free(row);
    return ok;
}

bool grids_find(const gguf_source *source, const quant_plan *plan, bool may_change, const gguf_tensor **found,
                gguf_error *err) {
    *found = NULL;
    for (size_t i = 0; !*found && i < plan->file.tensor_count; i++) {
        const gguf_tensor *from = plan->items[i].from;
        bool is_kept = false;
        if (gguf_tensor_is_quantizable(from) && gguf_slot_of(from->name).layer != GGUF_NO_LAYER &&
            !check_matrix(source, from, plan->file.tensors[i].dtype, may_change && plan->is_open[i], &is_kept,
                          err))
            return false;
        if (is_kept) *found = from;
    }
    return true;
}
