/* The one call of the public header that needs the block formats. The installed library is made from both
 * folders, so libgguf/ need not know this one. */
#include "libgguf/public/handles.h"
#include "quant/formats/decode.h"

static bool check_sizes(ggufkit_type type, size_t size, size_t count, gguf_error *err) {
    const gguf_dtype_info *info = gguf_dtype_info_of(type);
    if (!info) return gguf_fail(err, GGUF_ERR_UNSUPPORTED, "no known type has the id %u", (unsigned)type);
    return (size % info->block_bytes == 0 && count % info->block_values == 0 &&
            size / info->block_bytes == count / info->block_values) ||
           gguf_fail(err, GGUF_ERR_ARGUMENT, "%zu bytes are not %zu values of %s, which has %u in %u bytes",
                     size, count, info->name, (unsigned)info->block_values, (unsigned)info->block_bytes);
}

bool ggufkit_decode(ggufkit_type type, const void *blocks, size_t size, float *out, size_t count,
                    ggufkit_error **error) {
    gguf_error err;
    bool ok = check_sizes(type, size, count, &err);
    if (ok && count) quant_decode_plain((gguf_dtype)type, blocks, out, count);
    return gguf_publish(ok, &err, error);
}
