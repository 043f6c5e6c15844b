/* An importance matrix as a source, with the keys and tensors of its GGUF form. */
#include "imatrix/formats.h"

typedef struct {
    gguf_source source;
    const double **values; /* For each tensor. */
    imatrix owned;         /* Empty if the matrix is only borrowed. */
} view;

static bool read_rows(const gguf_source *source, size_t tensor, uint64_t first_row, uint64_t rows, void *out,
                      gguf_error *err) {
    uint64_t columns = source->tensors[tensor].shape[0];
    const double *values = ((const view *)source)->values[tensor] + first_row * columns;
    (void)err;
    if (source->tensors[tensor].dtype == GGUF_F64)
        memcpy(out, values, (size_t)(rows * columns) * sizeof *values);
    else
        for (size_t i = 0; i < rows * columns; i++) ((float *)out)[i] = (float)values[i];
    return true;
}

static void release(gguf_source *source) {
    free(((view *)source)->values);
    imatrix_free(&((view *)source)->owned);
}

static bool add_tensor(view *v, const imatrix_entry *entry, const char *suffix, gguf_dtype dtype,
                       const double *values, size_t columns, gguf_error *err) {
    char *name = gguf_format(err, "%s%s", entry->name, suffix);
    gguf_tensor tensor = {
        .name = name, .dtype = dtype, .rank = entry->experts > 1 ? 2 : 1, .shape = { columns, entry->experts }
    };
    v->values[v->source.tensor_count] = values;
    bool ok = name && gguf_source_add_tensor(&v->source, tensor, err);
    free(name);
    return ok;
}

gguf_source *imatrix_view(const imatrix *m, const imatrix_entry *entries, const char *path, gguf_error *err) {
    static const gguf_source_ops ops = { .read = read_rows, .release = release };
    view *v = gguf_source_create(sizeof *v, &ops, path, err);
    if (!v) return NULL;
    gguf_keys *keys = &v->source.keys;
    gguf_keys_set_text(keys, "general.type", "imatrix");
    gguf_keys_set_array(keys, "imatrix.datasets", GGUF_KIND_STRING, m->datasets, m->dataset_count);
    gguf_keys_set_u32(keys, "imatrix.chunk_count", (uint32_t)GGUF_MIN(m->chunk_count, UINT32_MAX));
    gguf_keys_set_u32(keys, "imatrix.chunk_size", m->chunk_size);
    bool ok = gguf_keys_finish(keys, err) && (v->values = gguf_alloc(3 * m->count, sizeof(double *), err));
    for (const imatrix_entry *e = entries; ok && e < entries + m->count; e++)
        ok = add_tensor(v, e, IMATRIX_SUMS, GGUF_F32, e->sums, e->columns, err) &&
             add_tensor(v, e, IMATRIX_COUNTS, GGUF_F32, e->counts, 1, err) &&
             (!m->part.shard.count ||
              add_tensor(v, e, IMATRIX_EXACT_SUMS, GGUF_F64, e->sums, e->columns, err));
    if (ok) return &v->source;
    gguf_source_close(&v->source);
    return NULL;
}

gguf_source *imatrix_open(const char *path, gguf_env *env, gguf_error *err) {
    imatrix m = { 0 };
    gguf_source *source = imatrix_read(&m, path, env, err) ? imatrix_view(&m, m.entries, path, err) : NULL;
    if (source)
        ((view *)source)->owned = m;
    else
        imatrix_free(&m);
    return source;
}
