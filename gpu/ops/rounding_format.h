/* The search for scales is compiled for each format, which it then knows as constants. */
#ifndef GPU_OPS_ROUNDING_FORMAT_H
#define GPU_OPS_ROUNDING_FORMAT_H

#include "libgguf/support/memory.h"
#include "quant/formats/format.h"

enum { GPU_ROUNDED_ROWS = 8 }; /* By a work-group. */

/* The threads that share out a row's candidates. */
static inline size_t gpu_rounding_shares(const quant_format *f) { return f->codebook ? 8 : 32; }

/* A block leaves the kernel unpacked: d and dmin, then an int16_t for each scale and for each min, then a
 * byte for each code. */
static inline size_t gpu_scales_in_block(const quant_format *f) {
    return f->scale_high ? f->block / f->group : 0;
}
static inline size_t gpu_block_words(const quant_format *f) {
    return 2 + gpu_scales_in_block(f) + f->block / 4;
}

/* Source that declares what quant/formats/format.h does, and `formats` for this one. */
void gpu_put_format_source(gguf_buffer *out, const quant_format *format);

#endif
