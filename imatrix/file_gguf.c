#include "convert/transcode.h"
#include "imatrix/formats.h"

static double *read_values(const gguf_source *file, const gguf_tensor *tensor, gguf_error *err) {
    size_t count = (size_t)gguf_tensor_values(tensor);
    double *values = gguf_alloc(count, sizeof *values, err);
    if (!values || !gguf_source_read(file, tensor, 0, gguf_tensor_rows(tensor), values, err)) {
        free(values);
        return NULL;
    }
    if (tensor->dtype == GGUF_F32) imatrix_widen(values, count);
    return values;
}

static bool add_entry(imatrix *m, const gguf_source *file, const char *name, const gguf_tensor *sums,
                      gguf_dtype sum_type, const gguf_tensor *counts, gguf_error *err) {
    size_t values = (size_t)gguf_tensor_values(sums),
           experts = counts ? (size_t)gguf_tensor_values(counts) : 0;
    if (!*name || !experts || !values || values % experts || sums->dtype != sum_type ||
        counts->dtype != GGUF_F32) {
        gguf_error_set(err, GGUF_ERR_FORMAT,
                       "it needs %s sums, and counts to match; compute the imatrix again",
                       gguf_dtype_name(sum_type));
        return gguf_fail_in_tensor(err, name);
    }
    double *sum_values = read_values(file, sums, err),
           *count_values = sum_values ? read_values(file, counts, err) : NULL;
    bool ok = count_values &&
              imatrix_accumulate(m, name, values / experts, experts, sum_values, count_values, 1, err);
    free(sum_values);
    free(count_values);
    return ok;
}

static bool read_entry(imatrix *m, const gguf_source *file, const gguf_tensor *sums, bool is_exact,
                       gguf_error *err) {
    size_t stem = strlen(sums->name) - strlen(is_exact ? IMATRIX_EXACT_SUMS : IMATRIX_SUMS);
    char *name = gguf_format(err, "%.*s" IMATRIX_COUNTS, (int)stem, sums->name);
    if (!name) return false;
    const gguf_tensor *counts = gguf_source_tensor(file, name);
    name[stem] = '\0';
    bool ok = add_entry(m, file, name, sums, is_exact ? GGUF_F64 : GGUF_F32, counts, err);
    free(name);
    return ok;
}

/* Other tensors are ignored, as in llama.cpp. */
bool imatrix_read_gguf(imatrix *m, const gguf_source *file, gguf_error *err) {
    size_t entries = 0, counts = 0;
    bool is_part = gguf_part_of(&file->keys).shard.count > 0;
    for (size_t i = 0; i < file->tensor_count; i++) {
        counts += gguf_ends_with(file->tensors[i].name, IMATRIX_COUNTS);
        if (!gguf_ends_with(file->tensors[i].name, is_part ? IMATRIX_EXACT_SUMS : IMATRIX_SUMS)) continue;
        if (!read_entry(m, file, &file->tensors[i], is_part, err)) return false;
        entries++;
    }
    if (!entries)
        return gguf_fail(
            err, GGUF_ERR_FORMAT,
            "it is a GGUF file with no statistics in it, not an imatrix; make one with gguf-imatrix");
    if (counts != entries)
        return gguf_fail(err, GGUF_ERR_FORMAT, "it has counts without their sums; compute the imatrix again");

    const gguf_value *datasets = gguf_keys_array(&file->keys, "imatrix.datasets", GGUF_KIND_STRING);
    for (size_t i = 0; datasets && i < datasets->count; i++)
        if (!imatrix_add_dataset(m, ((const gguf_str *)datasets->items)[i], err)) return false;
    m->chunk_count += (uint32_t)gguf_keys_int(&file->keys, "imatrix.chunk_count", 0);
    if (!m->chunk_size) m->chunk_size = (uint32_t)gguf_keys_int(&file->keys, "imatrix.chunk_size", 0);
    return true;
}

bool imatrix_write_gguf(const imatrix *m, const imatrix_entry *sorted, const char *path, const gguf_env *env,
                        gguf_error *err) {
    gguf_plan plan = { 0 };
    gguf_writer *writer = NULL;
    gguf_env silent = *env; /* Its notes are about weights, which these are not. */
    silent.listener = NULL;
    gguf_source *view = imatrix_view(m, sorted, path, err);
    bool ok = view && gguf_plan_init(&plan, view, err);
    plan.part = m->part;
    ok = ok && (writer = gguf_writer_open(&plan, path, env, err)) &&
         transcode(view, &plan, NULL, writer, NULL, &silent, err) && gguf_writer_commit(writer, err);
    gguf_writer_close(writer);
    gguf_plan_free(&plan);
    gguf_source_close(view);
    return ok;
}
