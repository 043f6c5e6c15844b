/* Views of a device's memory. Only the device can read or write what they refer to. */
#ifndef QUANT_COMPUTE_BUFFER_H
#define QUANT_COMPUTE_BUFFER_H

#include <stddef.h>

#include "libgguf/dtype.h"

typedef struct quant_memory quant_memory; /* Never defined: a handle, which need not be an address. */

/* Rows of floats, mostly one for each token. All sizes count floats. A stride of 0 repeats one row, as for a
 * bias, and a `memory` of NULL stands for an operand that is absent. */
typedef struct {
    quant_memory *memory;
    size_t offset, rows, columns, stride;
} quant_buffer;

static inline quant_buffer quant_buffer_of(quant_memory *memory, size_t rows, size_t columns) {
    return (quant_buffer){ .memory = memory, .rows = rows, .columns = columns, .stride = columns };
}

static inline quant_buffer quant_buffer_rows(quant_buffer x, size_t first, size_t count) {
    x.offset += first * x.stride;
    x.rows = count;
    return x;
}

static inline quant_buffer quant_buffer_columns(quant_buffer x, size_t first, size_t count) {
    x.offset += first;
    x.columns = count;
    return x;
}

/* Other rows, from float `first` on, over a buffer that has no gaps. */
static inline quant_buffer quant_buffer_reshape(quant_buffer x, size_t first, size_t rows, size_t columns) {
    quant_buffer other = quant_buffer_of(x.memory, rows, columns);
    other.offset = x.offset + first;
    return other;
}

/* Lays buffers out in one block of memory, each on a cache line. Without memory it only measures them. */
typedef struct {
    quant_memory *memory;
    size_t used; /* In floats. */
} quant_carver;

static inline quant_buffer quant_carve(quant_carver *carver, size_t rows, size_t columns) {
    quant_buffer x = quant_buffer_of(carver->memory, rows, columns);
    x.offset = (carver->used + 15) / 16 * 16;
    carver->used = x.offset + rows * columns;
    return x;
}

/* A matrix of weights, in any type that can be decoded: on the host, and on a device. */
typedef struct {
    gguf_dtype dtype;
    const void *data;
    size_t rows, columns;
} quant_matrix;

typedef struct {
    gguf_dtype dtype;
    quant_memory *memory;
    size_t rows, columns;
    size_t offset; /* In bytes, and a multiple of a row's or of 64. */
} quant_weights;

static inline quant_weights quant_weights_rows(quant_weights w, size_t first, size_t count) {
    w.offset += first * (size_t)gguf_dtype_bytes(w.dtype, w.columns);
    w.rows = count;
    return w;
}

#endif
