#include "libgguf/part.h"

#include <unistd.h>

#include "libgguf/reader.h"
#include "libgguf/split.h"

char *gguf_part_path(const char *output, gguf_share share, gguf_error *err) {
    char *suffix = gguf_shard_path((gguf_str){ "", 0 }, share.number, share.count, err);
    char *path = !suffix ? NULL
                 : gguf_ends_with(output, suffix)
                     ? gguf_format(err, "%s", output)
                     : gguf_shard_path(gguf_split_stem(output), share.number, share.count, err);
    free(suffix);
    return path;
}

void gguf_part_set_keys(gguf_keys *keys, const gguf_job_part *part) {
    gguf_keys_set_u32(keys, GGUF_PART_KEYS "no", part->share.number);
    gguf_keys_set_u32(keys, GGUF_PART_KEYS "count", part->share.count);
    gguf_split_set_fingerprint(keys, GGUF_PART_KEYS "job", part->job);
    gguf_split_set_fingerprint(keys, GGUF_PART_KEYS "inputs", part->inputs);
}

gguf_job_part gguf_part_of(const gguf_keys *keys) {
    int64_t number = gguf_keys_int(keys, GGUF_PART_KEYS "no", -1),
            count = gguf_keys_int(keys, GGUF_PART_KEYS "count", 0);
    if (number < 0 || number >= count || count > GGUF_MAX_SHARES) return (gguf_job_part){ 0 };
    return (gguf_job_part){ { (uint32_t)number, (uint32_t)count },
                            (uint64_t)gguf_keys_int(keys, GGUF_PART_KEYS "job", 0),
                            (uint64_t)gguf_keys_int(keys, GGUF_PART_KEYS "inputs", 0) };
}

bool gguf_part_equal(const gguf_job_part *a, const gguf_job_part *b) {
    return a->share.number == b->share.number && a->share.count == b->share.count &&
           gguf_split_stored(a->job) == gguf_split_stored(b->job) &&
           gguf_split_stored(a->inputs) == gguf_split_stored(b->inputs);
}

/* Fails only if the file cannot be read: one that is cut short or is no GGUF is just not the part. */
static bool look_for(const gguf_job_part *part, const char *path, bool *is_there, gguf_error *err) {
    gguf_env apart = { 0 }; /* It is not an input of the job. */
    gguf_source *file = gguf_open_alone(path, &apart, err);
    gguf_job_part found = file ? gguf_part_of(&file->keys) : (gguf_job_part){ 0 };
    bool ok = file || err->status == GGUF_ERR_FORMAT;
    *is_there = gguf_part_equal(part, &found);
    gguf_source_close(file);
    gguf_env_release(&apart);
    return ok;
}

bool gguf_part_make(const gguf_job_part *part, const char *path, gguf_part_writer *write, void *context,
                    const gguf_env *env, gguf_error *err) {
    bool is_there = false;
    if (env->force) return write(context, path, err);
    if (access(path, F_OK) != 0) {
        if (write(context, path, err)) return true;
        /* A scheduler may retry a worker that it has only lost sight of. */
        if (!look_for(part, path, &is_there, &(gguf_error){ 0 }) || !is_there) return false;
    } else if (!look_for(part, path, &is_there, err)) {
        return false;
    }
    if (is_there) {
        gguf_note(env, "%s is done already; --force makes it again", path);
        return true;
    }
    gguf_error_set(
        err, GGUF_ERR_ARGUMENT,
        "the file exists already, and is damaged or was made from another model, text or options; add "
        "--force to replace it");
    return gguf_fail_in_file(err, path);
}
