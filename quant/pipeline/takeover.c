#include "quant/pipeline/takeover.h"

#include <math.h>

#include "quant/pipeline/fingerprint.h"
#include "quant/quant.h"

#define UNKNOWN GGUF_DTYPE_COUNT

static const gguf_dtype FIRST_RELEASE_TYPES[] = {
    GGUF_F32,  GGUF_F16,  GGUF_BF16, GGUF_Q8_0, GGUF_Q4_0, GGUF_Q4_1,   GGUF_Q5_0,   GGUF_Q5_1,
    GGUF_Q2_K, GGUF_Q3_K, GGUF_Q4_K, GGUF_Q5_K, GGUF_Q6_K, GGUF_IQ4_NL, GGUF_IQ4_XS,
};

enum { SAMPLE_ROWS = 64 };

typedef struct {
    const calibration *c;
    journal_contents found;
    uint64_t offset; /* Of the next tensor. */
    bool is_folded;
    /* The first rows of that tensor. */
    size_t count;
    float *source, *decoded;
    void *stored;
} reading;

/* False if the file ends before the sample does. */
static bool decode_as(const reading *r, gguf_dtype type) {
    gguf_error ignored;
    if (!gguf_infile_read(&r->found.file, r->offset, r->stored, (size_t)gguf_dtype_bytes(type, r->count),
                          &ignored))
        return false;
    quant_decode(type, r->stored, r->decoded, r->count);
    return true;
}

/* Rounding and folding keep the signs of the larger weights, and their rough size. Under a wrong type the
 * signs are noise, or, where two types share a layout, the size is off by a factor of ten or more. */
static bool resembles_source(const reading *r) {
    double agreement = 0, source_size = 0, decoded_size = 0;
    for (size_t i = 0; i < r->count; i++) {
        agreement += r->decoded[i] > 0 ? r->source[i] : r->decoded[i] < 0 ? -r->source[i] : 0;
        source_size += fabsf(r->source[i]);
        decoded_size += fabsf(r->decoded[i]);
    }
    return agreement > source_size / 2 && decoded_size > source_size / 4 && decoded_size < source_size * 4;
}

static gguf_dtype only_type_that_fits(const reading *r, uint64_t columns) {
    gguf_dtype found = UNKNOWN;
    for (size_t i = 0; i < GGUF_COUNT_OF(FIRST_RELEASE_TYPES); i++) {
        gguf_dtype type = FIRST_RELEASE_TYPES[i];
        if (!gguf_dtype_fits(type, columns) || !decode_as(r, type) || !resembles_source(r)) continue;
        if (found != UNKNOWN) return UNKNOWN;
        found = type;
    }
    return found;
}

/* A vector keeps its type, and changes only by folding. */
static gguf_dtype stored_type(reading *r, const gguf_tensor *planned) {
    if (gguf_tensor_is_quantizable(planned)) return only_type_that_fits(r, planned->shape[0]);
    if (!decode_as(r, planned->dtype)) return UNKNOWN;
    for (size_t i = 0; i < r->count; i++) r->is_folded |= r->decoded[i] != r->source[i];
    return planned->dtype;
}

static bool read_type(reading *r, size_t index, gguf_dtype *type, gguf_error *err) {
    const gguf_tensor *from = r->c->plan->items[index].from;
    size_t rows = (size_t)GGUF_MIN(gguf_tensor_rows(from), SAMPLE_ROWS);
    r->count = rows * (size_t)from->shape[0];
    if (!(r->source = gguf_alloc(3 * r->count, sizeof(float), err))) return false;
    r->decoded = r->source + r->count;
    r->stored = r->decoded + r->count;
    bool ok = transcode_read_floats(r->c->model->source, from, 0, rows, r->source, err);
    if (ok) *type = stored_type(r, &r->c->plan->file.tensors[index]);
    free(r->source);
    return ok;
}

static bool is_finished(const reading *r, const gguf_tensor *tensor) {
    int layer = gguf_slot_of(tensor->name).layer;
    return layer != GGUF_NO_LAYER && (uint64_t)layer < r->found.layers_done;
}

/* Finished tensors come first in the file, so each one's size tells where the next starts. */
static bool read_types(reading *r, gguf_dtype *types, bool *matches, gguf_error *err) {
    const quant_plan *plan = r->c->plan;
    bool has_skipped = false;
    for (size_t i = 0; *matches && i < plan->file.tensor_count; i++) {
        const gguf_tensor *tensor = &plan->file.tensors[i];
        if (!is_finished(r, tensor)) {
            has_skipped |= gguf_slot_of(tensor->name).layer != GGUF_NO_LAYER;
            continue;
        }
        if (!read_type(r, i, &types[i], err)) return false;
        *matches = !has_skipped && types[i] != UNKNOWN && (plan->is_open[i] || types[i] == tensor->dtype);
        if (*matches) r->offset += gguf_dtype_bytes(types[i], gguf_tensor_values(tensor));
    }
    *matches &= r->offset <= r->found.file.size && r->is_folded == r->c->settings.folds;
    return true;
}

