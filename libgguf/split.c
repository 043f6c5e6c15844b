#include "libgguf/split.h"

#include <ctype.h>
#include <dirent.h>
#include <unistd.h>

#include "libgguf/support/destination.h"

void gguf_split_set_fingerprint(gguf_keys *keys, const char *name, uint64_t fingerprint) {
    gguf_keys_set(keys, name,
                  (gguf_value){ GGUF_KIND_U64, false, 1, &(uint64_t){ gguf_split_stored(fingerprint) } });
}

gguf_str gguf_split_stem(const char *path) {
    return (gguf_str){ path, strlen(path) - (gguf_ends_with(path, ".gguf") ? strlen(".gguf") : 0) };
}

char *gguf_shard_path(gguf_str stem, size_t number, size_t count, gguf_error *err) {
    return gguf_format(err, "%.*s-%05zu-of-%05zu.gguf", (int)stem.size, stem.data, number + 1, count);
}

size_t gguf_shard_path_count(const char *path, gguf_str *stem) {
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
    gguf_keys_set(keys, "split.no", (gguf_value){ GGUF_KIND_U16, false, 1, &(uint16_t){ (uint16_t)number } });
    gguf_keys_set(keys, "split.count",
                  (gguf_value){ GGUF_KIND_U16, false, 1, &(uint16_t){ (uint16_t)count } });
    gguf_keys_set(keys, "split.tensors.count",
                  (gguf_value){ GGUF_KIND_I32, false, 1, &(int32_t){ (int32_t)tensors } });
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

/* `count` is 0 for a model in one file. */
static bool is_of_other_set(const char *name, gguf_str stem, size_t count) {
    gguf_str theirs;
    size_t claimed = gguf_shard_path_count(name, &theirs);
    if (!claimed) theirs = gguf_split_stem(name);
    return claimed != count && gguf_ends_with(name, ".gguf") && gguf_str_equal(stem, theirs);
}

/* A link goes, and not its target. */
static bool remove_unless_cached(const char *path) {
    char *target = gguf_destination(path, &(gguf_error){ 0 });
    bool is_removed = target && unlink(path) == 0;
    free(target);
    return is_removed;
}

void gguf_split_settle_older(const char *first_path, bool is_split, bool removes, const gguf_env *env) {
    gguf_error ignored;
    const char *name = gguf_base_name(first_path);
    gguf_str stem = gguf_split_stem(name);
    size_t count = is_split ? gguf_shard_path_count(name, &stem) : 0, left = 0;
    char *path = gguf_format(&ignored, "%.*s.", (int)(name - first_path), first_path), *example = NULL;
    DIR *folder = path ? opendir(path) : NULL;
    free(path);
    if (!folder) return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (!is_of_other_set(entry->d_name, stem, count)) continue;
        struct stat status;
        path = gguf_format(&ignored, "%.*s%s", (int)(name - first_path), first_path, entry->d_name);
        bool stays = path && stat(path, &status) == 0 && !gguf_env_is_input(env, &status) &&
                     !(removes && remove_unless_cached(path));
        if (stays && !left++)
            example = path;
        else
            free(path);
    }
    closedir(folder);
    if (left)
        gguf_note(env,
                  "the output lies beside %zu older part%s of a model with its name, such as %s; delete what "
                  "you no longer need",
                  left, left == 1 ? "" : "s", example);
    free(example);
}
