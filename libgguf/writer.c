#include "libgguf/writer.h"

#include <inttypes.h>
#include <stdatomic.h>

#include "libgguf/reader.h"
#include "libgguf/support/outfile.h"

bool gguf_plan_init(gguf_plan *plan, const gguf_source *source, gguf_error *err) {
    *plan = (gguf_plan){ .tensor_count = source->tensor_count };
    plan->tensors = gguf_alloc(source->tensor_count, sizeof *plan->tensors, err);
    if (!plan->tensors) return false;
    for (size_t i = 0; i < source->tensor_count; i++) plan->tensors[i] = source->tensors[i];
    gguf_keys_borrow(&plan->keys, &source->keys);
    gguf_keys_remove_prefixed(&plan->keys, "general.alignment"); /* llama-quantize mishandles any other. */
    return gguf_keys_finish(&plan->keys, err);
}

void gguf_plan_free(gguf_plan *plan) {
    gguf_keys_free(&plan->keys);
    free(plan->tensors);
    *plan = (gguf_plan){ 0 };
}

typedef struct {
    uint32_t file;
    uint64_t offset;
} place;

/* Where everything goes. */
typedef struct {
    const gguf_plan *plan;
    uint32_t alignment;
    size_t file_count;
    place *places;        /* For each tensor. */
    gguf_buffer *headers; /* For each file, */
    uint64_t *sizes;      /* and its size. */
} layout;

static bool is_split(const gguf_plan *plan) { return plan->split_max_size || plan->keep_shards; }

/* What the reader accepts, but llama.cpp does not. */
static bool check_plan(const gguf_plan *plan, gguf_error *err) {
    for (size_t i = 0; i < plan->keys.count; i++) {
        const gguf_key *key = &plan->keys.items[i];
        if (key->name.size && key->value.kind != GGUF_KIND_ARRAY) continue;
        gguf_error_set(err, GGUF_ERR_UNSUPPORTED,
                       "llama.cpp cannot load a file that has %s; convert the original checkpoint",
                       key->name.size ? "an array of arrays" : "a key with no name");
        return gguf_fail_in_key(err, key->name.data);
    }
    for (size_t i = 0; i < plan->tensor_count; i++) {
        const gguf_tensor *tensor = &plan->tensors[i];
        if (!gguf_tensor_validate(tensor, err)) return false;
        if (strlen(tensor->name) <= GGUF_MAX_TENSOR_NAME && gguf_tensor_rows(tensor)) continue;
        gguf_error_set(err, GGUF_ERR_UNSUPPORTED,
                       "llama.cpp cannot load a tensor that has %s; convert the original checkpoint",
                       gguf_tensor_rows(tensor) ? "a name of more than 63 bytes" : "no rows");
        return gguf_fail_in_tensor(err, tensor->name);
    }
    return gguf_keys_finish(&plan->keys, err);
}

/* The header of one file, holding tensors `first` to `end`. Only the first file has the model's keys. */
static bool encode_header(const layout *l, size_t file, size_t first, size_t end, gguf_buffer *out,
                          gguf_error *err) {
    gguf_keys keys = { 0 };
    if (file == 0)
        gguf_keys_borrow(&keys, &l->plan->keys);
    else if (l->alignment != GGUF_USUAL_ALIGNMENT)
        gguf_keys_set_u32(&keys, "general.alignment", l->alignment);
    gguf_keys_remove_prefixed(&keys, "split.");
    if (is_split(l->plan)) {
        gguf_keys_set(&keys, "split.no",
                      (gguf_value){ GGUF_KIND_U16, false, 1, &(uint16_t){ (uint16_t)file } });
        gguf_keys_set(&keys, "split.count",
                      (gguf_value){ GGUF_KIND_U16, false, 1, &(uint16_t){ (uint16_t)l->file_count } });
        gguf_keys_set(&keys, "split.tensors.count",
                      (gguf_value){ GGUF_KIND_I32, false, 1, &(int32_t){ (int32_t)l->plan->tensor_count } });
    }
    gguf_header_encode(&keys, l->plan->tensors + first, end - first, l->alignment, out);
    bool ok = gguf_keys_finish(&keys, err) && gguf_buffer_finish(out, err);
    gguf_keys_free(&keys);
    return ok;
}

