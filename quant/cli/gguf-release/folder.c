#include "quant/cli/gguf-release/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "libgguf/support/destination.h"
#include "libgguf/support/outfile.h"
#include "libgguf/support/platform.h"
#include "quant/cli/gguf-release/release.h"

#define STATE "state.json"
#define STAGING "work-"

static const char *join(release_folder *f, const char *folder, const char *name, gguf_error *err) {
    return gguf_arena_format(&f->state.memory, err, "%s%s%s", folder, gguf_ends_with(folder, "/") ? "" : "/",
                             name);
}

const char *folder_path_of(release_folder *f, const char *name, gguf_error *err) {
    return join(f, f->path, name, err);
}

const char *folder_staging(release_folder *f, uint64_t calibration, gguf_error *err) {
    return gguf_arena_format(&f->state.memory, err, "%s/" STAGING "%016" PRIx64, f->work, calibration);
}

static bool exists(const char *path) { return lstat(path, &(struct stat){ 0 }) == 0; }

/* The digest is empty unless there is a regular file. Thread-safe. */
static bool hash_file(const char *path, gguf_sha_text *digest, gguf_error *err) {
    struct stat status;
    *digest = (gguf_sha_text){ "" };
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode)) return true;
    char piece[1 << 16];
    gguf_env env = { 0 };
    gguf_infile file = { 0 };
    gguf_sha sha = gguf_sha_start(GGUF_SHA256);
    bool ok = gguf_infile_open(&file, path, &env, err);
    while (ok && sha.size < file.size) {
        size_t size = (size_t)GGUF_MIN(sizeof piece, file.size - sha.size);
        if ((ok = gguf_infile_read(&file, sha.size, piece, size, err))) gguf_sha_add(&sha, piece, size);
    }
    *digest = gguf_sha_digest(sha);
    gguf_infile_close(&file);
    gguf_env_release(&env);
    return ok;
}

static bool check_file(void *context, size_t index, unsigned worker, gguf_error *err) {
    const release_folder *f = context;
    state_file *file = &f->state.files[index];
    gguf_sha_text digest;
    char *path = gguf_format(err, "%s/%s", f->path, file->name);
    bool ok = path && hash_file(path, &digest, err);
    file->is_present = ok && digest.text[0];
    file->is_intact = ok && strcmp(digest.text, file->sha256.text) == 0;
    gguf_progress_advance(f->env, 1, file->name);
    free(path);
    (void)worker;
    return ok;
}

static bool take_lock(release_folder *f, gguf_error *err) {
    if (f->is_locked) return true;
    if ((f->lock = open(f->work, O_RDONLY | O_CLOEXEC)) < 0)
        return gguf_fail_errno(err, errno, f->work, "open it");
    f->is_locked = true;
    if (gguf_platform_lock(f->lock, false) != EWOULDBLOCK) return true;
    gguf_error_set(err, GGUF_ERR_IO, "another gguf-release is at work in this folder; wait for it to end");
    return gguf_fail_in_file(err, f->path);
}

static bool read_state(release_folder *f, gguf_error *err) {
    gguf_env env = { 0 };
    gguf_buffer text = { 0 };
    bool ok = gguf_read_whole(f->state_path, 16 * GGUF_MIB, &text, &env, err) &&
              gguf_buffer_finish(&text, err) &&
              state_parse(&f->state, (gguf_str){ text.data, text.size }, f->state_path, err);
    gguf_buffer_free(&text);
    gguf_env_release(&env);
    if (ok || err->status != GGUF_ERR_FORMAT) return ok;
    f->state.file_count = f->state.score_count = 0;
    if (f->force) return true;
    gguf_error_set(
        err, GGUF_ERR_FORMAT,
        "it is damaged, so nothing tells which files are finished; add --force to make them all again");
    return gguf_fail_in_file(err, f->state_path);
}

bool folder_open(release_folder *f, gguf_error *err) {
    if (exists(f->path) && !gguf_is_folder(f->path)) {
        gguf_error_set(err, GGUF_ERR_ARGUMENT, "it exists and is not a folder; give -o the name of a folder");
        return gguf_fail_in_file(err, f->path);
    }
    if (!(f->work = folder_path_of(f, FOLDER_WORK, err)) || !(f->state_path = join(f, f->work, STATE, err)))
        return false;
    if (!exists(f->work)) return true;
    if (!take_lock(f, err) || (exists(f->state_path) && !read_state(f, err))) return false;
    gguf_progress_begin(f->env, "checking", f->state.file_count, NULL);
    bool ok = gguf_pool_try(f->env->pool, 0, f->state.file_count, check_file, f, err);
    gguf_progress_end(f->env);
    return ok;
}

