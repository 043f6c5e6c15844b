/* Decoding in plain C. It needs the formats, but no kernel and no encoder. */
#ifndef QUANT_FORMATS_DECODE_H
#define QUANT_FORMATS_DECODE_H

#include <stddef.h>

#include "libgguf/dtype.h"

/* As quant_decode(), which is faster. */
void quant_decode_plain(gguf_dtype dtype, const void *in, float *out, size_t count);

#endif
