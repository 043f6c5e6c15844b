/* Each entry is two F32 tensors: NAME.in_sum2 [columns, experts] and NAME.counts [1, experts]. */
#include <stdio.h>

#include "imatrix/files.h"

#define SUMS ".in_sum2"
#define COUNTS ".counts"

static float *read_floats(const gguf_source *file, const gguf_tensor *tensor, gguf_error *err) {
    float *values = gguf_alloc((size_t)gguf_tensor_values(tensor), sizeof *values, err);
    if (values && gguf_source_read(file, tensor, 0, gguf_tensor_rows(tensor), values, err)) return values;
    free(values);
    return NULL;
}

static bool read_entry(imatrix *m, const gguf_source *file, const gguf_tensor *sums, gguf_error *err) {
    size_t stem = strlen(sums->name) - strlen(SUMS);
    char *name = gguf_format(err, "%.*s" COUNTS, (int)stem, sums->name);
    if (!name) return false;
    const gguf_tensor *counts = gguf_source_tensor(file, name);
    name[stem] = '\0';
    size_t values = (size_t)gguf_tensor_values(sums),
           experts = counts ? (size_t)gguf_tensor_values(counts) : 0;
    float *sum_values = NULL, *count_values = NULL;
    bool ok = counts && experts && values && values % experts == 0 && sums->dtype == GGUF_F32 &&
              counts->dtype == GGUF_F32;
    if (!ok) {
        gguf_error_set(err, GGUF_ERR_FORMAT,
                       "it needs F32 sums, and counts to match; compute the imatrix again");
        gguf_error_set_tensor(err, name);
    }
    ok = ok && (sum_values = read_floats(file, sums, err)) &&
         (count_values = read_floats(file, counts, err)) &&
         imatrix_accumulate(m, name, values / experts, experts, sum_values, count_values, 1, err);
    free(sum_values);
    free(count_values);
    free(name);
    return ok;
}

bool imatrix_read_gguf(imatrix *m, const gguf_source *file, gguf_error *err) {
    size_t entries = 0;
    for (size_t i = 0; i < file->tensor_count; i++) {
        if (!gguf_ends_with(file->tensors[i].name, SUMS)) continue;
        if (!read_entry(m, file, &file->tensors[i], err)) return false;
        entries++;
    }
    if (!entries)
        return gguf_fail(
            err, GGUF_ERR_FORMAT,
            "it is a GGUF file with no statistics in it, not an imatrix; make one with gguf-imatrix");
    if (2 * entries != file->tensor_count)
        return gguf_fail(err, GGUF_ERR_FORMAT,
                         "it has tensors that are not pairs of sums and counts; compute the imatrix again");

    const gguf_value *datasets = gguf_keys_array(&file->keys, "imatrix.datasets", GGUF_KIND_STRING);
    for (size_t i = 0; datasets && i < datasets->count; i++)
        if (!imatrix_add_dataset(m, ((const gguf_str *)datasets->items)[i], err)) return false;
    m->chunk_count += (uint32_t)gguf_keys_int(&file->keys, "imatrix.chunk_count", 0);
    if (!m->chunk_size) m->chunk_size = (uint32_t)gguf_keys_int(&file->keys, "imatrix.chunk_size", 0);
    return true;
}

static bool plan_tensor(gguf_plan *plan, const imatrix_entry *entry, const char *suffix, size_t columns,
                        gguf_error *err) {
    size_t size = strlen(entry->name) + strlen(suffix) + 1;
    char *name = gguf_arena_alloc(&plan->keys.arena, size, 1, err);
    if (!name) return false;
    snprintf(name, size, "%s%s", entry->name, suffix);
    plan->tensors[plan->tensor_count++] =
        (gguf_tensor){ name, GGUF_F32, entry->experts > 1 ? 2 : 1, { columns, entry->experts, 1, 1 } };
    return true;
}

static bool put_doubles(gguf_writer *writer, const gguf_plan *plan, size_t tensor, const double *values,
                        gguf_error *err) {
    size_t count = (size_t)gguf_tensor_values(&plan->tensors[tensor]);
    float *narrow = gguf_alloc(count, sizeof *narrow, err);
    for (size_t i = 0; narrow && i < count; i++) narrow[i] = (float)values[i];
    bool ok = narrow && gguf_writer_put(writer, tensor, 0, plan->tensors[tensor].shape[1], narrow, err);
    free(narrow);
    return ok;
}

bool imatrix_write_gguf(const imatrix *m, const imatrix_entry *sorted, const char *path, const gguf_env *env,
                        gguf_error *err) {
    gguf_plan plan = { .tensors = gguf_alloc(2 * m->count, sizeof(gguf_tensor), err) };
    gguf_keys_set_text(&plan.keys, "general.type", "imatrix");
    gguf_keys_set_array(&plan.keys, "imatrix.datasets", GGUF_KIND_STRING, m->datasets, m->dataset_count);
    gguf_keys_set_u32(&plan.keys, "imatrix.chunk_count", (uint32_t)GGUF_MIN(m->chunk_count, UINT32_MAX));
    gguf_keys_set_u32(&plan.keys, "imatrix.chunk_size", m->chunk_size);
    bool ok = plan.tensors != NULL;
    for (size_t i = 0; ok && i < m->count; i++)
        ok = plan_tensor(&plan, &sorted[i], SUMS, sorted[i].columns, err) &&
             plan_tensor(&plan, &sorted[i], COUNTS, 1, err);

    gguf_writer *writer = ok ? gguf_writer_open(&plan, path, env, err) : NULL;
    ok = writer != NULL;
    for (size_t i = 0; ok && i < m->count; i++)
        ok = put_doubles(writer, &plan, 2 * i, sorted[i].sums, err) &&
             put_doubles(writer, &plan, 2 * i + 1, sorted[i].counts, err);
    ok = ok && gguf_writer_commit(writer, err);
    gguf_writer_close(writer);
    gguf_plan_free(&plan);
    return ok;
}
