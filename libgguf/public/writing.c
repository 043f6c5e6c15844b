#include <inttypes.h>
#include <pthread.h>
#include <unistd.h>

#include "libgguf/public/handles.h"
#include "libgguf/support/outfile.h"
#include "libgguf/writer.h"

struct ggufkit_writer {
    gguf_source *contents; /* Holds the path, the keys and the tensors. Nothing is read from it. */
    gguf_env env;
    gguf_plan plan;
    gguf_writer *file;      /* NULL until the first rows come. */
    uint64_t *rows_written; /* For each tensor. */
    bool is_committed;
    gguf_error failure; /* The first error, which all later calls repeat. */
};

/* Opening and closing an output change a list that the whole process shares. */
static pthread_mutex_t outputs_lock = PTHREAD_MUTEX_INITIALIZER;

static void release_nothing(gguf_source *source) { (void)source; }

static bool check_path(const char *path, const gguf_env *env, gguf_error *err) {
    if (!env->force && access(path, F_OK) == 0)
        return gguf_fail(err, GGUF_ERR_ARGUMENT,
                         "the file exists already; GGUFKIT_WRITE_REPLACE replaces it");
    pthread_mutex_lock(&outputs_lock);
    bool ok = gguf_outfile_check(path, env, err);
    pthread_mutex_unlock(&outputs_lock);
    return ok;
}

ggufkit_writer *ggufkit_writer_open(const char *path, uint32_t flags, ggufkit_error **error) {
    static const gguf_source_ops no_rows = { .release = release_nothing };
    gguf_env env = { .force = flags & GGUFKIT_WRITE_REPLACE };
    gguf_error err;
    ggufkit_writer *writer = NULL;
    if (flags & ~(uint32_t)GGUFKIT_WRITE_REPLACE) {
        gguf_error_set(&err, GGUF_ERR_UNSUPPORTED, "the flags %#" PRIx32 " need a later libgguf", flags);
    } else if (check_path(path, &env, &err) && (writer = gguf_alloc(1, sizeof *writer, &err))) {
        writer->env = env;
        if ((writer->contents = gguf_source_create(sizeof(gguf_source), &no_rows, path, &err))) return writer;
    }
    free(writer);
    gguf_publish(gguf_fail_in_file(&err, path), &err, error);
    return NULL;
}

void ggufkit_writer_close(ggufkit_writer *writer) {
    if (!writer) return;
    pthread_mutex_lock(&outputs_lock);
    gguf_writer_close(writer->file);
    pthread_mutex_unlock(&outputs_lock);
    gguf_source_close(writer->contents);
    free(writer->rows_written);
    free(writer);
}

static bool is_usable(ggufkit_writer *writer) {
    return writer->failure.status == GGUF_OK &&
           (!writer->is_committed ||
            gguf_fail(&writer->failure, GGUF_ERR_ARGUMENT, "it is committed already"));
}

static bool may_change_header(ggufkit_writer *writer) {
    return is_usable(writer) &&
           (!writer->file || gguf_fail(&writer->failure, GGUF_ERR_ARGUMENT,
                                       "keys and tensors must come before the first rows"));
}

static bool publish(ggufkit_writer *writer, bool ok, ggufkit_error **error) {
    return gguf_publish(ok || gguf_fail_in_file(&writer->failure, writer->contents->path), &writer->failure,
                        error);
}

/* The caller adds the key's name to an error. */
static bool set(ggufkit_writer *writer, const char *key, const gguf_value *value) {
    gguf_error *err = &writer->failure;
    if (!value) return gguf_fail(err, GGUF_ERR_ARGUMENT, "its value is NULL");
    if (strcmp(key, "general.alignment") == 0 && value->kind != GGUF_KIND_U32)
        return gguf_fail(err, GGUF_ERR_UNSUPPORTED, "llama.cpp reads it only as a u32");
    gguf_keys_set(&writer->contents->keys, key, *value);
    return gguf_keys_finish(&writer->contents->keys, err);
}

bool ggufkit_writer_set_value(ggufkit_writer *writer, const char *key, const ggufkit_value *value,
                              ggufkit_error **error) {
    bool ok = may_change_header(writer) &&
              (set(writer, key, value_of(value)) || gguf_fail_in_key(&writer->failure, key));
    return publish(writer, ok, error);
}

static bool set_plain(ggufkit_writer *writer, const char *key, ggufkit_kind kind, gguf_value value,
                      ggufkit_error **error) {
    if (may_change_header(writer) && !is_plain_kind(kind)) {
        gguf_error_set(&writer->failure, GGUF_ERR_ARGUMENT, "kind %" PRIu32 " is no number or bool", kind);
        gguf_error_set_key(&writer->failure, key);
    }
    value.kind = (gguf_kind)kind;
    return ggufkit_writer_set_value(writer, key, (const ggufkit_value *)&value, error);
}

