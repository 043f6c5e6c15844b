#include "libgguf/stale.h"

#include <dirent.h>
#include <errno.h>

#include "libgguf/split.h"

/* `count` is 0 for a model in one file. */
static bool is_of_other_set(const char *name, gguf_str stem, size_t count) {
    gguf_str theirs;
    size_t claimed = gguf_split_path_count(name, &theirs);
    if (!claimed) theirs = gguf_split_stem(name);
    return claimed != count && gguf_ends_with(name, ".gguf") && gguf_str_equal(stem, theirs);
}

static bool add_unless_input(gguf_stale_files *stale, gguf_str folder, const char *name, const gguf_env *env,
                             gguf_error *err) {
    struct stat status;
    char *path = gguf_format(err, "%.*s%s", (int)folder.size, folder.data, name);
    if (!path) return false;
    if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && !gguf_env_is_input(env, &status)) {
        stale->access &= status.st_mode;
        if (!stale->count++) stale->example = path, path = NULL;
    }
    free(path);
    return true;
}

bool gguf_stale_find(gguf_stale_files *stale, const char *first_path, bool is_split, const gguf_env *env,
                     gguf_error *err) {
    const char *name = gguf_base_name(first_path);
    gguf_str folder = { first_path, (size_t)(name - first_path) }, stem = gguf_split_stem(name);
    size_t count = is_split ? gguf_split_path_count(name, &stem) : 0;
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

void gguf_stale_note(const gguf_stale_files *stale, const gguf_env *env) {
    if (stale->count)
        gguf_note(env,
                  "the output lies beside %zu older part%s of a model with its name, such as %s; delete what "
                  "you no longer need",
                  stale->count, stale->count == 1 ? "" : "s", stale->example);
}
