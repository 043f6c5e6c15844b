#include "quant/encode/encode.h"

#include <string.h>

#include "libgguf/support/memory.h"
#include "quant/encode/on_grid.h"
#include "quant/kernels/kernels.h"

bool quant_can_encode(gguf_dtype dtype) {
    return quant_format_of(dtype) ? quant_format_of(dtype)->pack != NULL : quant_can_decode(dtype);
}

static bool encode_blocks(const quant_format *format, const float *in, size_t rows, size_t columns,
                          const float *importance, uint8_t *out) {
    size_t kept = quant_encode_while_on_grid(format, in, rows, columns, out);
    in += kept * columns, out += gguf_dtype_bytes(format->dtype, kept * columns), rows -= kept;
    bool fits = quant_active()->encode(format, in, rows, columns, importance, out);
    quant_restore_grids(format, in, rows, columns, out, NULL);
    return fits;
}

bool quant_encode(gguf_dtype dtype, const float *in, size_t rows, size_t columns, const float *importance,
                  void *out) {
    size_t count = rows * columns;
    if (dtype == GGUF_F32)
        memcpy(out, in, count * sizeof *in);
    else if (dtype == GGUF_F16)
        quant_active()->to_f16(in, out, count);
    else if (dtype == GGUF_BF16)
        quant_active()->to_bf16(in, out, count);
    else
        return encode_blocks(quant_format_of(dtype), in, rows, columns, importance, out);
    return quant_is_finite(dtype, out, count);
}
