#include "libgguf/reader.h"

#include <inttypes.h>

#include "libgguf/newer.h"
#include "libgguf/split.h"
#include "libgguf/support/mapping.h"

typedef struct {
    gguf_source source;
    gguf_part_file *parts;
    gguf_mapping *mappings; /* One for each part, made on first use. */
    size_t part_count, part_capacity;
} file_source;

static uint64_t locate(const file_source *self, size_t tensor, const gguf_part_file **part) {
    *part = &self->parts[self->source.tensors[tensor].part];
    return (*part)->data_offset + (*part)->offsets[tensor - (*part)->first_tensor];
}

static bool read_rows(const gguf_source *source, size_t tensor, uint64_t first_row, uint64_t rows, void *out,
                      gguf_error *err) {
    const gguf_part_file *part;
    uint64_t start = locate((const file_source *)source, tensor, &part);
    uint64_t row_bytes = gguf_tensor_row_bytes(&source->tensors[tensor]);
    return gguf_infile_read(&part->file, start + first_row * row_bytes, out, (size_t)(rows * row_bytes), err);
}

static void read_ahead(const gguf_source *source, size_t tensor) {
    const gguf_part_file *part;
    uint64_t start = locate((const file_source *)source, tensor, &part);
    gguf_infile_read_ahead(&part->file, start, gguf_tensor_bytes(&source->tensors[tensor]));
}

static const void *borrow(gguf_source *source, size_t tensor) {
    file_source *self = (file_source *)source;
    gguf_error ignored;
    const gguf_part_file *part;
    uint64_t start = locate(self, tensor, &part);
    if (start % sizeof(uint64_t)) return NULL; /* A file may ask for an alignment of 1. */
    if (!self->mappings && !(self->mappings = gguf_alloc(self->part_count, sizeof *self->mappings, &ignored)))
        return NULL;
    const char *bytes = gguf_map(&self->mappings[part - self->parts], &part->file);
    return bytes ? bytes + start : NULL;
}

static void release(gguf_source *source) {
    file_source *self = (file_source *)source;
    for (size_t i = 0; i < self->part_count; i++) {
        if (self->mappings) gguf_unmap(&self->mappings[i]);
        gguf_infile_close(&self->parts[i].file);
        free(self->parts[i].offsets);
    }
    free(self->mappings);
    free(self->parts);
}

static const gguf_source_ops file_ops = { read_rows, borrow, release, read_ahead };

const gguf_part_file *gguf_source_parts(const gguf_source *source, size_t *count) {
    const file_source *self = source->ops == &file_ops ? (const file_source *)source : NULL;
    *count = self ? self->part_count : 0;
    return self ? self->parts : NULL;
}

/* Takes ownership of `file`. */
static bool parse_part(file_source *self, gguf_infile *file, gguf_keys *keys, gguf_error *err) {
    size_t number = self->part_count;
    gguf_part_file *parts = gguf_grow(self->parts, &self->part_capacity, number + 1, sizeof *parts, err);
    if (!parts) {
        gguf_infile_close(file);
        return false;
    }
    self->parts = parts;
    parts[self->part_count++] = (gguf_part_file){ .file = *file };
    *file = (gguf_infile){ 0 };
    bool ok = gguf_header_parse(&parts[number], (uint32_t)number, keys, &self->source, err);
    parts[number].has_fingerprint = gguf_keys_find(keys, GGUF_SPLIT_FINGERPRINT) != NULL;
    return ok || gguf_fail_in_file(err, parts[number].file.path);
}

static bool check_part(const file_source *self, size_t number, const gguf_keys *keys, gguf_error *err) {
    const gguf_part_file *parts = self->parts;
    bool ok = gguf_split_check_part(keys, number, &self->source.keys, err);
    if (ok && number > 1 && parts[number].has_fingerprint != parts[1].has_fingerprint)
        ok = gguf_fail(err, GGUF_ERR_FORMAT,
                       "only one of it and part 2 has a fingerprint, so they belong to different sets; "
                       "download the whole set again");
    return ok || gguf_fail_in_file(err, parts[number].file.path);
}