/* Token by token, since a few have states that dwarf the others. */
static double mean_relative_error(const float *ours, const float *theirs, size_t tokens, size_t width) {
    double sum = 0;
    for (size_t token = 0; token < tokens; token++) {
        double error = 0, size = 0;
        for (size_t i = token * width; i < (token + 1) * width; i++)
            error += pow(ours[i] - theirs[i], 2), size += pow(ours[i], 2);
        sum += sqrt(error / size);
    }
    return sum / (double)tokens;
}

/* The states are those of the source model, so the first chunk must give them again. */
static bool compare_states(const reading *r, bool *matches, gguf_error *err) {
    const double TOLERANCE = 0.02; /* Some instruction sets multiply in BF16. */
    const calibration *c = r->c;
    size_t count = run_chunk_floats(c->chunks, c->model);
    float *ours = gguf_alloc_aligned(2 * count, sizeof *ours, err);
    run_work *work = ours ? run_work_create(c->model, c->chunks->length, QUANT_ROUGH, err) : NULL;
    bool ok =
        work && run_chunks_embed(work, c->chunks, 0, 1, ours, err) &&
        gguf_infile_read(&r->found.file, r->found.states_offset, ours + count, count * sizeof *ours, err);
    for (int layer = 0; ok && (uint64_t)layer < r->found.layers_done; layer++) {
        const run_weights *weights = run_layer_weights(work, layer, err);
        ok = weights && run_chunks_layer(work, c->chunks, 1, layer, weights, ours, err);
    }
    *matches =
        ok && mean_relative_error(ours, ours + count, c->chunks->length, c->model->hp.width) < TOLERANCE;
    run_work_destroy(work);
    free(ours);
    return ok;
}

bool takeover_recognize(const calibration *c, const char *path, quant_plan *plan, gguf_error *err) {
    reading r = { c };
    if (!journal_peek(&r.found, path, calibration_state_bytes(c))) return true;
    r.offset = r.found.tensors_offset;
    bool matches = r.found.is_of_first_release && r.found.layers_done <= c->model->hp.layers;
    gguf_dtype *types = gguf_alloc(plan->file.tensor_count, sizeof *types, err);
    bool ok =
        types && read_types(&r, types, &matches, err) && (!matches || compare_states(&r, &matches, err));
    c->journal->is_recognized = ok && matches;
    for (size_t i = 0; c->journal->is_recognized && i < plan->file.tensor_count; i++) {
        if (!is_finished(&r, &plan->file.tensors[i])) continue;
        plan->file.tensors[i].dtype = types[i];
        plan->is_open[i] = false;
    }
    if (c->journal->is_recognized)
        gguf_note(c->model->env,
                  "%s is from an earlier version; its weights and states match this job, so its finished "
                  "layers keep their types",
                  path);
    free(types);
    gguf_infile_close(&r.found.file);
    return ok;
}

static bool are_other_choices(const uint32_t *types, const gguf_plan *file, const forecast *forecasts) {
    bool differs = false;
    for (size_t i = 0; i < file->tensor_count; i++) {
        if (types[i] == file->tensors[i].dtype) continue;
        if (types[i] >= GGUF_DTYPE_COUNT || !(forecasts[i].types & type_bit((gguf_dtype)types[i])))
            return false;
        differs = true;
    }
    return differs;
}

static void swap_types(gguf_plan *file, uint32_t *types) {
    for (size_t i = 0; i < file->tensor_count; i++) {
        gguf_dtype other = (gguf_dtype)types[i];
        types[i] = file->tensors[i].dtype;
        file->tensors[i].dtype = other;
    }
}

/* A plan that is clearly smaller was made for another budget. */
static bool adopt_if_as_large(gguf_plan *file, uint32_t *types, uint64_t ceiling, gguf_error *err) {
    gguf_plan_size ours, theirs;
    if (!gguf_plan_measure(file, &ours, err)) return false;
    swap_types(file, types);
    if (!gguf_plan_measure(file, &theirs, err)) return false;
    if (theirs.bytes > ceiling || theirs.bytes < ours.bytes - ours.bytes / 100) swap_types(file, types);
    return true;
}

bool takeover_plan(const calibration *c, const char *path, const forecast *forecasts, uint64_t ceiling,
                   quant_plan *plan, gguf_error *err) {
    journal_contents found;
    if (!journal_peek(&found, path, calibration_state_bytes(c))) return true;
    uint32_t *types = gguf_alloc(plan->file.tensor_count, sizeof *types, err);
    bool ok = types != NULL;
    if (ok && journal_peek_types(&found, types, plan->file.tensor_count) &&
        are_other_choices(types, &plan->file, forecasts)) {
        journal_fingerprints job;
        ok = fingerprints_of(c, false, &job, err) &&
             (job.items[0] != found.fingerprint || adopt_if_as_large(&plan->file, types, ceiling, err));
    }
    free(types);
    gguf_infile_close(&found.file);
    return ok;
}