static bool measure_keys(const layout *l, size_t file, uint64_t *bytes, gguf_error *err) {
    gguf_buffer header = { 0 };
    bool ok = encode_header(l, file, 0, 0, &header, err);
    *bytes = header.size;
    gguf_buffer_free(&header);
    return ok;
}

/* Fills each file in turn. */
static bool divide_by_size(layout *l, gguf_error *err) {
    uint64_t header, later_header, data = 0;
    if (!measure_keys(l, 0, &header, err) || !measure_keys(l, 1, &later_header, err)) return false;
    uint64_t limit = l->plan->split_max_size, least = gguf_round_up(header, l->alignment);
    for (size_t i = 0; i < l->plan->tensor_count; i++) {
        uint64_t entry = gguf_header_entry_bytes(&l->plan->tensors[i]);
        uint64_t bytes = gguf_round_up(gguf_tensor_bytes(&l->plan->tensors[i]), l->alignment);
        least = GGUF_MAX(least, gguf_round_up(later_header + entry, l->alignment) + bytes);
        if (gguf_round_up(header + entry, l->alignment) + data + bytes > limit) {
            l->file_count++;
            header = later_header;
            data = 0;
        }
        header += entry;
        data += bytes;
        l->places[i].file = (uint32_t)l->file_count - 1;
    }
    return least <= limit ||
           gguf_fail(
               err, GGUF_ERR_ARGUMENT,
               "neither a tensor nor the keys can span files, so --split-max-size must be at least %" PRIu64
               " bytes",
               least);
}

static bool divide(layout *l, gguf_error *err) {
    const gguf_plan *plan = l->plan;
    l->file_count = 1;
    if (plan->split_max_size && !divide_by_size(l, err)) return false;
    for (size_t i = 0; !plan->split_max_size && plan->keep_shards && i < plan->tensor_count; i++) {
        l->file_count += plan->tensors[i].shard != (i ? plan->tensors[i - 1].shard : 0);
        l->places[i].file = (uint32_t)l->file_count - 1;
    }
    return l->file_count <= UINT16_MAX ||
           gguf_fail(err, GGUF_ERR_ARGUMENT, "a model cannot have %zu parts; raise --split-max-size",
                     l->file_count);
}

static void layout_free(layout *l) {
    for (size_t i = 0; l->headers && i < l->file_count; i++) gguf_buffer_free(&l->headers[i]);
    free(l->headers);
    free(l->sizes);
    free(l->places);
}

static bool lay_out(layout *l, const gguf_plan *plan, gguf_error *err) {
    *l = (layout){ .plan = plan };
    if (!check_plan(plan, err) || !gguf_header_alignment(&plan->keys, &l->alignment, err)) return false;
    if (!(l->places = gguf_alloc(plan->tensor_count, sizeof *l->places, err)) || !divide(l, err))
        return false;
    l->headers = gguf_alloc(l->file_count, sizeof *l->headers, err);
    l->sizes = gguf_alloc(l->file_count, sizeof *l->sizes, err);
    if (!l->headers || !l->sizes) return false;
    for (size_t file = 0, first = 0, end = 0; file < l->file_count; file++, first = end) {
        while (end < plan->tensor_count && l->places[end].file == file) end++;
        if (!encode_header(l, file, first, end, &l->headers[file], err)) return false;
        l->sizes[file] = gguf_round_up(l->headers[file].size, l->alignment);
        for (size_t i = first; i < end; i++) {
            l->places[i].offset = l->sizes[file];
            l->sizes[file] += gguf_round_up(gguf_tensor_bytes(&plan->tensors[i]), l->alignment);
        }
    }
    return true;
}

bool gguf_plan_measure(const gguf_plan *plan, gguf_plan_size *size, gguf_error *err) {
    layout l;
    bool ok = lay_out(&l, plan, err);
    *size = (gguf_plan_size){ .files = l.file_count };
    for (size_t i = 0; ok && i < l.file_count; i++) size->bytes += l.sizes[i];
    for (size_t i = 0; ok && i < plan->tensor_count; i++) {
        size->tensor_bytes += gguf_tensor_bytes(&plan->tensors[i]);
        size->values += gguf_tensor_values(&plan->tensors[i]);
    }
    layout_free(&l);
    return ok;
}

