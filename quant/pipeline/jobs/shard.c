#include "quant/pipeline/jobs/shard.h"

#include "libgguf/fingerprint.h"
#include "libgguf/part.h"
#include "libgguf/reader.h"
#include "libgguf/split.h"
#include "quant/pipeline/jobs/shard_inputs.h"

/* In calibration a weight of a layer is also run and has statistics gathered, so it takes about this many
 * times as long as one of the head. */
enum { LAYER_COST = 12 };

/* Tensors that stay together. */
typedef struct {
    size_t end;
    double cost;
} unit;

static unit unit_at(const quant_plan *plan, size_t first, bool by_layers) {
    bool is_layer = by_layers && plan->layers[first] != GGUF_NO_LAYER;
    unit u = { first };
    do u.cost += (double)gguf_tensor_values(&plan->file.tensors[u.end++]) * (is_layer ? LAYER_COST : 1);
    while (is_layer && u.end < plan->file.tensor_count && plan->layers[u.end] == plan->layers[first]);
    return u;
}

/* Each shard takes the units that bring it nearest to an even division of what is left, and at least one.
 * Later versions must divide in the same way, to finish the sets that this one began. */
void shard_divide(quant_plan *plan, gguf_shard own, bool calibrates) {
    gguf_plan *file = &plan->file;
    uint32_t shards = own.count;
    file->part = (gguf_job_part){ own };
    file->keep_parts = true;
    double left = 0, taken = 0;
    size_t units_left = 0;
    for (unit u = { 0 }; u.end < file->tensor_count; left += u.cost, units_left++)
        u = unit_at(plan, u.end, calibrates);
    uint32_t shard = 0;
    for (size_t i = 0; i < file->tensor_count; units_left--) {
        unit u = unit_at(plan, i, calibrates);
        bool is_full = taken + u.cost / 2 > left / (shards - shard) || units_left < shards - shard;
        if (i && is_full && shard + 1 < shards) shard++, left -= taken, taken = 0;
        for (taken += u.cost; i < u.end; i++) file->tensors[i].part = shard;
    }
}

static bool fingerprint_plan(const shard_output *output, uint64_t *hash, gguf_error *err) {
    const gguf_plan *file = &output->plan->file;
    *hash = 0;
    for (size_t i = 0; i < file->tensor_count; i++)
        gguf_fingerprint_bytes(hash, &file->tensors[i].part, sizeof file->tensors[i].part);
    if (!gguf_fingerprint_header(hash, &(gguf_keys){ 0 }, file->tensors, file->tensor_count, err))
        return false;
    if (output->calibrates) gguf_fingerprint_bytes(hash, &output->calibration, sizeof output->calibration);
    return true;
}

static bool has_begun(const char *part_path, uint64_t fingerprint, bool *found, gguf_error *err) {
    gguf_str stem;
    size_t count = gguf_split_path_count(part_path, &stem);
    bool ok = true;
    *found = false;
    for (uint32_t number = 0; ok && !*found && number < count; number++) {
        char *part = gguf_split_path(stem, number, count, err);
        char *inputs = part ? shard_inputs_path(part_path, number, err) : NULL;
        ok = inputs != NULL;
        *found = ok && (gguf_part_is_of_job(part, fingerprint) ||
                        gguf_part_is_of_job(inputs, shard_inputs_fingerprint(fingerprint)));
        free(part);
        free(inputs);
    }
    return ok;
}

bool shard_output_is_of_0_1(const shard_output *output, bool *found, gguf_error *err) {
    uint64_t fingerprint;
    return fingerprint_plan(output, &fingerprint, err) &&
           has_begun(output->part_path, fingerprint, found, err);
}

/* An uncalibrated job computes a hash of the whole model, and after that these for each output. */
enum {
    OWN_INPUTS,
    STORED_INPUTS, /* OWN_INPUTS without the keys that the shard's existing part lacks. */
    HASH_COUNT
};

/* Only the first part holds the keys. A newer ggufkit must be able to finish the job, so ggufkit.version is
 * left out, and so are the source's keys that `stored`, an existing first part or NULL, lacks. */
