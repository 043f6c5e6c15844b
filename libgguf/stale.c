#include "libgguf/stale.h"

#include <dirent.h>
#include <errno.h>
#include <unistd.h>

#include "libgguf/split.h"
#include "libgguf/support/destination.h"

/* `count` is 0 for a model in one file. */
static bool is_of_other_set(const char *name, gguf_str stem, size_t count) {
    gguf_str theirs;
    size_t claimed = gguf_shard_path_count(name, &theirs);
    if (!claimed) theirs = gguf_split_stem(name);
    return claimed != count && gguf_ends_with(name, ".gguf") && gguf_str_equal(stem, theirs);
}

static bool add_unless_input(gguf_stale_files *stale, gguf_str folder, const char *name, const gguf_env *env,
                             gguf_error *err) {
    struct stat status;
    char *path = gguf_format(err, "%.*s%s", (int)folder.size, folder.data, name);
    if (!path) return false;
    if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && !gguf_env_is_input(env, &status)) {
        gguf_buffer_append(&stale->paths, path, strlen(path) + 1);
        stale->access &= status.st_mode;
    }
    free(path);
    return gguf_buffer_finish(&stale->paths, err);
}

bool gguf_stale_find(gguf_stale_files *stale, const char *first_path, bool is_split, const gguf_env *env,
                     gguf_error *err) {
    const char *name = gguf_base_name(first_path);
    gguf_str folder = { first_path, (size_t)(name - first_path) }, stem = gguf_split_stem(name);
    size_t count = is_split ? gguf_shard_path_count(name, &stem) : 0;
    stale->access = 0777;
    char *path = gguf_format(err, "%.*s.", (int)folder.size, folder.data);
    if (!path) return false;
    DIR *listing = opendir(path);
    bool ok = listing || errno != ENOMEM || gguf_fail_memory(err);
    free(path);
    if (!listing) return ok;
    for (const struct dirent *entry; ok && (entry = readdir(listing));)
        ok = !is_of_other_set(entry->d_name, stem, count) ||
             add_unless_input(stale, folder, entry->d_name, env, err);
    closedir(listing);
    return ok;
}

/* A link goes, and not its target. */
static bool remove_unless_cached(const char *path) {
    char *target = gguf_destination(path, &(gguf_error){ 0 });
    bool is_removed = target && (unlink(path) == 0 || errno == ENOENT);
    free(target);
    return is_removed;
}

void gguf_stale_settle(const gguf_stale_files *stale, bool removes, const gguf_env *env) {
    const char *example = NULL;
    size_t left = 0;
    for (size_t at = 0; at < stale->paths.size; at += strlen(stale->paths.data + at) + 1) {
        if (removes && remove_unless_cached(stale->paths.data + at)) continue;
        example = stale->paths.data + at;
        left++;
    }
    if (example)
        gguf_note(env,
                  "the output lies beside %zu older part%s of a model with its name, such as %s; delete what "
                  "you no longer need",
                  left, left == 1 ? "" : "s", example);
}
