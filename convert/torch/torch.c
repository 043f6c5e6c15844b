#include "convert/torch/torch.h"

#include <stdio.h>

#include "convert/torch/entry.h"

enum { MAX_PICKLE_BYTES = 32 << 20, MAX_NAME = 1023 };

#define BIG_ENDIAN_FILE "it was saved on a big-endian machine; save the model as safetensors there"

/* A tensor's `offset` is the number of its view. */
typedef struct {
    hf_store store;
    archive **archives;
    size_t archive_count, archive_capacity;
    torch_view *views;
    size_t view_capacity;
} torch_store;

/* One file, while it is opened. */
typedef struct {
    torch_store *self;
    archive *archive;
    gguf_arena values;
    const char *key_prefix;
} reader;

static bool is_dictionary(const pickle_value *value) {
    return value->kind == PICKLE_DICT || pickle_is(value, PICKLE_CALL, "collections.OrderedDict");
}

/* Python 2 passed an OrderedDict its entries as a list of pairs. */
static const pickle_value *pairs_of(const pickle_value *dictionary) {
    const pickle_value *arguments = dictionary->argument;
    return arguments && arguments->count ? arguments->items[0] : NULL;
}

typedef bool tensor_visitor(reader *r, const torch_entry *entry, gguf_error *err);

static bool visit_entry(reader *r, pickle_value *const pair[2], tensor_visitor *visit, gguf_error *err) {
    if (pair[0]->text.size > MAX_NAME)
        return gguf_fail(err, GGUF_ERR_FORMAT, "a tensor's name passes the limit of %d bytes" ARCHIVE_DAMAGED,
                         MAX_NAME);
    if (pair[0]->kind != PICKLE_TEXT || strlen(pair[0]->text.data) != pair[0]->text.size)
        return gguf_fail(err, GGUF_ERR_FORMAT, "a tensor's name is no text" ARCHIVE_DAMAGED);
    torch_entry entry = { { pair[0]->text.data, r->archive->file.path }, { r->archive } };
    return (torch_entry_parse(pair[1], &entry, err) && visit(r, &entry, err)) ||
           gguf_fail_in_tensor(err, entry.tensor.name);
}

static bool visit_tensors(reader *r, const pickle_value *root, tensor_visitor *visit, gguf_error *err) {
    if (!is_dictionary(root))
        return gguf_fail(err, GGUF_ERR_UNSUPPORTED,
                         "it holds no dictionary of tensors; save the model's state_dict()");
    const pickle_value *pairs = pairs_of(root);
    for (size_t i = 0; pairs && i < pairs->count; i++) {
        if (pairs->items[i]->count != 2)
            return gguf_fail(err, GGUF_ERR_FORMAT, "an entry of its dictionary is no pair" ARCHIVE_DAMAGED);
        if (!visit_entry(r, pairs->items[i]->items, visit, err)) return false;
    }
    for (size_t i = 0; i < root->count; i += 2)
        if (!visit_entry(r, root->items + i, visit, err)) return false;
    return true;
}

static bool add_tensor(reader *r, const torch_entry *entry, gguf_error *err) {
    hf_tensor tensor = entry->tensor;
    torch_view view = entry->view;
    torch_store *self = r->self;
    char name[sizeof "data/" + TORCH_MAX_KEY];
    snprintf(name, sizeof name, "%s%s", r->key_prefix, entry->key.data);
    view.storage = archive_find(r->archive, gguf_str_of(name));
    if (!view.storage)
        return gguf_fail(err, GGUF_ERR_FORMAT, "its storage %s is missing" ARCHIVE_DAMAGED, name);
    torch_view *views = gguf_grow(self->views, &self->view_capacity, self->store.count + 1, sizeof view, err);
    if (!views) return false;
    self->views = views;
    tensor.file = (uint32_t)self->archive_count - 1;
    tensor.offset = self->store.count;
    tensor.is_remote = r->archive->file.fd < 0;
    views[tensor.offset] = view;
    return torch_view_check(&view, &tensor, err) && hf_store_add(&self->store, tensor, err);
}

static bool check_byte_order(archive *a, gguf_error *err) {
    char order[3];
    archive_record *record = archive_find(a, gguf_str_of("byteorder"));
    if (!record || record->size != sizeof order) return true;
    return archive_read(a, record, 0, order, sizeof order, err) &&
           (memcmp(order, "big", sizeof order) != 0 || gguf_fail(err, GGUF_ERR_UNSUPPORTED, BIG_ENDIAN_FILE));
}

static bool read_zip(reader *r, gguf_error *err) {
    archive *a = r->archive;
    if (!archive_read_directory(a, err) || !check_byte_order(a, err)) return false;
    archive_record *record = archive_find(a, gguf_str_of("data.pkl"));
    if (!record)
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "it is a zip archive with no data.pkl, so no PyTorch checkpoint; unpack it first");
    if (record->size > MAX_PICKLE_BYTES)
        return gguf_fail(err, GGUF_ERR_FORMAT, "its pickle passes the limit of %d MiB" ARCHIVE_DAMAGED,
                         MAX_PICKLE_BYTES >> 20);
    char *bytes = gguf_alloc((size_t)record->size, 1, err);
    pickle_stream stream = {
        .at = bytes, .left = (size_t)record->size, .allows = torch_allows, .arena = &r->values
    };
    const pickle_value *root =
        bytes && archive_read(a, record, 0, bytes, stream.left, err) ? pickle_read(&stream, err) : NULL;
    free(bytes);
    r->key_prefix = "data/";
    return root && visit_tensors(r, root, add_tensor, err);
}

enum { OLD_MACHINE = 2, OLD_TENSORS, OLD_KEYS, OLD_PICKLES };

