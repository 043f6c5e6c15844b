/* Tensor types, and their geometry. */
#ifndef LIBGGUF_DTYPE_H
#define LIBGGUF_DTYPE_H

#include <stdbool.h>
#include <stdint.h>

/* X(name, id in a file, values in a block, bytes in a block). The missing ids are retired. */
/* clang-format off */
#define GGUF_DTYPES(X) \
    X(F32,      0,   1,   4) X(F16,      1,   1,   2) X(Q4_0,     2,  32,  18) X(Q4_1,     3,  32,  20) \
    X(Q5_0,     6,  32,  22) X(Q5_1,     7,  32,  24) X(Q8_0,     8,  32,  34) X(Q8_1,     9,  32,  36) \
    X(Q2_K,    10, 256,  84) X(Q3_K,    11, 256, 110) X(Q4_K,    12, 256, 144) X(Q5_K,    13, 256, 176) \
    X(Q6_K,    14, 256, 210) X(Q8_K,    15, 256, 292) X(IQ2_XXS, 16, 256,  66) X(IQ2_XS,  17, 256,  74) \
    X(IQ3_XXS, 18, 256,  98) X(IQ1_S,   19, 256,  50) X(IQ4_NL,  20,  32,  18) X(IQ3_S,   21, 256, 110) \
    X(IQ2_S,   22, 256,  82) X(IQ4_XS,  23, 256, 136) X(I8,      24,   1,   1) X(I16,     25,   1,   2) \
    X(I32,     26,   1,   4) X(I64,     27,   1,   8) X(F64,     28,   1,   8) X(IQ1_M,   29, 256,  56) \
    X(BF16,    30,   1,   2) X(TQ1_0,   34, 256,  54) X(TQ2_0,   35, 256,  66) X(MXFP4,   39,  32,  17) \
    X(NVFP4,   40,  64,  36) X(Q1_0,    41, 128,  18) X(Q2_0,    42,  64,  18)
/* clang-format on */

#define GGUF_DTYPE_ID(name, id, values, bytes) GGUF_##name = (id),
typedef enum { GGUF_DTYPES(GGUF_DTYPE_ID) GGUF_DTYPE_COUNT } gguf_dtype;

#define GGUF_DTYPE_BYTES(name, id, values, bytes) GGUF_##name##_BYTES = (bytes),
enum { GGUF_DTYPES(GGUF_DTYPE_BYTES) };

typedef struct {
    const char *name;
    uint32_t block_values, block_bytes;
} gguf_dtype_info;

/* NULL if no type has that id. */
const gguf_dtype_info *gguf_dtype_info_of(uint32_t id);
/* Matches in any case. */
bool gguf_dtype_named(const char *name, gguf_dtype *dtype);

/* These take a type that exists. */
const char *gguf_dtype_name(gguf_dtype dtype);
bool gguf_dtype_is_quantized(gguf_dtype dtype);
/* Whether a row of `values` is made of whole blocks. */
bool gguf_dtype_fits(gguf_dtype dtype, uint64_t values);
uint64_t gguf_dtype_bytes(gguf_dtype dtype, uint64_t values);

#endif