bool folder_check_apart(const release_folder *f, const char *source, gguf_error *err) {
    struct stat ours, theirs;
    if (!source || stat(f->path, &ours) != 0 || stat(source, &theirs) != 0 || ours.st_dev != theirs.st_dev ||
        ours.st_ino != theirs.st_ino)
        return true;
    gguf_error_set(err, GGUF_ERR_ARGUMENT, "it is the model's own folder; give the release another");
    return gguf_fail_in_file(err, f->path);
}

static bool make_folder(const char *path, gguf_error *err) {
    return mkdir(path, 0777) == 0 || errno == EEXIST || gguf_fail_errno(err, errno, path, "create it");
}

bool folder_create(release_folder *f, const char *staging, gguf_error *err) {
    f->is_new = !exists(f->path);
    return make_folder(f->path, err) && gguf_check_not_snapshot(f->path, err) && make_folder(f->work, err) &&
           take_lock(f, err) && make_folder(staging, err);
}

void folder_close(release_folder *f, const char *staging) {
    if (f->is_locked) {
        if (staging) rmdir(staging);
        rmdir(f->work);
        close(f->lock);
    }
    if (f->is_new) rmdir(f->path);
    state_free(&f->state);
}

static state_file *find(const release_folder *f, const char *name, bool must_be_intact) {
    for (size_t i = 0; i < f->state.file_count; i++) {
        state_file *file = &f->state.files[i];
        if (strcmp(file->name, name) == 0 && (file->is_intact || !must_be_intact)) return file;
    }
    return NULL;
}

state_file *folder_intact(const release_folder *f, const char *name) { return find(f, name, true); }

/* Hashes it anew, since the user may have edited it while the job ran. */
static bool recheck(release_folder *f, const char *name, const char *path, gguf_error *err) {
    gguf_sha_text digest;
    if (!hash_file(path, &digest, err)) return false;
    for (size_t i = 0; i < f->state.file_count; i++) {
        state_file *file = &f->state.files[i];
        if (strcmp(file->name, name) == 0) file->is_intact = strcmp(digest.text, file->sha256.text) == 0;
    }
    return true;
}

static bool is_input(const release_folder *f, const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && gguf_env_is_input(f->env, &status);
}

static bool check_not_input(const release_folder *f, const char *path, gguf_error *err) {
    if (!is_input(f, path)) return true;
    gguf_error_set(err, GGUF_ERR_ARGUMENT, "it is an input, which is never replaced; choose another folder");
    return gguf_fail_in_file(err, path);
}

bool folder_check_name(release_folder *f, const char *name, gguf_error *err) {
    const char *path = folder_path_of(f, name, err);
    if (!path || !check_not_input(f, path, err)) return false;
    if (!exists(path) || f->force || find(f, name, false)) return true;
    gguf_error_set(err, GGUF_ERR_ARGUMENT,
                   "the file exists already, and gguf-release did not write it here; move it away, or add "
                   "--force to replace it");
    return gguf_fail_in_file(err, path);
}

static bool write_file(const char *path, gguf_str text, gguf_error *err) {
    const gguf_env replacing = { .force = true };
    gguf_outfile *file = gguf_outfile_open_entry(path, 0777, &replacing, err);
    bool ok =
        file && gguf_outfile_write(file, 0, text.data, text.size, err) && gguf_outfile_commit(&file, 1, err);
    gguf_outfile_close(file);
    return ok;
}

bool folder_save(release_folder *f, gguf_error *err) {
    gguf_buffer buffer = { 0 };
    gguf_sha_text saved;
    state_format(&f->state, &buffer);
    bool ok = gguf_buffer_finish(&buffer, err) && hash_file(f->state_path, &saved, err);
    gguf_str text = { buffer.data, buffer.size };
    ok = ok && (strcmp(saved.text, gguf_sha256_of(text).text) == 0 || write_file(f->state_path, text, err));
    gguf_buffer_free(&buffer);
    return ok;
}

