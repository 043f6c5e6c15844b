#include "quant/formats/decode.h"

#include "quant/formats/format.h"
#include "quant/formats/half.h"

static void decode_blocks(const quant_format *format, const uint8_t *in, float *out, size_t count) {
    quant_scales scales = { 0 };
    uint8_t codes[QUANT_MAX_BLOCK];
    for (const float *end = out + count; out < end; in += format->bytes) {
        format->unpack(in, &scales, codes);
        for (size_t i = 0; format->table && i < format->block; i++) codes[i] = format->table[codes[i]];
        for (size_t g = 0; g < format->block / format->group; g++, out += format->group) {
            float step = quant_step(format, &scales, g), min = scales.dmin * scales.min[g];
            const uint8_t *group = codes + g * format->group;
            for (size_t i = 0; i < format->group; i++) out[i] = step * (float)(group[i] - format->zero) - min;
        }
    }
}

static float plain_number(gguf_dtype dtype, const uint8_t *in, size_t size) {
    union {
        uint16_t half;
        int8_t i8;
        int16_t i16;
        int32_t i32;
        int64_t i64;
        double f64;
    } number;
    memcpy(&number, in, size);
    switch (dtype) {
    case GGUF_F16: return quant_from_f16(number.half);
    case GGUF_BF16: return quant_from_bf16(number.half);
    case GGUF_I8: return number.i8;
    case GGUF_I16: return number.i16;
    case GGUF_I32: return (float)number.i32;
    case GGUF_I64: return (float)number.i64;
    default: return (float)number.f64;
    }
}

void quant_decode_plain(gguf_dtype dtype, const void *in, float *out, size_t count) {
    size_t size = gguf_dtype_info_of(dtype)->block_bytes;
    if (dtype == GGUF_F32)
        memcpy(out, in, count * sizeof *out);
    else if (quant_format_of(dtype))
        decode_blocks(quant_format_of(dtype), in, out, count);
    else
        for (size_t i = 0; i < count; i++) out[i] = plain_number(dtype, (const uint8_t *)in + i * size, size);
}
