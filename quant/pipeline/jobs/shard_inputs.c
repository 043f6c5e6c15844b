#include "quant/pipeline/jobs/shard_inputs.h"

#include <stdio.h>
#include <unistd.h>

#include "libgguf/fingerprint.h"
#include "libgguf/part.h"

#define CHECKSUMS "checksums"

typedef struct {
    char text[32];
} tensor_name;

static tensor_name name_for(size_t layer) {
    tensor_name name;
    snprintf(name.text, sizeof name.text, "states.%zu", layer);
    return name;
}

static gguf_job_part part_for(const shard_inputs *job, uint32_t number) {
    const gguf_job_part *own = &job->plan->file.part;
    return (gguf_job_part){ { number, own->shard.count }, shard_inputs_fingerprint(own->job) };
}

char *shard_inputs_path(const char *part_path, uint32_t number, gguf_error *err) {
    gguf_str stem;
    size_t count = gguf_split_path_count(part_path, &stem);
    char *part = gguf_split_path(stem, number, count, err);
    char *path = part ? gguf_format(err, "%s.states", part) : NULL;
    free(part);
    return path;
}

static bool is_needed(const shard_inputs *job, size_t layer) {
    const quant_plan *plan = job->plan;
    for (size_t i = 1; i < plan->file.tensor_count; i++)
        if (plan->layers[i] == (int)layer && plan->file.tensors[i].part != plan->file.tensors[i - 1].part)
            return true;
    return layer == job->model->hp.layers;
}

typedef struct {
    const shard_inputs *job;
    gguf_range chunks;
    gguf_plan file;
} inputs_file;

static bool plan_file(inputs_file *s, gguf_error *err) {
    const run_model *model = s->job->model;
    gguf_plan *file = &s->file;
    gguf_keys_set_text(&file->keys, "general.type", "states");
    if (!(file->tensors = gguf_alloc(model->hp.layers + 1, sizeof *file->tensors, err))) return false;
    for (size_t layer = 1; s->chunks.count && layer <= model->hp.layers; layer++) {
        if (!is_needed(s->job, layer)) continue;
        tensor_name name = name_for(layer);
        const char *kept = gguf_arena_copy(&file->keys.arena, name.text, strlen(name.text), err);
        if (!kept) return false;
        file->tensors[file->tensor_count++] =
            (gguf_tensor){ .name = kept,
                           .dtype = GGUF_F32,
                           .rank = 2,
                           .shape = { run_chunk_floats(s->job->chunks, model), s->chunks.count, 1, 1 } };
    }
    size_t count = file->tensor_count;
    if (count)
        file->tensors[file->tensor_count++] =
            (gguf_tensor){ .name = CHECKSUMS, .dtype = GGUF_I64, .rank = 2, .shape = { 1, count, 1, 1 } };
    return true;
}

static bool put_states(const inputs_file *s, gguf_writer *writer, size_t index, const float *states,
                       gguf_error *err) {
    uint64_t checksum = gguf_fingerprint_rows(&s->file.tensors[index], 0, s->chunks.count, states);
    return gguf_writer_put(writer, index, 0, s->chunks.count, states, err) &&
           gguf_writer_put(writer, s->file.tensor_count - 1, index, 1, &checksum, err);
}

static bool run_shard(const inputs_file *s, gguf_writer *writer, gguf_error *err) {
    const run_model *model = s->job->model;
    const run_chunks own = run_chunks_from(s->job->chunks, s->chunks.first), *chunks = &own;
    size_t count = s->chunks.count, written = 0;
    size_t floats = count * run_chunk_floats(chunks, model);
    run_work *work = run_chunks_work(model, chunks, s->job->precision, err);
    run_array states = work ? run_array_create(work, floats, err) : (run_array){ 0 };
    bool ok = states.host && run_chunks_embed(work, chunks, 0, count, states, err);
    gguf_progress_begin(model->env, "running", count * chunks->length, "tokens");
    for (size_t layer = 0; ok && layer < model->hp.layers; layer++) {
        const run_weights *weights = run_layer_weights(work, (int)layer, err);
        ok = weights && run_chunks_layer(work, chunks, count, (int)layer, weights, states, err) &&
             (!is_needed(s->job, layer + 1) || (run_array_fetch(work->device, states, floats, err) &&
                                                put_states(s, writer, written++, states.host, err)));
    }
    gguf_progress_end(model->env);
    run_array_destroy(work, states);
    run_work_destroy(work);
    return ok;
}

static bool write_file(void *context, const char *path, gguf_error *err) {
    const inputs_file *s = context;
    gguf_writer *writer = gguf_writer_open(&s->file, path, s->job->model->env, err);
    bool ok = writer && (!s->chunks.count || run_shard(s, writer, err)) && gguf_writer_commit(writer, err);
    gguf_writer_close(writer);
    return ok;
}

