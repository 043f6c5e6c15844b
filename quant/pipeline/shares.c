#include "quant/pipeline/shares.h"

#include "libgguf/fingerprint.h"
#include "quant/pipeline/fingerprint.h"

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

/* Each share takes the units that bring it nearest to an even part of what is left, and at least one. Later
 * versions must deal alike, to finish the sets that this one began. */
static void deal(quant_plan *plan, uint32_t shares, bool by_layers) {
    gguf_plan *file = &plan->file;
    double left = 0, taken = 0;
    size_t units_left = 0;
    for (unit u = { 0 }; u.end < file->tensor_count; left += u.cost, units_left++)
        u = unit_at(plan, u.end, by_layers);
    uint32_t share = 0;
    for (size_t i = 0; i < file->tensor_count; units_left--) {
        unit u = unit_at(plan, i, by_layers);
        bool is_full = taken + u.cost / 2 > left / (shares - share) || units_left < shares - share;
        if (i && is_full && share + 1 < shares) share++, left -= taken, taken = 0;
        for (taken += u.cost; i < u.end; i++) file->tensors[i].shard = share;
    }
}

/* A worker should read little more than its share of a large model. So all workers agree on a sample of every
 * tensor, and each checks its own in full. */
static bool fingerprint_plain(const quant_plan *plan, const gguf_source *source, gguf_job_part *part,
                              gguf_error *err) {
    for (size_t i = 0; i < plan->file.tensor_count; i++) {
        const gguf_tensor *from = plan->items[i].from;
        if (plan->items[i].importance)
            gguf_fingerprint_bytes(&part->job, plan->items[i].importance,
                                   (size_t)(from->shape[0] * from->shape[2] * from->shape[3]) *
                                       sizeof(float));
        if (!gguf_fingerprint_sample(&part->job, source, from, err) ||
            (gguf_plan_writes(&plan->file, i) &&
             !gguf_fingerprint_tensor(&part->inputs, 1, source, from, err)))
            return false;
    }
    return true;
}

static bool fingerprint_calibrated(const calibration *c, gguf_job_part *part, gguf_error *err) {
    journal_fingerprints job;
    if (!fingerprints_of(c, false, &job, err)) return false;
    gguf_fingerprint_bytes(&part->job, job.items, sizeof job.items[0]);
    return true;
}

/* Only the first part holds them, and the version does not make it another job. */
static bool fingerprint_keys(const gguf_plan *file, gguf_job_part *part, gguf_error *err) {
    gguf_keys keys = { 0 };
    gguf_keys_borrow(&keys, &file->keys);
    gguf_keys_remove(&keys, "ggufkit.version");
    bool ok = gguf_fingerprint_header(&part->inputs, &keys, file->tensors, 0, err);
    gguf_keys_free(&keys);
    return ok;
}

bool shares_divide(quant_plan *plan, gguf_share share, const gguf_source *source, const calibration *c,
                   gguf_error *err) {
    gguf_plan *file = &plan->file;
    gguf_job_part *part = &file->part;
    *part = (gguf_job_part){ share };
    file->keep_shards = true;
    deal(plan, share.count, c != NULL);
    for (size_t i = 0; i < file->tensor_count; i++)
        gguf_fingerprint_bytes(&part->job, &file->tensors[i].shard, sizeof file->tensors[i].shard);
    return gguf_fingerprint_header(&part->job, &(gguf_keys){ 0 }, file->tensors, file->tensor_count, err) &&
           (share.number || fingerprint_keys(file, part, err)) &&
           (c ? fingerprint_calibrated(c, part, err) : fingerprint_plain(plan, source, part, err));
}
