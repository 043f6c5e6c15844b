#include "libgguf/part.h"

#include <stdio.h>
#include <unistd.h>

#include "libgguf/fingerprint.h"
#include "libgguf/reader.h"
#include "libgguf/split.h"
#include "libgguf/support/outfile.h"

char *gguf_part_path(const char *output, gguf_shard shard, const gguf_env *env, gguf_error *err) {
    gguf_env replacing = *env;
    replacing.force = true;
    if (!gguf_outfile_check(output, &replacing, err)) return NULL;
    gguf_str stem;
    if (gguf_split_path_count(output, &stem) != shard.count) stem = gguf_split_stem(output);
    return gguf_split_path(stem, shard.number, shard.count, err);
}

void gguf_part_set_keys(gguf_keys *keys, const gguf_job_part *part) {
    gguf_keys_set_u32(keys, GGUF_PART_KEYS "no", part->shard.number);
    gguf_keys_set_u32(keys, GGUF_PART_KEYS "count", part->shard.count);
    gguf_split_set_fingerprint(keys, GGUF_PART_KEYS "job", part->job);
    gguf_split_set_fingerprint(keys, GGUF_PART_KEYS "inputs", part->inputs);
    gguf_split_set_fingerprint(keys, GGUF_PART_KEYS "rows", 0);
}

static uint64_t fingerprint_in(const gguf_keys *keys, const char *name) {
    return (uint64_t)gguf_keys_int(keys, name, 0) << GGUF_SPLIT_DROPPED_BITS;
}

gguf_job_part gguf_part_of(const gguf_keys *keys) {
    int64_t number = gguf_keys_int(keys, GGUF_PART_KEYS "no", -1),
            count = gguf_keys_int(keys, GGUF_PART_KEYS "count", 0);
    if (number < 0 || number >= count || count > GGUF_MAX_SHARDS) return (gguf_job_part){ 0 };
    return (gguf_job_part){ { (uint32_t)number, (uint32_t)count },
                            fingerprint_in(keys, GGUF_PART_KEYS "job"),
                            fingerprint_in(keys, GGUF_PART_KEYS "inputs") };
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

typedef struct {
    const gguf_source *file;
    const gguf_tensor *tensor;
    uint64_t sum;
} summing;

static bool add_rows(void *context, uint64_t first_row, uint64_t rows, void *buffer, gguf_error *err) {
    summing *s = context;
    if (!gguf_source_read(s->file, s->tensor, first_row, rows, buffer, err)) return false;
    s->sum += gguf_fingerprint_rows(s->tensor, first_row, rows, buffer);
    return true;
}

bool gguf_part_check_rows(const gguf_source *file, gguf_error *err) {
    summing s = { file };
    for (size_t i = 0; i < file->tensor_count; i++)
        if (!gguf_tensor_walk(s.tensor = &file->tensors[i], add_rows, &s, err)) return false;
    if (gguf_split_stored(s.sum) == gguf_split_stored(fingerprint_in(&file->keys, GGUF_PART_KEYS "rows")))
        return true;
    gguf_error_set(err, GGUF_ERR_FORMAT, "its tensors have changed since they were written");
    return gguf_fail_in_file(err, file->path);
}

void gguf_part_advise(gguf_error *err, gguf_shard shard, const char *option) {
    if (err->status != GGUF_ERR_FORMAT && (err->status != GGUF_ERR_IO || access(err->file, F_OK) == 0))
        return;
    size_t cause = strcspn(err->what, ";");
    snprintf(err->what + cause, sizeof err->what - cause, "; run the job's --shard %u/%u%s%s",
             (unsigned)shard.number + 1, (unsigned)shard.count, option,
             err->status == GGUF_ERR_FORMAT ? " --force" : "");
}

/* A file that can be read, but is damaged or is something else, gives GGUF_ERR_FORMAT. */
static bool holds_part(const gguf_job_part *part, const char *path, gguf_error *err) {
    gguf_env apart = { 0 }; /* It is not an input of the job. */
    gguf_source *file = gguf_part_open(part, path, "it is another file", &apart, err);
    bool ok = file && gguf_part_check_rows(file, err);
    gguf_source_close(file);
    gguf_env_release(&apart);
    return ok;
}

static bool note_done(const char *path, const gguf_env *env) {
    gguf_note(env, "%s is done already", path);
    return true;
}

bool gguf_part_make(const gguf_job_part *part, const char *path, gguf_part_writer *write, void *context,
                    const gguf_env *env, gguf_error *err) {
    if (access(path, F_OK) == 0) {
        if (holds_part(part, path, err)) return note_done(path, env);
        if (err->status != GGUF_ERR_FORMAT) return false;
        if (!env->force) {
            gguf_error_set(err, GGUF_ERR_ARGUMENT,
                           "the file exists already, and is damaged or was made from another model, text or "
                           "options; add --force to replace it");
            return gguf_fail_in_file(err, path);
        }
    }
    if (write(context, path, err)) return true;
    /* A scheduler may retry a worker that it has only lost sight of. */
    return holds_part(part, path, &(gguf_error){ 0 }) && note_done(path, env);
}