bool shard_inputs_save(const shard_inputs *job, char **path, uint64_t *bytes, gguf_error *err) {
    gguf_shard shard = job->plan->file.part.shard;
    inputs_file s = { job,
                      gguf_shard_range(shard, job->chunks->count),
                      { .part = part_for(job, shard.number) } };
    gguf_plan_size size = { 0 };
    bool ok = (*path = shard_inputs_path(job->part_path, shard.number, err)) && plan_file(&s, err) &&
              gguf_plan_measure(&s.file, &size, err) &&
              gguf_part_make(&s.file.part, *path, write_file, &s, job->model->env, err);
    *bytes = size.bytes;
    gguf_plan_free(&s.file);
    return ok;
}

static gguf_source *open_shard(const shard_inputs *job, uint32_t number, const char *path, gguf_error *err) {
    gguf_env scratch_env = { 0 };
    gguf_job_part wanted = part_for(job, number);
    gguf_source *file =
        gguf_part_open(&wanted, path, "it was made from another model, text or options", &scratch_env, err);
    gguf_env_release(&scratch_env);
    if (!file) gguf_part_advise(err, wanted.shard, " --states");
    return file;
}

bool shard_inputs_find(const shard_inputs *job, bool *found, gguf_error *err) {
    uint32_t count = job->plan->file.part.shard.count, present = 0, missing = 0;
    for (uint32_t number = count; number-- > 0;) {
        char *path = shard_inputs_path(job->part_path, number, err);
        bool exists = path && access(path, F_OK) == 0;
        gguf_source *file = exists ? open_shard(job, number, path, err) : NULL;
        bool ok = exists ? file != NULL : path != NULL;
        gguf_source_close(file);
        free(path);
        if (!ok) return false;
        present += exists;
        if (!exists) missing = number;
    }
    if (present && present < count)
        gguf_note(
            job->model->env,
            "--states --shard %u/%u has not finished, so this shard runs the layers before its own itself",
            (unsigned)missing + 1, (unsigned)count);
    *found = present == count;
    return true;
}

/* Files of version 0.1.0 have only a checksum of the whole file. */
static bool check_states(const gguf_source *file, const gguf_tensor *tensor, const float *states,
                         gguf_error *err) {
    const gguf_tensor *checksums = gguf_source_tensor(file, CHECKSUMS);
    uint64_t index = (uint64_t)(tensor - file->tensors), checksum;
    if (!checksums || checksums->dtype != GGUF_I64 || checksums->shape[0] != 1 ||
        index >= gguf_tensor_rows(checksums))
        return gguf_part_check_rows(file, err);
    if (!gguf_source_read(file, checksums, index, 1, &checksum, err)) return false;
    if (checksum == gguf_fingerprint_rows(tensor, 0, gguf_tensor_rows(tensor), states)) return true;
    gguf_error_set(err, GGUF_ERR_FORMAT, "it is damaged: its tensors have changed since they were written");
    return gguf_fail_in_file(err, file->path);
}

static bool read_shard(const shard_inputs *job, const gguf_source *file, size_t layer, gguf_range chunks,
                       float *states, gguf_error *err) {
    size_t floats = run_chunk_floats(job->chunks, job->model);
    const gguf_tensor *tensor = gguf_source_tensor(file, name_for(layer).text);
    if (tensor && tensor->dtype == GGUF_F32 && tensor->shape[0] == floats &&
        gguf_tensor_rows(tensor) == chunks.count)
        return gguf_source_read(file, tensor, 0, chunks.count, states + chunks.first * floats, err) &&
               check_states(file, tensor, states + chunks.first * floats, err);
    gguf_error_set(err, GGUF_ERR_FORMAT, "it lacks the states of layer %zu", layer);
    return gguf_fail_in_file(err, file->path);
}

bool shard_inputs_load(const shard_inputs *job, size_t layer, float *states, gguf_error *err) {
    bool ok = true;
    for (gguf_shard shard = { 0, job->plan->file.part.shard.count }; ok && shard.number < shard.count;
         shard.number++) {
        gguf_range chunks = gguf_shard_range(shard, job->chunks->count);
        if (!chunks.count) continue;
        char *path = shard_inputs_path(job->part_path, shard.number, err);
        gguf_source *file = path ? open_shard(job, shard.number, path, err) : NULL;
        ok = file && read_shard(job, file, layer, chunks, states, err);
        if (file && !ok) gguf_part_advise(err, shard, " --states");
        gguf_source_close(file);
        free(path);
    }
    return ok;
}
