/* The values of any tensor type, by the kernels of this CPU. All calls are thread-safe. */
#ifndef QUANT_KERNELS_VALUES_H
#define QUANT_KERNELS_VALUES_H

#include "libgguf/dtype.h"
#include "libgguf/error.h"

/* Fails if GGUF_CPU, which caps the instruction set, has a value that is not known. */
bool quant_check_environment(gguf_error *err);

/* Whether a type holds weights that can be run and converted: all but F64 and the integers. */
bool quant_can_decode(gguf_dtype dtype);

/* `count` values of any type, a whole number of blocks. `in` needs no alignment. */
void quant_decode(gguf_dtype dtype, const void *in, float *out, size_t count);

/* Whether `count` stored values are all finite; for a block type, whether its scales are. */
bool quant_is_finite(gguf_dtype dtype, const void *in, size_t count);

#endif
