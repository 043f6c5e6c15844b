#include "imatrix/parts.h"

#include <stdio.h>

#include "imatrix/formats.h"
#include "imatrix/texts.h"
#include "libgguf/fingerprint.h"
#include "libgguf/part.h"

/* One pass over the weights serves all texts. */
static bool fingerprint_jobs(const gguf_source *source, gguf_shard shard, bool head, const run_chunks *texts,
                             size_t count, uint64_t *jobs, gguf_error *err) {
    gguf_keys arch_keys = { 0 };
    gguf_keys_borrow_prefixed(&arch_keys, &source->keys,
                              gguf_keys_text(&source->keys, "general.architecture", ""));
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        const run_chunks *chunks = &texts[i];
        uint64_t settings[] = { shard.count, chunks->length, (uint64_t)chunks->bos, head };
        gguf_fingerprint_bytes(&jobs[i], settings, sizeof settings);
        gguf_fingerprint_bytes(&jobs[i], chunks->tokens,
                               chunks->count * chunks->length * sizeof *chunks->tokens);
        ok = gguf_fingerprint_header(&jobs[i], &arch_keys, source->tensors, source->tensor_count, err);
    }
    gguf_keys_free(&arch_keys);
    for (size_t i = 0; ok && i < source->tensor_count; i++)
        ok = gguf_fingerprint_tensor(jobs, count, source, &source->tensors[i], err);
    return ok;
}

static bool has_begun(const char *path, uint64_t job, bool *found, gguf_error *err) {
    gguf_str stem;
    size_t count = gguf_split_path_count(path, &stem);
    for (uint32_t number = 0; !*found && number < count; number++) {
        char *part = gguf_split_path(stem, number, count, err);
        if (!part) return false;
        *found = gguf_part_is_of_job(part, job);
        free(part);
    }
    return true;
}

bool imatrix_take_shard(imatrix *m, gguf_shard shard, const char *path, const run_model *model,
                        run_chunks *chunks, run_chunks *old, bool head, gguf_error *err) {
    run_chunks texts[] = { *chunks, *old };
    uint64_t jobs[2] = { 0 };
    bool is_old = false;
    bool ok = fingerprint_jobs(model->source, shard, head, texts, old->count ? 2 : 1, jobs, err) &&
              (!old->count || has_begun(path, jobs[1], &is_old, err));
    if (is_old) gguf_note(model->env, TEXT_OF_0_1_NOTE);
    *chunks = texts[is_old];
    *old = texts[!is_old];
    m->part = (gguf_job_part){ shard, .job = jobs[is_old] };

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