/* Takes ownership of `file`. Only the first part's keys are kept. */
static bool add_part(file_source *self, gguf_infile *file, gguf_error *err) {
    size_t number = self->part_count;
    gguf_keys later = { 0 }, *keys = number ? &later : &self->source.keys;
    bool ok = parse_part(self, file, keys, err) && check_part(self, number, keys, err);
    gguf_keys_free(&later);
    return ok;
}

static bool add_later_parts(file_source *self, gguf_env *env, gguf_error *err) {
    size_t count = gguf_split_count(&self->source.keys);
    if (count == 1) return true;
    gguf_str stem = gguf_str_of(self->source.path);
    char *suffix = gguf_split_path((gguf_str){ "", 0 }, 0, count, err);
    bool ok =
        suffix && (gguf_ends_with(stem.data, suffix) ||
                   gguf_fail(err, GGUF_ERR_FORMAT,
                             "it is the first of %zu parts, which are found by name; rename it to end in %s",
                             count, suffix));
    if (ok) stem.size -= strlen(suffix);
    free(suffix);
    for (size_t number = 1; ok && number < count; number++) {
        gguf_infile file;
        char *path = gguf_split_path(stem, number, count, err);
        ok = path && gguf_infile_open(&file, path, env, err);
        if (path && !ok) {
            gguf_error_set(err, err->status, "part %zu of %zu of a split model is needed: %s", number + 1,
                           count, err->what);
            gguf_error_set_file(err, path);
        }
        ok = ok && add_part(self, &file, err);
        if (!ok && gguf_part_of(&self->source.keys).shard.count == count)
            gguf_part_advise(err, (gguf_shard){ (uint32_t)number, (uint32_t)count }, "");
        free(path);
    }
    return ok;
}

static gguf_source *finish(file_source *self, bool ok, gguf_error *err) {
    if (!self) return NULL;
    gguf_source *source = &self->source;
    int64_t promised = gguf_keys_int(&source->keys, "split.tensors.count", (int64_t)source->tensor_count);
    if (ok && self->part_count > 1 && promised != (int64_t)source->tensor_count)
        ok = gguf_fail(err, GGUF_ERR_FORMAT,
                       "its parts hold %zu tensors instead of %" PRId64 "; download the whole set again",
                       source->tensor_count, promised);
    if (ok) return source;
    gguf_error_set_file(err, source->path);
    gguf_source_close(source);
    return NULL;
}

static gguf_source *if_known(gguf_source *source, gguf_error *err) {
    if (!source || gguf_newer_refuse(source, err)) return source;
    gguf_source_close(source);
    return NULL;
}

gguf_source *gguf_open(const char *path, gguf_env *env, gguf_error *err) {
    return if_known(gguf_open_any(path, env, err), err);
}

gguf_source *gguf_open_any(const char *path, gguf_env *env, gguf_error *err) {
    gguf_infile file;
    file_source *self = gguf_source_create(sizeof *self, &file_ops, path, err);
    bool ok = self && gguf_infile_open(&file, path, env, err) && add_part(self, &file, err) &&
              add_later_parts(self, env, err);
    return finish(self, ok, err);
}

gguf_source *gguf_open_alone(const char *path, gguf_env *env, gguf_error *err) {
    gguf_infile file;
    file_source *self = gguf_source_create(sizeof *self, &file_ops, path, err);
    bool ok =
        self && gguf_infile_open(&file, path, env, err) && parse_part(self, &file, &self->source.keys, err);
    return if_known(finish(self, ok, err), err);
}

gguf_source *gguf_open_files(gguf_infile *files, size_t count, gguf_error *err) {
    file_source *self = gguf_source_create(sizeof *self, &file_ops, files[0].path, err);
    bool ok = self != NULL;
    for (size_t i = 0; i < count; i++) {
        ok = ok && add_part(self, &files[i], err);
        gguf_infile_close(&files[i]);
    }
    return if_known(finish(self, ok, err), err);
}
