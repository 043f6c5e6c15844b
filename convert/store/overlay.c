#include "convert/store/overlay.h"

#include "quant/encode/encode.h"

enum { STEP_VALUES = 1 << 17 };

/* A tensor's `file` says which kind it is, and its `offset` is its number below or among the formulas. */
enum { PASSED_THROUGH, COMPUTED };

static bool narrow(const hf_tensor *tensor, const float *values, size_t count, void *out, gguf_error *err) {
    if (quant_encode(tensor->dtype, values, 1, count, NULL, out)) return true;
    if (quant_is_finite(GGUF_F32, values, count))
        gguf_error_set(err, GGUF_ERR_UNSUPPORTED,
                       "it comes out too large for %s, the checkpoint's type; convert it with --outtype f32",
                       tensor->type_name);
    else
        gguf_error_set(err, GGUF_ERR_FORMAT,
                       "it comes out as NaN or infinity; the weights are damaged, so download or export them "
                       "again");
    return hf_fail_in_tensor(err, tensor);
}

static bool compute_values(const hf_formula *formula, const hf_tensor *tensor, uint64_t first, size_t count,
                           char *out, gguf_error *err) {
    uint64_t columns = hf_tensor_columns(tensor), end = first + count, end_row = gguf_div_up(end, columns);
    uint64_t step = GGUF_MIN(gguf_div_up(STEP_VALUES, columns), end_row - first / columns);
    float *rows = gguf_alloc_aligned((size_t)(step * columns), sizeof *rows, err);
    bool ok = rows != NULL;
    for (uint64_t row = first / columns; ok && row < end_row; row += step) {
        uint64_t from = GGUF_MAX(row * columns, first), to = GGUF_MIN((row + step) * columns, end);
        char *target = out + hf_tensor_bytes(tensor, from - first);
        ok = formula->compute(formula, row, (size_t)GGUF_MIN(step, end_row - row), rows, err);
        if (ok && tensor->element)
            ok = narrow(tensor, rows + (from - row * columns), (size_t)(to - from), target, err);
        else if (ok)
            memcpy(target, (char *)rows + hf_tensor_bytes(tensor, from - row * columns),
                   (size_t)hf_tensor_bytes(tensor, to - from));
    }
    free(rows);
    return ok;
}

static bool read_values(const hf_store *store, const hf_tensor *tensor, uint64_t first, size_t count,
                        void *out, gguf_error *err) {
    const hf_overlay *self = (const hf_overlay *)store;
    const hf_store *below = self->below;
    if (tensor->file == PASSED_THROUGH)
        return below->ops->read(below, &below->tensors[tensor->offset], first, count, out, err);
    return !count || compute_values(self->formulas[tensor->offset], tensor, first, count, out, err);
}

static void read_ahead(const hf_store *store, const hf_tensor *tensor) {
    const hf_overlay *self = (const hf_overlay *)store;
    const hf_store *below = self->below;
    if (tensor->file == PASSED_THROUGH) hf_store_read_ahead(below, &below->tensors[tensor->offset]);
    for (size_t i = 0; tensor->file == COMPUTED && below && i < below->count; i++)
        if (self->taken[i] == tensor->offset + 1) hf_store_read_ahead(below, &below->tensors[i]);
}

static void release_overlay(hf_store *store) {
    hf_overlay *self = (hf_overlay *)store;
    if (self->release) self->release(self);
    free((void *)self->formulas);
    free(self->taken);
    hf_store_close(self->below);
}

void *hf_overlay_create(size_t size, hf_store *below, void (*release)(hf_overlay *), gguf_error *err) {
    static const hf_store_ops ops = { read_values, release_overlay, read_ahead };
    hf_overlay *self = gguf_alloc(1, size, err);
    if (!self) {
        hf_store_close(below);
        return NULL;
    }
    *self = (hf_overlay){ .store.ops = &ops, .below = below, .release = release };
    self->taken = gguf_alloc(below ? below->count : 0, sizeof *self->taken, err);
    if (self->taken) return self;
    hf_store_close(&self->store);
    return NULL;
}

const hf_tensor *hf_overlay_take(hf_overlay *overlay, const hf_tensor *tensor) {
    if (tensor) overlay->taken[tensor - overlay->below->tensors] = overlay->store.count + 1;
    return tensor;
}

bool hf_overlay_add(hf_overlay *overlay, hf_tensor like, gguf_dtype dtype, const hf_formula *formula,
                    gguf_error *err) {
    size_t number = overlay->store.count;
    const hf_formula **formulas = gguf_grow((void *)overlay->formulas, &overlay->formula_capacity, number + 1,
                                            sizeof(hf_formula *), err);
    if (!formulas) return false;
    overlay->formulas = formulas;
    formulas[number] = formula;
    hf_tensor_set_dtype(&like, dtype);
    like.may_go_unused = false;
    like.nvfp4 = NULL;
    like.file = COMPUTED;
    like.offset = number;
    return hf_store_add(&overlay->store, like, err);
}

bool hf_overlay_pass(hf_overlay *overlay, const hf_tensor *tensor, const char *name, gguf_error *err) {
    hf_tensor passed = *tensor;
    passed.name = name;
    passed.file = PASSED_THROUGH;
    passed.offset = (uint64_t)(tensor - overlay->below->tensors);
    return hf_store_add(&overlay->store, passed, err);
}

bool hf_overlay_finish(hf_overlay *overlay, gguf_error *err) {
    for (size_t i = 0; i < overlay->below->count; i++) {
        const hf_tensor *tensor = &overlay->below->tensors[i];
        if (!overlay->taken[i] && !hf_overlay_pass(overlay, tensor, tensor->name, err)) return false;
    }
    return true;
}