bool ggufkit_writer_set_item(ggufkit_writer *writer, const char *key, ggufkit_kind kind, const void *item,
                             ggufkit_error **error) {
    return set_plain(writer, key, kind, (gguf_value){ .count = 1, .items = item }, error);
}

bool ggufkit_writer_set_items(ggufkit_writer *writer, const char *key, ggufkit_kind kind, const void *items,
                              size_t count, ggufkit_error **error) {
    return set_plain(writer, key, kind, (gguf_value){ .is_array = true, .count = count, .items = items },
                     error);
}

bool ggufkit_writer_set_string(ggufkit_writer *writer, const char *key, const char *string,
                               ggufkit_error **error) {
    gguf_str text = gguf_str_of(string);
    gguf_value value = gguf_scalar(GGUF_KIND_STRING, &text);
    return ggufkit_writer_set_value(writer, key, (const ggufkit_value *)&value, error);
}

bool ggufkit_writer_set_strings(ggufkit_writer *writer, const char *key, const char *const *strings,
                                const size_t *sizes, size_t count, ggufkit_error **error) {
    gguf_str *texts = may_change_header(writer) ? gguf_alloc(count, sizeof *texts, &writer->failure) : NULL;
    if (!texts) return publish(writer, false, error);
    for (size_t i = 0; i < count; i++)
        texts[i] = (gguf_str){ strings[i], sizes ? sizes[i] : strlen(strings[i]) };
    gguf_value value = { .kind = GGUF_KIND_STRING, .is_array = true, .count = count, .items = texts };
    bool ok = ggufkit_writer_set_value(writer, key, (const ggufkit_value *)&value, error);
    free(texts);
    return ok;
}

bool ggufkit_writer_add_tensor(ggufkit_writer *writer, const char *name, ggufkit_type type,
                               const uint64_t *shape, size_t rank, ggufkit_error **error) {
    gguf_tensor tensor = { name, (gguf_dtype)type, (uint32_t)GGUF_MIN(rank, UINT32_MAX) };
    for (size_t i = 0; i < rank && i < GGUF_MAX_RANK; i++) tensor.shape[i] = shape[i];
    bool ok = may_change_header(writer) && gguf_source_add_tensor(writer->contents, tensor, &writer->failure);
    return publish(writer, ok, error);
}

/* Does nothing the second time. The header is read back, to check the reader's limits before any rows are
 * written. */
static bool write_header(ggufkit_writer *writer) {
    const gguf_source *contents = writer->contents;
    gguf_error *err = &writer->failure;
    if (writer->file) return true;
    writer->plan = (gguf_plan){ contents->keys, contents->tensors, contents->tensor_count };
    if (!(writer->rows_written = gguf_alloc(contents->tensor_count, sizeof(uint64_t), err))) return false;
    pthread_mutex_lock(&outputs_lock);
    writer->file = gguf_writer_open(&writer->plan, contents->path, &writer->env, err);
    pthread_mutex_unlock(&outputs_lock);
    gguf_source *written = writer->file ? gguf_writer_read_back(writer->file, err) : NULL;
    bool ok = written != NULL;
    gguf_source_close(written);
    return ok;
}

static bool append(ggufkit_writer *writer, const char *name, const void *data, size_t size) {
    const gguf_tensor *tensor = gguf_source_tensor(writer->contents, name);
    gguf_error *err = &writer->failure;
    if (!tensor) return gguf_fail(err, GGUF_ERR_ARGUMENT, "it was never added");
    if (!size) return true;
    uint64_t row_bytes = gguf_tensor_row_bytes(tensor);
    if (!row_bytes || size % row_bytes)
        return gguf_fail(err, GGUF_ERR_ARGUMENT, "%zu bytes are not whole rows of %" PRIu64, size, row_bytes);
    size_t index = (size_t)(tensor - writer->contents->tensors);
    uint64_t first_row = writer->rows_written[index];
    writer->rows_written[index] += size / row_bytes;
    return gguf_writer_put(writer->file, index, first_row, size / row_bytes, data, err);
}

bool ggufkit_writer_append(ggufkit_writer *writer, const char *tensor, const void *rows, size_t size,
                           ggufkit_error **error) {
    bool ok = is_usable(writer) && write_header(writer) &&
              (append(writer, tensor, rows, size) || gguf_fail_in_tensor(&writer->failure, tensor));
    return publish(writer, ok, error);
}

bool ggufkit_writer_commit(ggufkit_writer *writer, ggufkit_error **error) {
    bool ok = is_usable(writer) && write_header(writer) && gguf_writer_commit(writer->file, &writer->failure);
    writer->is_committed |= ok;
    return publish(writer, ok, error);
}
