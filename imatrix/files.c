#include "imatrix/formats.h"

#include <float.h>

#include "imatrix/parts.h"
#include "libgguf/reader.h"

typedef struct {
    imatrix *m;
    gguf_env *env;
    uint64_t *sets; /* The jobs whose parts have been added. */
    size_t set_count;
} reading;

static void note_other_tensors(const gguf_source *file, const gguf_env *env) {
    size_t others = 0;
    for (const gguf_tensor *t = file->tensors; t < file->tensors + file->tensor_count; t++)
        others += !gguf_ends_with(t->name, IMATRIX_SUMS) && !gguf_ends_with(t->name, IMATRIX_COUNTS);
    if (others)
        gguf_note(env, "%zu tensors of %s are neither sums nor counts, and are passed over", others,
                  file->path);
}

static bool read_gguf(reading *r, const gguf_source *file, gguf_error *err) {
    gguf_job_part part = gguf_part_of(&file->keys);
    if (!part.shard.count || strcmp(gguf_keys_text(&file->keys, "general.type", ""), "imatrix") != 0) {
        bool ok = imatrix_read_gguf(r->m, file, err);
        if (ok) note_other_tensors(file, r->env);
        return ok;
    }
    for (size_t i = 0; i < r->set_count; i++)
        if (r->sets[i] == part.job) return true;
    r->sets[r->set_count++] = part.job;
    return imatrix_read_set(r->m, file->path, &part, r->env, err);
}

/* Reads the file if it has that format, and otherwise skips it. */
static bool read_if(imatrix_format format, reading *r, const char *path, gguf_error *err) {
    gguf_infile file;
    gguf_source *source = NULL;
    char magic[4] = "";
    bool ok = gguf_infile_open(&file, path, r->env, err) &&
              (file.size < sizeof magic || gguf_infile_read(&file, 0, magic, sizeof magic, err));
    bool is_gguf = memcmp(magic, "GGUF", sizeof magic) == 0;
    if (ok && is_gguf == (format == IMATRIX_GGUF))
        ok = gguf_env_may_load(r->env, file.size, err) &&
             (is_gguf ? (source = gguf_open_files(&file, 1, err)) && read_gguf(r, source, err)
                      : imatrix_read_dat(r->m, &file, err));
    gguf_source_close(source);
    gguf_infile_close(&file);
    return ok || gguf_fail_in_file(err, path);
}

static bool read_files(reading *r, const char *const *paths, size_t count, gguf_error *err) {
    bool ok = (r->sets = gguf_alloc(count, sizeof *r->sets, err)) != NULL;
    for (imatrix_format format = IMATRIX_GGUF; format <= IMATRIX_DAT; format++)
        for (size_t i = 0; ok && i < count; i++) ok = read_if(format, r, paths[i], err);
    free(r->sets);
    return ok;
}

bool imatrix_read_all(imatrix *m, const char *const *paths, size_t count, gguf_env *env, gguf_error *err) {
    return read_files(&(reading){ m, env }, paths, count, err);
}

bool imatrix_read(imatrix *m, const char *path, gguf_env *env, gguf_error *err) {
    reading r = { m, env };
    if (!read_files(&r, &path, 1, err)) return false;
    /* Round the sums to F32, so that a set of parts gives the same results as the file joined from them. */
    for (size_t e = 0; r.set_count && e < m->count; e++)
        for (size_t i = 0; i < m->entries[e].columns * m->entries[e].experts; i++)
            m->entries[e].sums[i] = (float)GGUF_MIN(m->entries[e].sums[i], FLT_MAX);
    return true;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const imatrix_entry *)a)->name, ((const imatrix_entry *)b)->name);
}

/* No quantizer would accept such a file. */
static bool check_sums(const imatrix_entry *entry, gguf_error *err) {
    for (size_t i = 0; i < entry->columns * entry->experts; i++) {
        if (entry->sums[i] <= FLT_MAX && entry->counts[i / entry->columns] <= FLT_MAX) continue;
        gguf_error_set(err, GGUF_ERR_FORMAT,
                       "its statistics come to NaN or infinity, so the weights before it are damaged; "
                       "gguf-inspect --check names the tensor");
        return gguf_fail_in_tensor(err, entry->name);
    }
    return true;
}

bool imatrix_write(const imatrix *m, imatrix_format format, const char *path, const gguf_env *env,
                   gguf_error *err) {
    for (size_t i = 0; i < m->count; i++)
        if (!check_sums(&m->entries[i], err)) return false;
    imatrix_entry *sorted = gguf_alloc(m->count, sizeof *sorted, err);
    if (!sorted) return false;
    for (size_t i = 0; i < m->count; i++) sorted[i] = m->entries[i];
    qsort(sorted, m->count, sizeof *sorted, by_name);
    bool ok = (format == IMATRIX_GGUF ? imatrix_write_gguf : imatrix_write_dat)(m, sorted, path, env, err);
    free(sorted);
    return ok;
}
