/* Encoding of tensor types. Arrays in, blocks out: no files and no models.
 * Every instruction set gives the same bytes. All calls are thread-safe. */
#ifndef QUANT_ENCODE_ENCODE_H
#define QUANT_ENCODE_ENCODE_H

#include "quant/kernels/values.h"

bool quant_can_encode(gguf_dtype dtype);

/* Encoders take this many rows at a time, one per SIMD lane. Fewer rows are allowed, but take as long. */
enum { QUANT_TILE_ROWS = 16 };

/* Encodes finite values. `importance` is NULL, or how much an error in each column matters: the mean square
 * of that column's input. Returns false if a value is too large for the type. */
bool quant_encode(gguf_dtype dtype, const float *in, size_t rows, size_t columns, const float *importance,
                  void *out);

#endif
