#include "convert/factored.h"

#include "convert/transcode.h"
#include "libgguf/arch/arch.h"
#include "libgguf/arch/factors.h"

typedef struct {
    gguf_source source;
    gguf_source *stored;
    struct {
        const gguf_tensor *tensor, *factor; /* In `stored`. The factor may be NULL. */
    } * origins;
} factored_model;

static bool read_rows(const gguf_source *source, size_t index, uint64_t first_row, uint64_t rows, void *out,
                      gguf_error *err) {
    const factored_model *self = (const factored_model *)source;
    const gguf_tensor *tensor = self->origins[index].tensor, *factor = self->origins[index].factor;
    if (!factor) return gguf_source_read(self->stored, tensor, first_row, rows, out, err);
    float *factors = gguf_alloc((size_t)factor->shape[0], sizeof *factors, err), *value = out;
    bool ok = factors && transcode_read_floats(self->stored, factor, 0, 1, factors, err) &&
              transcode_read_floats(self->stored, tensor, first_row, (size_t)rows, out, err);
    for (uint64_t row = first_row; ok && row < first_row + rows; row++) {
        float times = factors[row / tensor->shape[1]];
        for (uint64_t i = 0; i < tensor->shape[0]; i++) *value++ *= times;
    }
    free(factors);
    return ok;
}

static void read_ahead(const gguf_source *source, size_t index) {
    const factored_model *self = (const factored_model *)source;
    gguf_source_read_ahead(self->stored, self->origins[index].tensor);
}

static const void *borrow(gguf_source *source, size_t index) {
    factored_model *self = (factored_model *)source;
    return self->origins[index].factor ? NULL : gguf_source_borrow(self->stored, self->origins[index].tensor);
}

static void release(gguf_source *source) {
    factored_model *self = (factored_model *)source;
    free(self->origins);
    gguf_source_close(self->stored);
}

static bool add_tensors(factored_model *self, gguf_error *err) {
    const gguf_source *stored = self->stored;
    const gguf_tensor *end = stored->tensors + stored->tensor_count;
    gguf_source *source = &self->source;
    if (!(self->origins = gguf_alloc(stored->tensor_count, sizeof *self->origins, err))) return false;
    for (const gguf_tensor *tensor = stored->tensors; tensor < end; tensor++) {
        if (gguf_scaled_matrix(stored, tensor)) continue;
        self->origins[source->tensor_count].tensor = tensor;
        if (!gguf_source_add_tensor(source, *tensor, err)) return false;
    }
    for (const gguf_tensor *factor = stored->tensors; factor < end; factor++) {
        const gguf_tensor *matrix = gguf_scaled_matrix(stored, factor);
        if (!matrix || !gguf_ends_with(factor->name, GGUF_FACTOR)) continue;
        size_t index = (size_t)(gguf_source_tensor(source, matrix->name) - source->tensors);
        self->origins[index].factor = factor;
        source->tensors[index].dtype = GGUF_F32;
    }
    return true;
}

static bool has_factors(const gguf_source *stored) {
    for (size_t i = 0; i < stored->tensor_count; i++)
        if (gguf_scaled_matrix(stored, &stored->tensors[i])) return true;
    return false;
}

gguf_source *factored_open(gguf_source *stored, gguf_error *err) {
    static const gguf_source_ops ops = { read_rows, borrow, release, read_ahead };
    if (!gguf_arch_named(gguf_keys_text(&stored->keys, "general.architecture", "")) || !has_factors(stored))
        return stored;
    factored_model *self = gguf_source_create(sizeof *self, &ops, stored->path, err);
    if (!self) {
        gguf_source_close(stored);
        return NULL;
    }
    self->stored = stored;
    gguf_keys_borrow(&self->source.keys, &stored->keys);
    if (add_tensors(self, err) && gguf_keys_finish(&self->source.keys, err)) return &self->source;
    gguf_source_close(&self->source);
    return NULL;
}
