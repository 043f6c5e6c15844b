#include "libgguf/dtype.h"

#include <stddef.h>
#include <strings.h>

#define ENTRY(name, id, values, bytes) [id] = { #name, values, bytes },
static const gguf_dtype_info dtypes[GGUF_DTYPE_COUNT] = { GGUF_DTYPES(ENTRY) };

const gguf_dtype_info *gguf_dtype_info_of(uint32_t id) {
    return id < GGUF_DTYPE_COUNT && dtypes[id].name ? &dtypes[id] : NULL;
}

bool gguf_dtype_named(const char *name, gguf_dtype *dtype) {
    for (int id = 0; id < GGUF_DTYPE_COUNT; id++) {
        if (dtypes[id].name && strcasecmp(dtypes[id].name, name) == 0) {
            *dtype = (gguf_dtype)id;
            return true;
        }
    }
    return false;
}

const char *gguf_dtype_name(gguf_dtype dtype) { return dtypes[dtype].name; }

bool gguf_dtype_is_quantized(gguf_dtype dtype) { return dtypes[dtype].block_values > 1; }

bool gguf_dtype_fits(gguf_dtype dtype, uint64_t values) { return values % dtypes[dtype].block_values == 0; }

uint64_t gguf_dtype_bytes(gguf_dtype dtype, uint64_t values) {
    return values / dtypes[dtype].block_values * dtypes[dtype].block_bytes;
}
