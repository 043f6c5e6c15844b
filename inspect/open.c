#include "inspect/open.h"

#include "convert/model.h"
#include "imatrix/imatrix.h"
#include "libgguf/reader.h"

gguf_source *inspect_open(const char *model, bool with_values, gguf_env *env, gguf_error *err) {
    gguf_source *source = model_open(model, &(model_options){ .header_only = !with_values }, env, err);
    if (source || err->status != GGUF_ERR_FORMAT || !gguf_starts_with(err->what, "not a GGUF file"))
        return source;
    gguf_error ignored; /* That format has no magic, so it is only tried. */
    return imatrix_open(model, env, &ignored);
}

bool inspect_has_values(const gguf_source *source) {
    size_t count;
    const gguf_shard *shards = gguf_source_shards(source, &count);
    return !shards || shards[0].file.fd >= 0;
}
