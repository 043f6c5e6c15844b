#include "convert/store/element.h"

#include <math.h>
#include <pthread.h>

#include "libgguf/support/memory.h"
#include "quant/formats/half.h"
#include "quant/kernels/values.h"

/* clang-format off */
static const hf_element elements[] = {
    { "F32",         32, HF_F32,     "float32",         "FloatStorage" },
    { "F16",         16, HF_F16,     "float16",         "HalfStorage" },
    { "BF16",        16, HF_BF16,    "bfloat16",        "BFloat16Storage" },
    { "F8_E4M3",      8, HF_F8_E4M3, "float8_e4m3fn" },
    { "F8_E5M2",      8, HF_F8_E5M2, "float8_e5m2" },
    { "F8_E8M0",      8, HF_F8_E8M0, "float8_e8m0fnu" },
    { "I8",           8, HF_I8,      "int8",            "CharStorage" },
    { "U8",           8, HF_U8,      "uint8",           "ByteStorage" },
    { "I32",         32, HF_I32,     "int32",           "IntStorage" },
    { "I64",         64, HF_I64,     "int64",           "LongStorage" },
    { "F64",         64, HF_OTHER,   "float64",         "DoubleStorage" },
    { "C64",         64, HF_OTHER,   "complex64",       "ComplexFloatStorage" },
    { "BOOL",         8, HF_OTHER,   "bool",            "BoolStorage" },
    { "I16",         16, HF_OTHER,   "int16",           "ShortStorage" },
    { "U16",         16, HF_OTHER,   "uint16" },
    { "U32",         32, HF_OTHER,   "uint32" },
    { "U64",         64, HF_OTHER,   "uint64" },
    { "F8_E4M3FNUZ",  8, HF_OTHER,   "float8_e4m3fnuz" },
    { "F8_E5M2FNUZ",  8, HF_OTHER,   "float8_e5m2fnuz" },
    { "F6_E2M3",      6, HF_OTHER },
    { "F6_E3M2",      6, HF_OTHER },
    { "F4",           4, HF_OTHER },
};
/* clang-format on */

const hf_element *hf_element_named(const char *name) {
    for (size_t i = 0; i < GGUF_COUNT_OF(elements); i++)
        if (strcmp(elements[i].name, name) == 0) return &elements[i];
    return NULL;
}

const hf_element *hf_element_in_torch(const char *dtype_or_storage) {
    for (const hf_element *e = elements; e < elements + GGUF_COUNT_OF(elements); e++)
        if ((e->torch_dtype && strcmp(e->torch_dtype, dtype_or_storage) == 0) ||
            (e->torch_storage && strcmp(e->torch_storage, dtype_or_storage) == 0))
            return e;
    return NULL;
}

bool hf_element_is_float(const hf_element *element, gguf_dtype *dtype) {
    return element->number <= HF_BF16 && gguf_dtype_named(element->name, dtype);
}

/* What each byte means, for the types from HF_F8_E4M3 to HF_U8. */
static float byte_values[HF_U8 - HF_F8_E4M3 + 1][256];

static float *values_of(hf_number number) { return byte_values[number - HF_F8_E4M3]; }

/* No infinity, and only all ones is NaN. */
static float from_e4m3(int byte) {
    int exponent = byte >> 3 & 15, mantissa = byte & 7;
    float size = exponent ? ldexpf((float)(8 + mantissa), exponent - 10) : ldexpf((float)mantissa, -9);
    if ((byte & 0x7F) == 0x7F) return NAN;
    return byte & 0x80 ? -size : size;
}

static void fill_byte_values(void) {
    for (int byte = 0; byte < 256; byte++) {
        values_of(HF_F8_E4M3)[byte] = from_e4m3(byte);
        values_of(HF_F8_E5M2)[byte] = quant_from_f16((uint16_t)(byte << 8));
        values_of(HF_F8_E8M0)[byte] = byte == 255 ? NAN : ldexpf(1, byte - 127);
        values_of(HF_I8)[byte] = (float)(byte < 128 ? byte : byte - 256);
        values_of(HF_U8)[byte] = (float)byte;
    }
}

static void decode_bytes(hf_number number, const uint8_t *in, float *out, size_t count) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_byte_values);
    const float *values = values_of(number);
    for (size_t i = 0; i < count; i++) out[i] = values[in[i]];
}

static void decode_words(size_t size, const char *in, float *out, size_t count) {
    for (size_t i = 0; i < count; i++) {
        int32_t narrow;
        int64_t wide;
        memcpy(size == sizeof wide ? (void *)&wide : (void *)&narrow, in + i * size, size);
        out[i] = size == sizeof wide ? (float)wide : (float)narrow;
    }
}

void hf_element_decode(hf_number number, const void *in, float *out, size_t count) {
    switch (number) {
    case HF_F32: quant_decode(GGUF_F32, in, out, count); break;
    case HF_F16: quant_decode(GGUF_F16, in, out, count); break;
    case HF_BF16: quant_decode(GGUF_BF16, in, out, count); break;
    case HF_I32: decode_words(sizeof(int32_t), in, out, count); break;
    case HF_I64: decode_words(sizeof(int64_t), in, out, count); break;
    default: decode_bytes(number, in, out, count);
    }
}
