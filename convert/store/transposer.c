/* Rows of a transposed matrix are columns in the file, and any number of them costs one read for each stored
 * row. So they are fetched a band at a time, and callers who want only a few are served from that. */
#include "convert/store/transposer.h"

#include <pthread.h>

enum { BANDS = 4, BAND_BYTES = 2 << 20, MAX_BAND_ROWS = 512, STRIP_ROWS = 16 };

typedef struct {
    pthread_mutex_t lock;
    const hf_tensor *tensor; /* NULL while empty. */
    uint64_t first_row;
    char *values;
} band;

struct hf_transposer {
    size_t band_bytes;
    char *memory;
    band bands[BANDS];
};

hf_transposer *hf_transposer_create(size_t row_bytes, gguf_error *err) {
    hf_transposer *self = gguf_alloc(1, sizeof *self, err);
    if (!self) return NULL;
    self->band_bytes = GGUF_MAX(GGUF_MIN(row_bytes * MAX_BAND_ROWS, BAND_BYTES), row_bytes);
    self->memory = gguf_alloc_aligned(BANDS, self->band_bytes, err);
    if (!self->memory) {
        free(self);
        return NULL;
    }
    memset(self->memory, 0, BANDS * self->band_bytes); /* Resident now, so that a memory limit counts it. */
    for (size_t i = 0; i < BANDS; i++)
        self->bands[i] = (band){ PTHREAD_MUTEX_INITIALIZER, .values = self->memory + i * self->band_bytes };
    return self;
}

void hf_transposer_destroy(hf_transposer *transposer) {
    if (!transposer) return;
    for (size_t i = 0; i < BANDS; i++) pthread_mutex_destroy(&transposer->bands[i].lock);
    free(transposer->memory);
    free(transposer);
}

/* Inlined with a constant `size`, so that each copy is one move. */
static inline void transpose(const char *in, size_t in_rows, size_t in_columns, size_t size, char *out,
                             size_t out_stride) {
    for (size_t column = 0; column < in_columns; column++)
        for (size_t row = 0; row < in_rows; row++)
            memcpy(out + column * out_stride + row * size, in + (row * in_columns + column) * size, size);
}

/* A strip of stored rows stays in the first-level cache, and fills a line of each row of the band. */
static bool fill_band(const hf_store *store, const hf_tensor *tensor, uint64_t first_row, size_t rows,
                      char *out, gguf_error *err) {
    char strip[sizeof(float) * STRIP_ROWS * MAX_BAND_ROWS];
    size_t size = (size_t)hf_tensor_bytes(tensor, 1), columns = (size_t)tensor->shape[tensor->rank - 2];
    uint64_t height = hf_tensor_columns(tensor);
    uint64_t corner = first_row / height * height * columns + first_row % height;
    for (size_t column = 0; column < columns; column += STRIP_ROWS) {
        size_t count = GGUF_MIN(columns - column, STRIP_ROWS), together = rows == height ? count : 1;
        for (size_t i = 0; i < count; i += together)
            if (!store->ops->read(store, tensor, corner + (column + i) * height, together * rows,
                                  strip + i * rows * size, err))
                return false;
        if (size == 1)
            transpose(strip, count, rows, 1, out + column * size, columns * size);
        else if (size == 2)
            transpose(strip, count, rows, 2, out + column * size, columns * size);
        else
            transpose(strip, count, rows, 4, out + column * size, columns * size);
    }
    return true;
}

bool hf_transposer_read(hf_transposer *transposer, const hf_store *store, const hf_tensor *tensor,
                        uint64_t first_row, size_t rows, void *out, gguf_error *err) {
    size_t row_bytes = (size_t)hf_tensor_bytes(tensor, tensor->shape[tensor->rank - 2]);
    size_t band_rows = GGUF_MIN(transposer->band_bytes / row_bytes, MAX_BAND_ROWS);
    uint64_t height = hf_tensor_columns(tensor), end = first_row + rows;
    bool ok = true;
    for (uint64_t row = first_row, count; ok && row < end; row += count) {
        uint64_t matrix = row / height, number = row % height / band_rows;
        uint64_t start = matrix * height + number * band_rows;
        uint64_t stop = GGUF_MIN(start + band_rows, (matrix + 1) * height);
        band *held = &transposer->bands[(matrix * gguf_div_up(height, band_rows) + number) % BANDS];
        count = GGUF_MIN(end, stop) - row;
        pthread_mutex_lock(&held->lock);
        if (held->tensor != tensor || held->first_row != start) {
            ok = fill_band(store, tensor, start, (size_t)(stop - start), held->values, err);
            held->tensor = ok ? tensor : NULL;
            held->first_row = start;
        }
        if (ok)
            memcpy((char *)out + (row - first_row) * row_bytes, held->values + (row - start) * row_bytes,
                   (size_t)count * row_bytes);
        pthread_mutex_unlock(&held->lock);
    }
    return ok;
}
