#include "imatrix/parts.h"

#include <stdio.h>

#include "imatrix/formats.h"
#include "libgguf/fingerprint.h"
#include "libgguf/part.h"

bool imatrix_take_shard(imatrix *m, gguf_shard shard, const run_model *model, run_chunks *chunks, bool head,
                        gguf_error *err) {
    const gguf_source *source = model->source;
    uint64_t *job = &m->part.job, settings[] = { shard.count, chunks->length, (uint64_t)chunks->bos, head };
    m->part = (gguf_job_part){ shard };
    gguf_fingerprint_bytes(job, settings, sizeof settings);
    gguf_fingerprint_bytes(job, chunks->tokens, chunks->count * chunks->length * sizeof *chunks->tokens);
    gguf_keys arch_keys = { 0 };
    gguf_keys_borrow_prefixed(&arch_keys, &source->keys,
                              gguf_keys_text(&source->keys, "general.architecture", ""));
    bool ok = gguf_fingerprint_header(job, &arch_keys, source->tensors, source->tensor_count, err);
    gguf_keys_free(&arch_keys);
    for (size_t i = 0; ok && i < source->tensor_count; i++)
        ok = gguf_fingerprint_tensor(job, 1, source, &source->tensors[i], err);

    gguf_range own = gguf_shard_range(shard, chunks->count);
    memmove(chunks->tokens, chunks->tokens + own.first * chunks->length,
            own.count * chunks->length * sizeof *chunks->tokens);
    chunks->count = own.count;
    return ok;
}

static bool add_part(imatrix *set, const char *path, const gguf_job_part *wanted, gguf_env *env,
                     gguf_error *err) {
    char mismatch[80];
    snprintf(mismatch, sizeof mismatch, "it is not part %u of the job of the part that was named",
             (unsigned)wanted->shard.number + 1);
    gguf_source *file = gguf_part_open(wanted, path, mismatch, env, err);
    bool ok = file && imatrix_read_gguf(set, file, err) && gguf_part_check_rows(file, err);
    gguf_source_close(file);
    if (ok) return true;
    gguf_error_set_file(err, path);
    gguf_part_advise(err, wanted->shard, "");
    return false;
}

bool imatrix_read_part(imatrix *m, const char *path, gguf_env *env, gguf_error *err) {
    gguf_job_part part = m->part;
    imatrix_free(m);
    m->part = part;
    return add_part(m, path, &part, env, err);
}

bool imatrix_read_set(imatrix *m, const char *path, const gguf_job_part *named, gguf_env *env,
                      gguf_error *err) {
    gguf_str stem;
    gguf_job_part part = *named;
    if (gguf_split_path_count(path, &stem) != part.shard.count)
        return gguf_fail(
            err, GGUF_ERR_FORMAT,
            "it is one of %u parts, which are found by name; rename it to end in -%05u-of-%05u.gguf",
            (unsigned)part.shard.count, (unsigned)part.shard.number + 1, (unsigned)part.shard.count);
    size_t datasets = m->dataset_count + 1; /* The parts all name the one text. */
    bool ok = true;
    for (part.shard.number = 0; ok && part.shard.number < part.shard.count; part.shard.number++) {
        char *name = gguf_split_path(stem, part.shard.number, part.shard.count, err);
        ok = name && add_part(m, name, &part, env, err);
        free(name);
    }
    m->dataset_count = GGUF_MIN(m->dataset_count, datasets);
    return ok;
}
