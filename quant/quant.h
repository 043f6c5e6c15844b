/* Encoding and decoding of tensor types. Arrays in, blocks out: no files and no models.
 * Every instruction set gives the same bytes. All calls are thread-safe. */
#ifndef QUANT_QUANT_H
#define QUANT_QUANT_H

#include "libgguf/dtype.h"
#include "libgguf/error.h"

/* Fails if GGUF_CPU, which caps the instruction set, has a value that is not known. */
bool quant_check_environment(gguf_error *err);

/* Whether a type holds weights that can be run and converted: all but F64 and the integers. */
bool quant_can_decode(gguf_dtype dtype);
bool quant_can_encode(gguf_dtype dtype);

/* `count` values of any type, a whole number of blocks. `in` needs no alignment. */
void quant_decode(gguf_dtype dtype, const void *in, float *out, size_t count);

/* Whether `count` stored values are all finite; for a block type, whether its scales are. */
bool quant_is_finite(gguf_dtype dtype, const void *in, size_t count);

/* Encoders take this many rows at a time, one to a SIMD lane. Fewer work, but take as long. */
enum { QUANT_TILE_ROWS = 16 };

/* Encodes finite values. `importance` is NULL, or how much an error in each column matters: the mean square
 * of the input that meets it. Returns false if a value is too large for the type. */
bool quant_encode(gguf_dtype dtype, const float *in, size_t rows, size_t columns, const float *importance,
                  void *out);

#endif
