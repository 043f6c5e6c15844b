#include "libgguf/split.h"

#include <ctype.h>
#include <stdio.h>
#include <unistd.h>

void gguf_split_set_fingerprint(gguf_keys *keys, const char *name, uint64_t fingerprint) {
    gguf_keys_set(keys, name, gguf_scalar(GGUF_KIND_U64, &(uint64_t){ gguf_split_stored(fingerprint) }));
}

uint64_t gguf_split_fingerprint(const gguf_keys *keys, const char *name) {
    return (uint64_t)gguf_keys_int(keys, name, 0) << GGUF_SPLIT_DROPPED_BITS;
}

gguf_str gguf_split_stem(const char *path) {
    return (gguf_str){ path, strlen(path) - (gguf_ends_with(path, ".gguf") ? strlen(".gguf") : 0) };
}

char *gguf_split_path(gguf_str stem, size_t number, size_t count, gguf_error *err) {
    return gguf_format(err, "%.*s-%05zu-of-%05zu.gguf", (int)stem.size, stem.data, number + 1, count);
}

size_t gguf_split_path_count(const char *path, gguf_str *stem) {
    static const char form[] = "-#####-of-#####.gguf";
    *stem = gguf_str_of(path);
    if (stem->size < strlen(form)) return 0;
    const char *suffix = path + stem->size - strlen(form);
    for (size_t i = 0; form[i]; i++)
        if (form[i] == '#' ? !isdigit((unsigned char)suffix[i]) : suffix[i] != form[i]) return 0;
    stem->size -= strlen(form);
    return (size_t)strtoul(strrchr(suffix, '-') + 1, NULL, 10);
}

/* A file that llama.cpp has merged keeps the keys, with a count of 0. */
size_t gguf_split_count(const gguf_keys *keys) {
    int64_t count = gguf_keys_int(keys, "split.count", 1);
    return count < 1 ? 1 : (size_t)GGUF_MIN(count, UINT16_MAX);
}

void gguf_split_set_keys(gguf_keys *keys, size_t number, size_t count, size_t tensors, uint64_t fingerprint) {
    gguf_keys_set(keys, "split.no", gguf_scalar(GGUF_KIND_U16, &(uint16_t){ (uint16_t)number }));
    gguf_keys_set(keys, "split.count", gguf_scalar(GGUF_KIND_U16, &(uint16_t){ (uint16_t)count }));
    gguf_keys_set(keys, "split.tensors.count", gguf_scalar(GGUF_KIND_I32, &(int32_t){ (int32_t)tensors }));
    gguf_split_set_fingerprint(keys, GGUF_SPLIT_FINGERPRINT, fingerprint);
}

/* llama.cpp's tools carry our fingerprint over into the first part of a set of their own, so a later part
 * without one proves nothing. */
static bool fingerprints_agree(const gguf_keys *later, const gguf_keys *first) {
    const gguf_value *own = gguf_keys_find(later, GGUF_SPLIT_FINGERPRINT),
                     *wanted = gguf_keys_find(first, GGUF_SPLIT_FINGERPRINT);
    return !own || (wanted && gguf_value_equal(own, wanted));
}

bool gguf_split_check_part(const gguf_keys *keys, size_t number, const gguf_keys *first, gguf_error *err) {
    int64_t found = gguf_keys_int(keys, "split.no", 0);
    size_t count = gguf_split_count(keys);
    if (!number)
        return !found || count == 1 ||
               gguf_fail(err, GGUF_ERR_ARGUMENT,
                         "it is a later part of a model split in %zu; name the first part, which ends in "
                         "-00001-of-%05zu.gguf",
                         count, count);
    if (found != (int64_t)number || count != gguf_split_count(first) ||
        gguf_keys_int(keys, "split.tensors.count", 0) != gguf_keys_int(first, "split.tensors.count", 0))
        return gguf_fail(
            err, GGUF_ERR_FORMAT,
            "its split keys show that it is not part %zu of this model; download the whole set again",
            number + 1);
    return fingerprints_agree(keys, first) ||
           gguf_fail(err, GGUF_ERR_FORMAT,
                     "its fingerprint is not that of the first part, so they belong to different sets; "
                     "download the whole set again");
}

void gguf_part_set_keys(gguf_keys *keys, const gguf_job_part *part) {
    gguf_keys_set_u32(keys, GGUF_PART_KEYS "no", part->shard.number);
    gguf_keys_set_u32(keys, GGUF_PART_KEYS "count", part->shard.count);
    gguf_split_set_fingerprint(keys, GGUF_PART_KEYS "job", part->job);
    gguf_split_set_fingerprint(keys, GGUF_PART_KEYS "inputs", part->inputs);
    gguf_split_set_fingerprint(keys, GGUF_PART_KEYS "rows", 0);
}

gguf_job_part gguf_part_of(const gguf_keys *keys) {
    int64_t number = gguf_keys_int(keys, GGUF_PART_KEYS "no", -1),
            count = gguf_keys_int(keys, GGUF_PART_KEYS "count", 0);
    if (number < 0 || number >= count || count > GGUF_MAX_SHARDS) return (gguf_job_part){ 0 };
    return (gguf_job_part){ { (uint32_t)number, (uint32_t)count },
                            gguf_split_fingerprint(keys, GGUF_PART_KEYS "job"),
                            gguf_split_fingerprint(keys, GGUF_PART_KEYS "inputs") };
}

void gguf_part_advise(gguf_error *err, gguf_shard shard, const char *option) {
    if (err->status != GGUF_ERR_FORMAT && (err->status != GGUF_ERR_IO || access(err->file, F_OK) == 0))
        return;
    size_t cause = strcspn(err->what, ";");
    snprintf(err->what + cause, sizeof err->what - cause, "; run the job's --shard %u/%u%s%s",
             (unsigned)shard.number + 1, (unsigned)shard.count, option,
             err->status == GGUF_ERR_FORMAT ? " --force" : "");
}