struct gguf_writer {
    layout layout;
    char *first_path;
    gguf_outfile **files;
    _Atomic uint64_t *bytes_put; /* For each tensor. */
};

static bool open_file(gguf_writer *writer, size_t number, const char *path, const gguf_env *env,
                      gguf_error *err) {
    layout *l = &writer->layout;
    gguf_str stem = { path, strlen(path) - (gguf_ends_with(path, ".gguf") ? strlen(".gguf") : 0) };
    char *name =
        is_split(l->plan) ? gguf_shard_path(stem, number, l->file_count, err) : gguf_format(err, "%s", path);
    gguf_outfile *file = writer->files[number] = name ? gguf_outfile_open(name, env, err) : NULL;
    if (number == 0)
        writer->first_path = name;
    else
        free(name);
    bool ok = file && gguf_outfile_reserve(file, l->sizes[number], err) &&
              gguf_outfile_write(file, 0, l->headers[number].data, l->headers[number].size, err);
    gguf_buffer_free(&l->headers[number]);
    return ok;
}

gguf_writer *gguf_writer_open(const gguf_plan *plan, const char *path, const gguf_env *env, gguf_error *err) {
    gguf_writer *writer = gguf_alloc(1, sizeof *writer, err);
    if (!writer || !lay_out(&writer->layout, plan, err)) goto fail;
    writer->files = gguf_alloc(writer->layout.file_count, sizeof(gguf_outfile *), err);
    writer->bytes_put = gguf_alloc(plan->tensor_count, sizeof *writer->bytes_put, err);
    if (!writer->files || !writer->bytes_put) goto fail;
    for (size_t i = 0; i < writer->layout.file_count; i++)
        if (!open_file(writer, i, path, env, err)) goto fail;
    return writer;
fail:
    gguf_writer_close(writer);
    return NULL;
}

const char *gguf_writer_path(const gguf_writer *writer) { return writer->first_path; }

bool gguf_writer_put(gguf_writer *writer, size_t tensor, uint64_t first_row, uint64_t rows, const void *data,
                     gguf_error *err) {
    const gguf_tensor *planned = &writer->layout.plan->tensors[tensor];
    uint64_t total = gguf_tensor_rows(planned), row_bytes = gguf_tensor_row_bytes(planned);
    if (first_row > total || rows > total - first_row) {
        gguf_error_set(err, GGUF_ERR_ARGUMENT, "it has only %" PRIu64 " rows", total);
        return gguf_fail_in_tensor(err, planned->name);
    }
    place at = writer->layout.places[tensor];
    if (!gguf_outfile_write(writer->files[at.file], at.offset + first_row * row_bytes, data,
                            (size_t)(rows * row_bytes), err))
        return false;
    writer->bytes_put[tensor] += rows * row_bytes;
    return true;
}

gguf_source *gguf_writer_read_back(const gguf_writer *writer, gguf_error *err) {
    size_t count = writer->layout.file_count, opened = 0;
    gguf_infile *files = gguf_alloc(count, sizeof *files, err);
    if (!files) return NULL;
    while (opened < count && gguf_outfile_reopen(writer->files[opened], &files[opened], err)) opened++;
    gguf_source *source = opened == count ? gguf_open_files(files, count, err) : NULL;
    for (size_t i = 0; i < opened; i++) gguf_infile_close(&files[i]);
    free(files);
    return source;
}

bool gguf_writer_commit(gguf_writer *writer, gguf_error *err) {
    const gguf_plan *plan = writer->layout.plan;
    for (size_t i = 0; i < plan->tensor_count; i++) {
        if (writer->bytes_put[i] == gguf_tensor_bytes(&plan->tensors[i])) continue;
        gguf_error_set(err, GGUF_ERR_ARGUMENT, "its rows were not each written once");
        return gguf_fail_in_tensor(err, plan->tensors[i].name);
    }
    return gguf_outfile_commit(writer->files, writer->layout.file_count, err);
}

void gguf_writer_close(gguf_writer *writer) {
    if (!writer) return;
    for (size_t i = writer->layout.file_count; writer->files && i-- > 0;)
        gguf_outfile_close(writer->files[i]);
    layout_free(&writer->layout);
    free(writer->files);
    free((void *)writer->bytes_put);
    free(writer->first_path);
    free(writer);
}
