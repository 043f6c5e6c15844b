#include "quant/pipeline/jobs/fingerprint.h"

#include <xxhash.h>

#include "libgguf/fingerprint.h"
#include "libgguf/header.h"

/* Hashes all but the weights. Only the architecture's keys count, since no others affect the forward pass. */
static bool fingerprint_settings(const gguf_source *source, const run_chunks *chunks, const char *effort,
                                 uint64_t by_folding[2], gguf_error *err) {
    gguf_keys keys = { 0 };
    gguf_buffer job = { 0 };
    gguf_keys_borrow_prefixed(&keys, &source->keys,
                              gguf_keys_text(&source->keys, "general.architecture", ""));
    gguf_keys_set_u32(&keys, "chunk_size", (uint32_t)chunks->length);
    gguf_keys_set_u32(&keys, "bos", (uint32_t)chunks->bos);
    if (effort) gguf_keys_set_text(&keys, "effort", effort);
    gguf_header_encode(&keys, source->tensors, source->tensor_count, GGUF_USUAL_ALIGNMENT, &job);
    gguf_buffer_append(&job, chunks->tokens, chunks->count * chunks->length * sizeof *chunks->tokens);
    gguf_buffer_printf(&job, " 0"); /* Whether it folds. */
    bool ok = gguf_keys_finish(&keys, err) && gguf_buffer_finish(&job, err);
    for (int folds = 0; ok && folds < 2; folds++) {
        job.data[job.size - 1] = (char)('0' + folds);
        by_folding[folds] = XXH3_64bits(job.data, job.size);
    }
    gguf_buffer_free(&job);
    gguf_keys_free(&keys);
    return ok;
}

bool fingerprint_calibration(const run_model *model, const run_chunks *texts, size_t count,
                             const char *effort, const quant_plan *plan, uint64_t *hashes, gguf_error *err) {
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = fingerprint_settings(model->source, &texts[i], effort, hashes + 2 * i, err);
    gguf_progress_begin(model->env, "hashing", quant_plan_values(plan), "weights");
    for (size_t i = 0; ok && i < plan->file.tensor_count; i++) {
        ok = gguf_fingerprint_tensor(hashes, 2 * count, model->source, plan->items[i].from, err);
        gguf_progress_advance(model->env, gguf_tensor_values(plan->items[i].from), NULL);
    }
    gguf_progress_end(model->env);
    return ok;
}