/* Only reading the pickles tells how long they are. */
static bool read_old_pickles(reader *r, const pickle_value *pickles[OLD_PICKLES], uint64_t *end,
                             gguf_error *err) {
    const gguf_infile *file = &r->archive->file;
    for (size_t wanted = 1 << 17;; wanted *= 4) {
        size_t size = (size_t)GGUF_MIN(wanted, file->size), count = 0;
        char *bytes = gguf_alloc(size, 1, err);
        pickle_stream stream = { .at = bytes, .left = size, .allows = torch_allows, .arena = &r->values };
        bool ok = bytes && gguf_infile_read(file, 0, bytes, size, err);
        while (ok && count < OLD_PICKLES) ok = (pickles[count++] = pickle_read(&stream, err)) != NULL;
        free(bytes);
        *end = size - stream.left;
        if (ok || !stream.ran_out || size == file->size || size >= MAX_PICKLE_BYTES) return ok;
        gguf_arena_free(&r->values);
    }
}

/* Until a storage is placed, its record has the size of one element, and for an offset the pickle's count. */
static bool add_old_storage(reader *r, const torch_entry *entry, gguf_error *err) {
    if (archive_find(r->archive, entry->key)) return true;
    archive_record *record = archive_add(r->archive, entry->key, err);
    if (record) record->size = entry->stored->bits / 8, record->offset = entry->stored_count;
    return record != NULL;
}

static bool place_old_storages(archive *a, const pickle_value *keys, uint64_t offset, gguf_error *err) {
    for (size_t i = 0; i < GGUF_MAX(keys->count, a->count); i++) {
        archive_record *record = i < keys->count ? archive_find(a, keys->items[i]->text) : NULL;
        if (!record || record->is_ready)
            return gguf_fail(err, GGUF_ERR_FORMAT,
                             "its storages are not those of its tensors" ARCHIVE_DAMAGED);
        /* The count comes again before the values, where a remote file would take a request for each. */
        uint64_t count = record->offset, left = a->file.size - offset;
        if (left >= sizeof count && a->file.fd >= 0 &&
            !gguf_infile_read(&a->file, offset, &count, sizeof count, err))
            return false;
        if (left < sizeof count || count > (left - sizeof count) / record->size)
            return gguf_fail(err, GGUF_ERR_FORMAT, "the file is cut short in storage %s; download it again",
                             record->name);
        record->size *= count;
        record->offset = offset + sizeof count;
        record->is_ready = true;
        offset = record->offset + record->size;
    }
    return true;
}

static bool read_old_format(reader *r, gguf_error *err) {
    const pickle_value *pickles[OLD_PICKLES];
    uint64_t end;
    if (!read_old_pickles(r, pickles, &end, err)) return false;
    const pickle_value *machine = pickles[OLD_MACHINE];
    for (size_t i = 0; i + 1 < machine->count; i += 2)
        if (pickle_is(machine->items[i], PICKLE_TEXT, "little_endian") && !machine->items[i + 1]->integer)
            return gguf_fail(err, GGUF_ERR_UNSUPPORTED, BIG_ENDIAN_FILE);
    r->key_prefix = "";
    return visit_tensors(r, pickles[OLD_TENSORS], add_old_storage, err) &&
           place_old_storages(r->archive, pickles[OLD_KEYS], end, err) &&
           visit_tensors(r, pickles[OLD_TENSORS], add_tensor, err);
}

static bool read_file(reader *r, gguf_error *err) {
    static const char old_magic[] = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.";
    const gguf_infile *file = &r->archive->file;
    char start[sizeof old_magic] = { 0 };
    if (!gguf_infile_read(file, 0, start, (size_t)GGUF_MIN(file->size, sizeof start - 1), err)) return false;
    if (memcmp(start, "PK\3\4", 4) == 0) return read_zip(r, err);
    if (memcmp(start, old_magic, sizeof start) == 0) return read_old_format(r, err);
    if (memcmp(start + 7, "\0{\"", 3) == 0)
        return gguf_fail(
            err, GGUF_ERR_FORMAT,
            "not a PyTorch checkpoint: it is a safetensors file; rename it, as in model.safetensors");
    gguf_error_set_foreign(err, file, "a PyTorch checkpoint");
    return false;
}

bool torch_add_file(hf_store *store, const char *path, gguf_env *env, gguf_error *err) {
    torch_store *self = (torch_store *)store;
    archive **archives = gguf_grow((void *)self->archives, &self->archive_capacity, self->archive_count + 1,
                                   sizeof(archive *), err);
    if (!archives) return false;
    self->archives = archives;
    reader r = { self, archive_open(path, env, err) };
    if (!r.archive) return false;
    archives[self->archive_count++] = r.archive;
    bool ok = read_file(&r, err);
    gguf_arena_free(&r.values);
    return ok || gguf_fail_in_file(err, r.archive->file.path);
}

static bool read_values(const hf_store *store, const hf_tensor *tensor, uint64_t first, size_t count,
                        void *out, gguf_error *err) {
    const torch_view *view = &((const torch_store *)store)->views[tensor->offset];
    return torch_view_read(view, tensor, first, count, out, err) || gguf_fail_in_tensor(err, tensor->name);
}

static void release(hf_store *store) {
    torch_store *self = (torch_store *)store;
    for (size_t i = 0; i < self->archive_count; i++) archive_close(self->archives[i]);
    free((void *)self->archives);
    free(self->views);
}

hf_store *torch_create(gguf_error *err) {
    static const hf_store_ops ops = { read_values, release };
    hf_store *store = gguf_alloc(1, sizeof(torch_store), err);
    if (store) store->ops = &ops;
    return store;
}
