#include "inspect/open.h"

#include "convert/model.h"
#include "imatrix/imatrix.h"
#include "libgguf/reader.h"

gguf_source *inspect_open(const char *model, bool with_values, gguf_env *env, gguf_error *err) {
    gguf_source *source = model_open(model, &(model_options){ .header_only = !with_values }, env, err);
    if (source || err->status != GGUF_ERR_FORMAT) return source;
    /* That format has no magic, so only the name can say which of the two errors is the apt one. */
    gguf_error ignored;
    bool is_named_so = gguf_ends_with(model, ".dat") || gguf_ends_with(model, ".imatrix");
    return imatrix_open(model, env, is_named_so ? err : &ignored);
}

bool inspect_has_values(const gguf_source *source) {
    size_t count;
    const gguf_shard *shards = gguf_source_shards(source, &count);
    return !shards || shards[0].file.fd >= 0;
}
