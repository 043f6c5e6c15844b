#include "quant/kernels/values.h"

#include <math.h>

#include "libgguf/support/memory.h"
#include "quant/formats/half.h"
#include "quant/kernels/kernels.h"

static bool is_float(gguf_dtype dtype) {
    return dtype == GGUF_F32 || dtype == GGUF_F16 || dtype == GGUF_BF16;
}

bool quant_can_decode(gguf_dtype dtype) { return is_float(dtype) || quant_format_of(dtype); }

void quant_decode(gguf_dtype dtype, const void *in, float *out, size_t count) {
    if (dtype == GGUF_F16)
        quant_active()->from_f16(in, out, count);
    else if (dtype == GGUF_BF16)
        quant_active()->from_bf16(in, out, count);
    else
        quant_active()->decode(dtype, in, out, count);
}

/* Only an exponent of all ones carries into the sign when `exponent_unit` is added. */
static bool floats_are_finite(const uint8_t *in, size_t bytes, uint64_t signs, uint64_t exponent_unit) {
    uint64_t carries = 0, word;
    size_t at = 0;
    for (; at + sizeof word <= bytes; at += sizeof word) {
        memcpy(&word, in + at, sizeof word);
        carries |= (word & ~signs) + exponent_unit;
    }
    word = 0;
    memcpy(&word, in + at, bytes - at);
    return !((carries | ((word & ~signs) + exponent_unit)) & signs);
}

bool quant_is_finite(gguf_dtype dtype, const void *in, size_t count) {
    const uint64_t each_half = 0x0001000100010001, each_float = 0x0000000100000001;
    if (dtype == GGUF_F32) return floats_are_finite(in, 4 * count, each_float << 31, each_float << 23);
    if (is_float(dtype))
        return floats_are_finite(in, 2 * count, each_half << 15, each_half << (dtype == GGUF_F16 ? 10 : 7));
    if (dtype == GGUF_F64) return floats_are_finite(in, 8 * count, UINT64_C(1) << 63, UINT64_C(1) << 52);

    const quant_format *format = quant_format_of(dtype);
    if (!format) return true;
    quant_scales scales = { 0 };
    uint8_t codes[QUANT_MAX_BLOCK];
    for (size_t i = 0; i < count / format->block; i++) {
        format->unpack((const uint8_t *)in + i * format->bytes, &scales, codes);
        if (!isfinite(scales.d * (float)format->level_high + scales.dmin)) return false;
    }
    return true;
}
