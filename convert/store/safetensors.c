#include "convert/store/safetensors.h"

#include <inttypes.h>

#include "convert/json.h"
#include "libgguf/support/infile.h"

enum { MAX_HEADER_BYTES = 100 * 1000 * 1000 }; /* The format's own limit. */

#define DAMAGED ", so the file is damaged; download it again"

typedef struct {
    hf_store store;
    gguf_infile *files;
    size_t file_count, file_capacity;
} safetensors;

typedef struct {
    uint64_t begin, end;
    const char *name;
} extent;

/* Whether `list` is an array of at most `limit` sizes. */
static bool parse_sizes(const cJSON *list, uint32_t limit, uint64_t *sizes, uint32_t *count) {
    *count = 0;
    if (!list || !cJSON_IsArray(list)) return false;
    for (const cJSON *item = list->child; item; item = item->next) {
        int64_t size;
        if (*count == limit || !json_integer(item, &size) || size < 0) return false;
        sizes[(*count)++] = (uint64_t)size;
    }
    return true;
}

static bool parse_entry(const cJSON *entry, hf_tensor *tensor, extent *place, gguf_error *err) {
    uint64_t offsets[2];
    uint32_t offset_count;
    const char *type = json_text(entry, "dtype", NULL);
    if (!type || !parse_sizes(json_member(entry, "shape"), HF_MAX_RANK, tensor->shape, &tensor->rank) ||
        !parse_sizes(json_member(entry, "data_offsets"), 2, offsets, &offset_count) || offset_count != 2 ||
        offsets[0] > offsets[1])
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "its dtype, shape or data_offsets is missing or invalid" DAMAGED);
    const hf_element *element = hf_element_named(type);
    if (!element)
        return gguf_fail(err, GGUF_ERR_UNSUPPORTED,
                         "its type \"%s\" is unknown; use a checkpoint in F32, F16 or BF16", type);
    if (!hf_tensor_is_possible(tensor))
        return gguf_fail(err, GGUF_ERR_FORMAT, "its shape is impossibly large" DAMAGED);
    uint64_t values = hf_tensor_values(tensor);
    if (values * element->bits != (offsets[1] - offsets[0]) * 8)
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "it has %" PRIu64 " bytes for %" PRIu64 " values of %s" DAMAGED,
                         offsets[1] - offsets[0], values, type);
    hf_tensor_set_element(tensor, element);
    *place = (extent){ offsets[0], offsets[1], tensor->name };
    return true;
}

static int by_place(const void *left, const void *right) {
    const extent *a = left, *b = right;
    if (a->begin != b->begin) return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static bool check_coverage(extent *extents, size_t count, uint64_t data_bytes, gguf_error *err) {
    uint64_t end = 0;
    qsort(extents, count, sizeof *extents, by_place);
    for (size_t i = 0; i < count; end = extents[i++].end) {
        if (extents[i].begin == end) continue;
        gguf_error_set(err, GGUF_ERR_FORMAT, "its data %s" DAMAGED,
                       extents[i].begin < end ? "overlaps another tensor's" : "follows a gap");
        return gguf_fail_in_tensor(err, extents[i].name);
    }
    if (end > data_bytes)
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "the file is cut short: %" PRIu64 " bytes are missing; download it again",
                         end - data_bytes);
    return end == data_bytes ||
           gguf_fail(err, GGUF_ERR_FORMAT, "%" PRIu64 " bytes follow the last tensor" DAMAGED,
                     data_bytes - end);
}

static bool add_entry(safetensors *self, const cJSON *entry, uint64_t data_offset, extent *place,
                      gguf_error *err) {
    uint32_t number = (uint32_t)self->file_count - 1;
    hf_tensor tensor = { .name = entry->string, .path = self->files[number].path, .file = number };
    tensor.is_remote = self->files[number].fd < 0;
    if (!parse_entry(entry, &tensor, place, err)) return gguf_fail_in_tensor(err, tensor.name);
    tensor.offset = data_offset + place->begin;
    return hf_store_add(&self->store, tensor, err);
}

