#include "run/sequence.h"

#include <inttypes.h>

#include "quant/quant.h"

enum { LOGIT_TILE = 32 };

struct run_sequence {
    run_work *work;
    size_t length;
    float *cache; /* Keys, then values, for each layer. Pages that are never reached cost nothing. */
    float *states, *logits;
};

static size_t cache_floats(const gguf_hparams *hp, size_t positions) {
    return positions * hp->kv_heads * hp->head_size;
}

static bool choose_residence(run_model *model, size_t positions, gguf_error *err) {
    const gguf_hparams *hp = &model->hp;
    uint64_t floats = 2 * (uint64_t)hp->layers * cache_floats(hp, positions) +
                      (uint64_t)RUN_BATCH * hp->width + (uint64_t)LOGIT_TILE * hp->vocabulary;
    uint64_t streaming = floats * sizeof(float) + run_work_bytes(model, positions);
    gguf_error too_little;
    if (gguf_env_fit(model->env, streaming - model->layer_bytes, run_model_held_bytes(model), 1, &too_little))
        return run_model_hold(model, err);
    return gguf_env_has_room(model->env, streaming, err);
}

run_sequence *run_sequence_create(run_model *model, size_t positions, quant_precision precision,
                                  gguf_error *err) {
    const gguf_hparams *hp = &model->hp;
    run_sequence *sequence = gguf_alloc(1, sizeof *sequence, err);
    if (sequence && choose_residence(model, positions, err) &&
        (sequence->work = run_work_create(model, positions, precision, err)) &&
        (sequence->cache =
             gguf_alloc_aligned(cache_floats(hp, positions), 2 * sizeof(float) * hp->layers, err)) &&
        (sequence->states = gguf_alloc_aligned(sequence->work->batch, hp->width * sizeof(float), err)) &&
        (sequence->logits = gguf_alloc_aligned(LOGIT_TILE, hp->vocabulary * sizeof(float), err)))
        return sequence;
    run_sequence_destroy(sequence);
    return NULL;
}

void run_sequence_destroy(run_sequence *sequence) {
    if (!sequence) return;
    run_work_destroy(sequence->work);
    free(sequence->cache);
    free(sequence->states);
    free(sequence->logits);
    free(sequence);
}

static bool append_batch(run_sequence *sequence, const int32_t *tokens, size_t count, gguf_error *err) {
    run_work *work = sequence->work;
    const gguf_hparams *hp = &work->model->hp;
    size_t floats = cache_floats(hp, work->positions);
    if (!run_embed(work, tokens, count, sequence->length, sequence->states, err)) return false;
    for (int layer = 0; layer < (int)hp->layers; layer++) {
        const run_weights *weights = run_layer_weights(work, layer, err);
        if (!weights) return false;
        float *keys = sequence->cache + 2 * floats * (size_t)layer;
        run_layer(work, layer, weights, (run_cache){ keys, keys + floats }, sequence->length,
                  sequence->states, count);
    }
    run_final_norm(work, sequence->states, count);
    sequence->length += count;
    return true;
}

static bool compute_logits(run_sequence *sequence, size_t first, size_t count, bool alone, gguf_error *err) {
    const run_model *model = sequence->work->model;
    if (!run_head(sequence->work, sequence->states + first * model->hp.width, count, alone, sequence->logits,
                  err))
        return false;
    if (quant_is_finite(GGUF_F32, sequence->logits, count * model->hp.vocabulary)) return true;
    gguf_error_set(err, GGUF_ERR_FORMAT, RUN_DAMAGED_LOGITS);
    return gguf_fail_in_file(err, model->source->path);
}

static bool check_tokens(const run_sequence *sequence, const int32_t *tokens, size_t count, gguf_error *err) {
    uint32_t vocabulary = sequence->work->model->hp.vocabulary;
    for (size_t i = 0; i < count; i++)
        if ((uint32_t)tokens[i] >= vocabulary)
            return gguf_fail(err, GGUF_ERR_ARGUMENT, "there is no token %" PRId32 ": ids go up to %" PRIu32,
                             tokens[i], vocabulary - 1);
    return count <= sequence->work->positions - sequence->length ||
           gguf_fail(err, GGUF_ERR_ARGUMENT, "the context of %zu tokens is full", sequence->work->positions);
}

float *run_sequence_append(run_sequence *sequence, const int32_t *tokens, size_t count,
                           run_logits_handler *handler, void *context, gguf_error *err) {
    if (!check_tokens(sequence, tokens, count, err)) return NULL;
    size_t batch = 0;
    for (size_t done = 0; done < count; done += batch) {
        batch = GGUF_MIN(sequence->work->batch, count - done);
        if (!append_batch(sequence, tokens + done, batch, err)) return NULL;
        for (size_t first = 0; handler && first < batch; first += LOGIT_TILE) {
            size_t tile = GGUF_MIN(LOGIT_TILE, batch - first);
            if (!compute_logits(sequence, first, tile, false, err) ||
                !handler(context, sequence->length - batch + first, sequence->logits, tile, err))
                return NULL;
        }
    }
    return compute_logits(sequence, batch - 1, 1, true, err) ? sequence->logits : NULL;
}
