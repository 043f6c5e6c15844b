/* The older format, with no magic:
 *
 *   i32 entry count
 *   each entry: i32 length, name, i32 calls, i32 value count, f32 values
 *   i32 chunk count, i32 length, dataset name     (absent from very old files)
 *
 * `calls` counts chunks, and a value is the mean square times `calls`. */
#include <float.h>
#include <math.h>

#include "imatrix/formats.h"
#include "libgguf/support/outfile.h"

enum { DEFAULT_CHUNK_SIZE = 512, MAX_NAME = 4096, MIN_ENTRY_BYTES = 17 };

typedef struct {
    const gguf_infile *file;
    uint64_t offset;
    gguf_error *err;
} cursor;

static bool damaged(const cursor *c) {
    return gguf_fail(c->err, GGUF_ERR_FORMAT,
                     "it is damaged or cut short near byte %llu; copy it or compute it again",
                     (unsigned long long)c->offset);
}

static bool take(cursor *c, void *out, size_t size) {
    if (size > c->file->size - c->offset) return damaged(c);
    c->offset += size;
    return gguf_infile_read(c->file, c->offset - size, out, size, c->err);
}

static bool take_count(cursor *c, uint64_t least, uint64_t most, size_t *count) {
    int32_t value;
    if (!take(c, &value, sizeof value)) return false;
    *count = (size_t)value;
    return (value >= 0 && (uint64_t)value >= least && (uint64_t)value <= most) || damaged(c);
}

static bool take_name(cursor *c, size_t least, char name[MAX_NAME + 1]) {
    size_t length;
    if (!take_count(c, least, MAX_NAME, &length) || !take(c, name, length)) return false;
    name[length] = '\0';
    return !least || strlen(name) == length || damaged(c);
}

static bool take_entry(cursor *c, imatrix *m, size_t *max_calls) {
    char name[MAX_NAME + 1];
    size_t calls, count;
    if (!take_name(c, 1, name) || !take_count(c, 0, INT32_MAX, &calls) ||
        !take_count(c, 1, (c->file->size - c->offset) / sizeof(float), &count))
        return false;
    *max_calls = GGUF_MAX(*max_calls, calls);
    double *values = gguf_alloc(count, sizeof *values, c->err), weight = (float)GGUF_MAX(calls, 1);
    bool ok = values && take(c, values, count * sizeof(float));
    if (ok) imatrix_widen(values, count);
    ok = ok && imatrix_accumulate(m, name, count, 1, values, &weight, m->chunk_size, c->err);
    free(values);
    return ok;
}

bool imatrix_read_dat(imatrix *m, const gguf_infile *file, gguf_error *err) {
    cursor c = { file, 0, err };
    size_t entries, chunks = 0;
    if (!take_count(&c, 1, file->size / MIN_ENTRY_BYTES, &entries)) {
        gguf_error_set_foreign(err, file, "an imatrix, or cut short");
        return false;
    }
    if (!m->chunk_size) m->chunk_size = DEFAULT_CHUNK_SIZE;
    for (size_t i = 0; i < entries; i++)
        if (!take_entry(&c, m, &chunks)) return false;
    char dataset[MAX_NAME + 1] = "";
    if (c.offset < file->size && !(take_count(&c, 0, INT32_MAX, &chunks) && take_name(&c, 0, dataset)))
        return false;
    m->chunk_count += chunks;
    return imatrix_add_dataset(m, gguf_str_of(dataset), err);
}

static void put_count(gguf_buffer *out, uint64_t count) {
    gguf_buffer_append(out, &(int32_t){ (int32_t)GGUF_MIN(count, INT32_MAX) }, sizeof(int32_t));
}

static void put_name(gguf_buffer *out, gguf_str name) {
    name.size = GGUF_MIN(name.size, MAX_NAME); /* Only a data set's can be longer. */
    put_count(out, name.size);
    gguf_buffer_append(out, name.data, name.size);
}

static void put_entry(gguf_buffer *out, const imatrix_entry *entry, uint32_t chunk_size) {
    double tokens = 1;
    for (size_t i = 0; i < entry->experts; i++) tokens = fmax(tokens, entry->counts[i]);
    double calls = fmin(ceil(tokens / (chunk_size ? chunk_size : DEFAULT_CHUNK_SIZE)), INT32_MAX);
    put_name(out, gguf_str_of(entry->name));
    put_count(out, (uint64_t)calls);
    put_count(out, entry->columns * entry->experts);
    for (size_t i = 0; i < entry->columns * entry->experts; i++)
        gguf_buffer_append(out, &(float){ (float)fmin(imatrix_mean(entry, i) * calls, FLT_MAX) },
                           sizeof(float));
}

bool imatrix_write_dat(const imatrix *m, const imatrix_entry *sorted, const char *path, const gguf_env *env,
                       gguf_error *err) {
    gguf_buffer out = { 0 };
    put_count(&out, m->count);
    for (size_t i = 0; i < m->count; i++) put_entry(&out, &sorted[i], m->chunk_size);
    put_count(&out, m->chunk_count);
    put_name(&out, m->dataset_count ? m->datasets[0] : gguf_str_of(""));

    gguf_outfile *file = gguf_buffer_finish(&out, err) ? gguf_outfile_open(path, env, err) : NULL;
    bool ok =
        file && gguf_outfile_write(file, 0, out.data, out.size, err) && gguf_outfile_commit(&file, 1, err);
    gguf_outfile_close(file);
    gguf_buffer_free(&out);
    return ok;
}
