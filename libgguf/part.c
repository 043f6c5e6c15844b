#include "libgguf/part.h"

#include <unistd.h>

#include "libgguf/fingerprint.h"
#include "libgguf/reader.h"
#include "libgguf/support/outfile.h"

char *gguf_part_path(const char *output, gguf_shard shard, const gguf_env *env, gguf_error *err) {
    gguf_env replacing = *env;
    replacing.force = true;
    if (!gguf_outfile_check(output, &replacing, err)) return NULL;
    gguf_str stem;
    if (gguf_split_path_count(output, &stem) != shard.count) stem = gguf_split_stem(output);
    return gguf_split_path(stem, shard.number, shard.count, err);
}

static bool are_equal(const gguf_job_part *a, const gguf_job_part *b) {
    return a->shard.number == b->shard.number && a->shard.count == b->shard.count &&
           gguf_split_stored(a->job) == gguf_split_stored(b->job) &&
           gguf_split_stored(a->inputs) == gguf_split_stored(b->inputs);
}

gguf_source *gguf_part_open(const gguf_job_part *part, const char *path, const char *mismatch, gguf_env *env,
                            gguf_error *err) {
    gguf_source *file = gguf_open_alone(path, env, err);
    if (file) {
        gguf_job_part found = gguf_part_of(&file->keys);
        if (are_equal(part, &found)) return file;
        gguf_source_close(file);
        gguf_error_set(err, GGUF_ERR_FORMAT, "%s", mismatch);
    }
    gguf_error_set_file(err, path);
    return NULL;
}

gguf_source *gguf_part_peek(const char *path) {
    gguf_env scratch_env = { 0 };
    gguf_source *file = gguf_open_alone(path, &scratch_env, &(gguf_error){ 0 });
    gguf_env_release(&scratch_env);
    return file;
}

bool gguf_part_is_of_job(const char *path, uint64_t job) {
    gguf_source *file = gguf_part_peek(path);
    bool is = file && gguf_split_stored(gguf_part_of(&file->keys).job) == gguf_split_stored(job);
    gguf_source_close(file);
    return is;
}

typedef struct {
    const gguf_source *file;
    const gguf_tensor *tensor;
    uint64_t sum;
} row_hasher;

static bool add_rows(void *context, uint64_t first_row, uint64_t rows, void *buffer, gguf_error *err) {
    row_hasher *s = context;
    if (!gguf_source_read(s->file, s->tensor, first_row, rows, buffer, err)) return false;
    s->sum += gguf_fingerprint_rows(s->tensor, first_row, rows, buffer);
    return true;
}

bool gguf_part_check_rows(const gguf_source *file, gguf_error *err) {
    row_hasher s = { file };
    for (size_t i = 0; i < file->tensor_count; i++)
        if (!gguf_tensor_walk(s.tensor = &file->tensors[i], add_rows, &s, err)) return false;
    if (gguf_split_stored(s.sum) ==
        gguf_split_stored(gguf_split_fingerprint(&file->keys, GGUF_PART_KEYS "rows")))
        return true;
    gguf_error_set(err, GGUF_ERR_FORMAT, "its tensors have changed since they were written");
    return gguf_fail_in_file(err, file->path);
}

/* A file that can be read, but is damaged or is something else, gives GGUF_ERR_FORMAT. */
static bool holds_part(const gguf_job_part *part, const char *path, gguf_error *err) {
    gguf_env scratch_env = { 0 }; /* It is not an input of the job. */
    gguf_source *file = gguf_part_open(part, path, "it is another file", &scratch_env, err);
    bool ok = file && gguf_part_check_rows(file, err);
    gguf_source_close(file);
    gguf_env_release(&scratch_env);
    return ok;
}

static bool note_done(const char *path, const gguf_env *env) {
    gguf_note(env, "%s is done already", path);
    return true;
}

bool gguf_part_find(const gguf_job_part *part, const char *path, bool *is_done, const gguf_env *env,
                    gguf_error *err) {
    *is_done = false;
    if (access(path, F_OK) != 0) return true;
    if ((*is_done = holds_part(part, path, err))) return note_done(path, env);
    if (err->status != GGUF_ERR_FORMAT) return false;
    if (env->force) return true;
    gguf_error_set(err, GGUF_ERR_ARGUMENT,
                   "the file exists already, and is damaged or was made from another model, text or "
                   "options; add --force to replace it");
    return gguf_fail_in_file(err, path);
}

bool gguf_part_is_done(const gguf_job_part *part, const char *path, const gguf_env *env) {
    return holds_part(part, path, &(gguf_error){ 0 }) && note_done(path, env);
}

bool gguf_part_make(const gguf_job_part *part, const char *path, gguf_part_writer *write, void *context,
                    const gguf_env *env, gguf_error *err) {
    bool is_done;
    return gguf_part_find(part, path, &is_done, env, err) &&
           (is_done || write(context, path, err) || gguf_part_is_done(part, path, env));
}
