#include "inspect/open.h"

#include "imatrix/imatrix.h"
#include "libgguf/reader.h"

/* A part of an imatrix, or a --states file, is opened without the rest of its set. */
static void note_if_part(const gguf_source *source, const gguf_env *env) {
    gguf_shard shard = gguf_part_of(&source->keys).shard;
    if (shard.count && !gguf_keys_find(&source->keys, "split.count"))
        gguf_note(env, "%s holds the %s of only shard %u of %u of a job", source->path,
                  strcmp(gguf_keys_text(&source->keys, "general.type", ""), "states") == 0 ? "saved states"
                                                                                           : "statistics",
                  (unsigned)shard.number + 1, (unsigned)shard.count);
}

gguf_source *inspect_open(const char *model, const model_options *options, gguf_env *env, gguf_error *err) {
    gguf_source *source = model_open(model, options, env, err);
    if (source) note_if_part(source, env);
    if (source || err->status != GGUF_ERR_FORMAT) return source;
    /* That format has no magic, so only the name can say which of the two errors to report. */
    gguf_error ignored;
    bool is_named_so = gguf_ends_with(model, ".dat") || gguf_ends_with(model, ".imatrix");
    return imatrix_open(model, env, is_named_so ? err : &ignored);
}

bool inspect_has_values(const gguf_source *source) {
    size_t count;
    const gguf_part_file *parts = gguf_source_parts(source, &count);
    return !parts || parts[0].file.fd >= 0;
}
