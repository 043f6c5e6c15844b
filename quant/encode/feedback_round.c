#include "quant/encode/feedback_round.h"

#include <string.h>

#include "quant/encode/on_grid.h"
#include "quant/kernels/feedback_bytes.h"

size_t quant_feedback_scratch(size_t columns) {
    return (gguf_round_up(columns, QUANT_SEGMENT) + 2 * QUANT_SEGMENT) * QUANT_FEEDBACK_ROWS;
}

bool quant_feedback_round(const quant_feedback *fb, const quant_format *format, const float *in, size_t rows,
                          float *scratch, void *out, float *losses) {
    size_t n = fb->columns, kept = quant_encode_while_on_grid(format, in, rows, n, out);
    memset(losses, 0, kept * sizeof *losses);
    if (kept == rows) return true;
    uint8_t *rest = (uint8_t *)out + gguf_dtype_bytes(format->dtype, kept * n);
    in += kept * n, losses += kept, rows -= kept;
    bool fits = quant_active()->round_with_feedback(fb, format, in, rows, scratch, rest, losses);
    quant_restore_grids(format, in, rows, n, rest, losses);
    return fits;
}