static bool add_entries(safetensors *self, const cJSON *header, uint64_t data_offset, uint64_t data_bytes,
                        gguf_error *err) {
    extent *extents = gguf_alloc((size_t)cJSON_GetArraySize(header), sizeof *extents, err);
    size_t count = 0;
    bool ok = extents != NULL;
    for (const cJSON *entry = header->child; ok && entry; entry = entry->next)
        if (strcmp(entry->string, "__metadata__") != 0)
            ok = add_entry(self, entry, data_offset, &extents[count++], err);
    ok = ok && check_coverage(extents, count, data_bytes, err);
    free(extents);
    return ok;
}

static bool read_header_size(const gguf_infile *file, uint64_t *size, gguf_error *err) {
    char start[sizeof *size + 1] = { 0 };
    if (file->size >= sizeof start && !gguf_infile_read(file, 0, start, sizeof start, err)) return false;
    memcpy(size, start, sizeof *size);
    if (start[sizeof *size] == '{' && *size > MAX_HEADER_BYTES && *size <= file->size)
        return gguf_fail(err, GGUF_ERR_FORMAT, "its header passes the format's limit of 100 MB" DAMAGED);
    if (!start[sizeof *size] || !strchr("{ \t\r\n", start[sizeof *size]) || *size > MAX_HEADER_BYTES) {
        gguf_error_set_foreign(err, file, "a safetensors file");
        return false;
    }
    return *size <= file->size - sizeof *size ||
           gguf_fail(err, GGUF_ERR_FORMAT,
                     "the file is cut short inside its header of %" PRIu64 " bytes; download it again",
                     *size);
}

static bool parse_file(safetensors *self, const gguf_infile *file, gguf_error *err) {
    uint64_t size;
    if (!read_header_size(file, &size, err)) return false;
    char *text = gguf_alloc((size_t)size, 1, err);
    cJSON *header = text && gguf_infile_read(file, sizeof size, text, (size_t)size, err)
                        ? json_parse((gguf_str){ text, (size_t)size }, file->path, err)
                        : NULL;
    free(text);
    uint64_t data_offset = sizeof size + size;
    bool ok = header && add_entries(self, header, data_offset, file->size - data_offset, err);
    cJSON_Delete(header);
    return ok;
}

bool safetensors_add_file(hf_store *store, const char *path, gguf_env *env, gguf_error *err) {
    safetensors *self = (safetensors *)store;
    gguf_infile *files =
        gguf_grow(self->files, &self->file_capacity, self->file_count + 1, sizeof *files, err);
    if (!files) return false;
    self->files = files;
    if (!gguf_infile_open(&files[self->file_count], path, env, err)) return false;
    const gguf_infile *file = &files[self->file_count++];
    return parse_file(self, file, err) || gguf_fail_in_file(err, file->path);
}

static bool read_values(const hf_store *store, const hf_tensor *tensor, uint64_t first, size_t count,
                        void *out, gguf_error *err) {
    const gguf_infile *file = &((const safetensors *)store)->files[tensor->file];
    return gguf_infile_read(file, tensor->offset + hf_tensor_bytes(tensor, first), out,
                            (size_t)hf_tensor_bytes(tensor, count), err);
}

static void read_ahead(const hf_store *store, const hf_tensor *tensor) {
    gguf_infile_read_ahead(&((const safetensors *)store)->files[tensor->file], tensor->offset,
                           hf_tensor_bytes(tensor, hf_tensor_values(tensor)));
}

static void release(hf_store *store) {
    safetensors *self = (safetensors *)store;
    for (size_t i = 0; i < self->file_count; i++) gguf_infile_close(&self->files[i]);
    free(self->files);
}

hf_store *safetensors_create(gguf_error *err) {
    static const hf_store_ops ops = { read_values, release, read_ahead };
    hf_store *store = gguf_alloc(1, sizeof(safetensors), err);
    if (store) store->ops = &ops;
    return store;
}