static bool fingerprint_keys(const gguf_plan *file, const gguf_source *source, const gguf_source *stored,
                             uint64_t *hash, gguf_error *err) {
    gguf_keys keys = { 0 };
    gguf_keys_borrow(&keys, &file->keys);
    gguf_keys_remove(&keys, "ggufkit.version");
    for (size_t i = 0; stored && i < source->keys.count; i++) {
        const char *name = source->keys.items[i].name.data;
        if (!gguf_keys_find(&stored->keys, name)) gguf_keys_remove(&keys, name);
    }
    bool ok = gguf_fingerprint_header(hash, &keys, file->tensors, 0, err);
    gguf_keys_free(&keys);
    return ok;
}

/* Hashes all but the rows that fingerprint_rows() adds. */
static bool begin_hashes(const shard_output *output, const gguf_source *source, uint64_t hashes[HASH_COUNT],
                         gguf_error *err) {
    const quant_plan *plan = output->plan;
    gguf_job_part *part = &output->plan->file.part;
    bool ok = fingerprint_plan(output, &part->job, err);
    for (size_t i = 0; ok && !output->calibrates && i < plan->file.tensor_count; i++) {
        const gguf_tensor *from = plan->items[i].from;
        if (plan->items[i].importance)
            gguf_fingerprint_bytes(&part->job, plan->items[i].importance,
                                   (size_t)(from->shape[0] * from->shape[2] * from->shape[3]) *
                                       sizeof(float));
        ok = gguf_fingerprint_sample(&part->job, source, from, err);
    }
    if (!ok || part->shard.number) return ok;
    gguf_source *stored = gguf_part_peek(output->part_path);
    ok = fingerprint_keys(&plan->file, source, NULL, &hashes[OWN_INPUTS], err) &&
         fingerprint_keys(&plan->file, source, stored, &hashes[STORED_INPUTS], err);
    gguf_source_close(stored);
    return ok;
}

/* Each shard hashes the whole model: joining the parts never sees it, so nothing else shows that all the
 * shards read the same one. The hashes after the first get only the shard's own tensors. */
static bool fingerprint_rows(const quant_plan *plan, const gguf_source *source, uint64_t *hashes,
                             size_t count, const gguf_env *env, gguf_error *err) {
    bool ok = true;
    gguf_progress_begin(env, "hashing", quant_plan_values(plan), "weights");
    for (size_t i = 0; ok && i < plan->file.tensor_count; i++) {
        const gguf_tensor *from = plan->items[i].from;
        ok = gguf_fingerprint_tensor(hashes, gguf_plan_writes(&plan->file, i) ? count : 1, source, from, err);
        gguf_progress_advance(env, gguf_tensor_values(from), NULL);
    }
    gguf_progress_end(env);
    return ok;
}

/* Version 0.1.0 left the whole model's hash out of an uncalibrated job's fingerprint, which so covered only
 * sampled rows. A set that it began is finished under that fingerprint. */
static bool identify(const shard_output *output, uint64_t whole_model, const uint64_t hashes[HASH_COUNT],
                     gguf_error *err) {
    gguf_job_part *part = &output->plan->file.part;
    bool is_of_0_1;
    if (!has_begun(output->part_path, part->job, &is_of_0_1, err)) return false;
    if (!is_of_0_1) gguf_fingerprint_bytes(&part->job, &whole_model, sizeof whole_model);
    gguf_source *stored = part->shard.number ? NULL : gguf_part_peek(output->part_path);
    bool is_stored = stored && gguf_split_stored(gguf_part_of(&stored->keys).inputs) ==
                                   gguf_split_stored(hashes[STORED_INPUTS]);
    part->inputs = hashes[is_stored ? STORED_INPUTS : OWN_INPUTS];
    gguf_source_close(stored);
    return true;
}

bool shard_identify(const shard_output *outputs, size_t count, const gguf_source *source, const gguf_env *env,
                    gguf_error *err) {
    size_t total = 1 + count * HASH_COUNT;
    uint64_t *hashes = gguf_alloc(total, sizeof *hashes, err);
    bool ok = hashes != NULL;
    for (size_t i = 0; ok && i < count; i++)
        ok = begin_hashes(&outputs[i], source, hashes + 1 + i * HASH_COUNT, err);
    ok = ok && (outputs->calibrates || fingerprint_rows(outputs->plan, source, hashes, total, env, err));
    for (size_t i = 0; ok && i < count; i++)
        ok = identify(&outputs[i], hashes[0], hashes + 1 + i * HASH_COUNT, err);
    free(hashes);
    return ok;
}
