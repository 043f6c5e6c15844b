#include "convert/hf/layout.h"

#include <pthread.h>

/* Rows of a transposed matrix are columns in the file, and any number of them costs one read for each stored
 * row. So they are fetched a band at a time, and callers who want only a few are served from that. */
enum { BANDS = 4, BAND_BYTES = 2 << 20, MAX_BAND_ROWS = 512, STRIP_ROWS = 16 };

typedef struct {
    pthread_mutex_t lock;
    const hf_tensor *tensor; /* NULL while empty. */
    size_t first_row;
    char *values;
} band;

struct hf_band_cache {
    size_t band_bytes;
    char *memory;
    band bands[BANDS];
};

hf_band_cache *hf_band_cache_create(size_t row_bytes, gguf_error *err) {
    hf_band_cache *cache = gguf_alloc(1, sizeof *cache, err);
    if (!cache) return NULL;
    cache->band_bytes = GGUF_MAX(GGUF_MIN(row_bytes * MAX_BAND_ROWS, BAND_BYTES), row_bytes);
    cache->memory = gguf_alloc_aligned(BANDS, cache->band_bytes, err);
    if (!cache->memory) {
        free(cache);
        return NULL;
    }
    memset(cache->memory, 0, BANDS * cache->band_bytes); /* Resident now, so that a memory limit counts it. */
    for (size_t i = 0; i < BANDS; i++)
        cache->bands[i] =
            (band){ PTHREAD_MUTEX_INITIALIZER, .values = cache->memory + i * cache->band_bytes };
    return cache;
}

void hf_band_cache_destroy(hf_band_cache *cache) {
    if (!cache) return;
    for (size_t i = 0; i < BANDS; i++) pthread_mutex_destroy(&cache->bands[i].lock);
    free(cache->memory);
    free(cache);
}

/* Inlined with a constant `size`, so that each copy is one move. */
static inline void transpose(const char *in, size_t in_rows, size_t in_columns, size_t size, char *out,
                             size_t out_stride) {
    for (size_t column = 0; column < in_columns; column++)
        for (size_t row = 0; row < in_rows; row++)
            memcpy(out + column * out_stride + row * size, in + (row * in_columns + column) * size, size);
}

/* A strip of stored rows stays in the first-level cache, and fills a line of each row of the band. */
static bool fill_band(const hf_store *store, const hf_tensor *tensor, size_t first_row, size_t rows,
                      char *out, gguf_error *err) {
    char strip[sizeof(float) * STRIP_ROWS * MAX_BAND_ROWS];
    size_t size = (size_t)gguf_dtype_bytes(tensor->dtype, 1), columns = (size_t)tensor->shape[0];
    for (size_t column = 0; column < columns; column += STRIP_ROWS) {
        size_t count = GGUF_MIN(columns - column, STRIP_ROWS);
        for (size_t i = 0; i < count; i++)
            if (!store->ops->read(store, tensor, (column + i) * tensor->shape[1] + first_row, rows,
                                  strip + i * rows * size, err))
                return false;
        if (size == 2)
            transpose(strip, count, rows, 2, out + column * size, columns * size);
        else
            transpose(strip, count, rows, 4, out + column * size, columns * size);
    }
    return true;
}

static bool read_transposed(const hf_store *store, const hf_tensor *tensor, hf_band_cache *cache,
                            size_t first_row, size_t rows, char *out, gguf_error *err) {
    size_t row_bytes = (size_t)gguf_dtype_bytes(tensor->dtype, tensor->shape[0]);
    size_t band_rows = GGUF_MIN(cache->band_bytes / row_bytes, MAX_BAND_ROWS), end = first_row + rows;
    bool ok = true;
    for (size_t row = first_row, count; ok && row < end; row += count) {
        size_t number = row / band_rows, start = number * band_rows;
        band *held = &cache->bands[number % BANDS];
        count = GGUF_MIN(end, start + band_rows) - row;
        pthread_mutex_lock(&held->lock);
        if (held->tensor != tensor || held->first_row != start) {
            size_t left = (size_t)tensor->shape[1] - start;
            ok = fill_band(store, tensor, start, GGUF_MIN(band_rows, left), held->values, err);
            held->tensor = ok ? tensor : NULL;
            held->first_row = start;
        }
        if (ok)
            memcpy(out + (row - first_row) * row_bytes, held->values + (row - start) * row_bytes,
                   count * row_bytes);
        pthread_mutex_unlock(&held->lock);
    }
    return ok;
}

/* Within a head, the even rows of any range are one run in the file, and the odd rows another. */
static bool read_interleaved(const hf_store *store, const hf_view *view, size_t columns, size_t first_row,
                             size_t rows, char *out, gguf_error *err) {
    size_t head = view->head_size, end = first_row + rows;
    size_t row_bytes = (size_t)gguf_dtype_bytes(view->tensor->dtype, columns);
    char *run = gguf_alloc_aligned(GGUF_MIN(rows, head) / 2 + 1, row_bytes, err);
    bool ok = run != NULL;
    for (size_t start = first_row - first_row % head; ok && start < end; start += head) {
        size_t from = GGUF_MAX(start, first_row), to = GGUF_MIN(start + head, end);
        for (size_t row = from; ok && row < from + 2 && row < to; row++) {
            size_t count = (to - row + 1) / 2, stored = start + (row - start) / 2 + row % 2 * (head / 2);
            ok = store->ops->read(store, view->tensor, (uint64_t)stored * columns, count * columns, run, err);
            for (size_t i = 0; ok && i < count; i++)
                memcpy(out + (row - first_row + 2 * i) * row_bytes, run + i * row_bytes, row_bytes);
        }
    }
    free(run);
    return ok;
}

bool hf_view_read(const hf_view *view, const hf_store *store, hf_band_cache *cache, size_t first_row,
                  size_t rows, void *out, gguf_error *err) {
    const hf_tensor *tensor = view->tensor;
    size_t columns = (size_t)tensor->shape[tensor->rank - 1];
    switch (view->layout) {
    case GGUF_LAYOUT_TRANSPOSE: return read_transposed(store, tensor, cache, first_row, rows, out, err);
    case GGUF_LAYOUT_INTERLEAVE_HALVES: /* A bias moves as a column would. */
        return tensor->rank == 1 ? read_interleaved(store, view, 1, 0, columns, out, err)
                                 : read_interleaved(store, view, columns, first_row, rows, out, err);
    default: return store->ops->read(store, tensor, (uint64_t)first_row * columns, rows * columns, out, err);
    }
}