/* Damage cannot be told from an edit. */
static bool set_aside(release_folder *f, const char *name, const char *path, gguf_error *err) {
    const char *aside;
    unsigned number = 0;
    do aside = gguf_arena_format(&f->state.memory, err, "%s/%s.%u.old", f->work, name, ++number);
    while (aside && exists(aside));
    if (!aside) return false;
    if (rename(path, aside) != 0) return gguf_fail_errno(err, errno, path, "set it aside");
    gguf_note(f->env, "%s was damaged or edited, and is replaced; the old file is kept as %s", path, aside);
    return true;
}

static void forget(release_folder *f, const char *name) {
    for (const state_file *file; (file = find(f, name, false));) state_remove_file(&f->state, file);
}

/* `record` becomes the only one of its name. */
static bool adopt(release_folder *f, state_file record, gguf_error *err) {
    forget(f, record.name);
    record.is_present = record.is_intact = record.is_current = true;
    return state_add_file(&f->state, record, err);
}

/* Across the rename the state lists both the old file and the new, so a kill leaves neither looking foreign.
 */
bool folder_install(release_folder *f, const char *staged, state_file record, gguf_error *err) {
    const char *path = folder_path_of(f, record.name, err);
    if (!path || !check_not_input(f, path, err) || !hash_file(staged, &record.sha256, err) ||
        !state_add_file(&f->state, record, err) || !folder_save(f, err) ||
        !recheck(f, record.name, path, err))
        return false;
    if (exists(path) && !f->force && !folder_intact(f, record.name) && !set_aside(f, record.name, path, err))
        return false;
    return rename(staged, path) == 0 ? adopt(f, record, err) : gguf_fail_errno(err, errno, path, "create it");
}

bool folder_put(release_folder *f, const char *name, gguf_str text, bool is_editable, gguf_error *err) {
    const char *path = folder_path_of(f, name, err), *staged = join(f, f->work, name, err);
    state_file record = { .name = name };
    if (!path || !staged || !hash_file(path, &record.sha256, err)) return false;
    if (strcmp(record.sha256.text, gguf_sha256_of(text).text) == 0) return adopt(f, record, err);
    if (!write_file(staged, text, err) || !recheck(f, name, path, err)) return false;
    if (!is_editable || !exists(path) || folder_intact(f, name) || (f->force && !is_input(f, path)))
        return folder_install(f, staged, record, err);
    gguf_note(f->env, "%s is your own, so it stays; the new one is %s, and --force puts it in its place",
              path, staged);
    return true;
}

static bool remove_file(release_folder *f, const state_file *file, gguf_error *err) {
    const char *path = folder_path_of(f, file->name, err);
    if (!path || (file->is_intact && !recheck(f, file->name, path, err))) return false;
    if (file->is_intact && !is_input(f, path) && unlink(path) != 0 && errno != ENOENT)
        return gguf_fail_errno(err, errno, path, "remove it");
    state_remove_file(&f->state, file);
    return true;
}

bool folder_withdraw(release_folder *f, gguf_error *err) {
    static const char *const names[] = { RELEASE_CARD, RELEASE_MODELFILE, RELEASE_SUMS };
    for (size_t i = 0; i < GGUF_COUNT_OF(names); i++)
        if (folder_intact(f, names[i]) && !remove_file(f, folder_intact(f, names[i]), err)) return false;
    return true;
}

bool folder_prune(release_folder *f, gguf_error *err) {
    for (size_t i = f->state.file_count; i-- > 0;)
        if (!f->state.files[i].is_current && !remove_file(f, &f->state.files[i], err)) return false;
    return true;
}

/* Takes over `fd`. What cannot be removed does no harm. */
static void sweep(int fd, bool is_staging) {
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing && fd >= 0) close(fd);
    if (!listing) return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        const char *name = entry->d_name;
        if (is_staging || gguf_ends_with(name, ".tmp") || gguf_ends_with(name, ".gguf")) {
            unlinkat(fd, name, 0);
        } else if (gguf_starts_with(name, STAGING)) {
            sweep(openat(fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC), true);
            unlinkat(fd, name, AT_REMOVEDIR);
        }
    }
    closedir(listing);
}

void folder_sweep(const release_folder *f) {
    sweep(open(f->work, O_RDONLY | O_DIRECTORY | O_CLOEXEC), false);
}
