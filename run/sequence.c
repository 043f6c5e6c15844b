#include "run/sequence.h"

#include "quant/quant.h"

enum { LOGIT_TILE = 32 };

struct run_sequence {
    run_work *work;
    run_cache *cache;
    size_t length;
    float *states, *logits;
};

static bool choose_residence(run_model *model, size_t positions, gguf_error *err) {
    const gguf_hparams *hp = &model->hp;
    uint64_t floats = run_state_floats(model, RUN_BATCH) + (uint64_t)LOGIT_TILE * hp->vocabulary;
    uint64_t streaming = floats * sizeof(float) + run_cache_bytes(hp, positions) +
                         run_work_bytes(model, GGUF_MIN(positions, RUN_BATCH));
    gguf_error too_little;
    if (gguf_env_fit(model->env, streaming - model->layer_bytes, run_model_held_bytes(model), 1, &too_little))
        return run_model_hold(model, err);
    return gguf_env_has_room(model->env, streaming, err);
}

run_sequence *run_sequence_create(run_model *model, size_t positions, quant_precision precision,
                                  gguf_error *err) {
    const gguf_hparams *hp = &model->hp;
    run_sequence *sequence = gguf_alloc(1, sizeof *sequence, err);
    if (sequence && run_model_check_head(model, err) && run_model_check_positions(model, positions, err) &&
        choose_residence(model, positions, err) &&
        (sequence->work = run_work_create(model, GGUF_MIN(positions, RUN_BATCH), precision, err)) &&
        (sequence->cache = run_cache_create(hp, positions, err)) &&
        (sequence->states =
             gguf_alloc_aligned(run_state_floats(model, sequence->work->batch), sizeof(float), err)) &&
        (sequence->logits = gguf_alloc_aligned(LOGIT_TILE, hp->vocabulary * sizeof(float), err))) {
        sequence->work->context = positions;
        return sequence;
    }
    run_sequence_destroy(sequence);
    return NULL;
}

void run_sequence_destroy(run_sequence *sequence) {
    if (!sequence) return;
    run_work_destroy(sequence->work);
    run_cache_destroy(sequence->cache);
    free(sequence->states);
    free(sequence->logits);
    free(sequence);
}

static bool append_batch(run_sequence *sequence, const int32_t *tokens, size_t count, gguf_error *err) {
    run_span span = { sequence->cache, sequence->length, count };
    if (!run_forward(sequence->work, tokens, &span, 1, sequence->states, err)) return false;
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
    if (!run_model_check_tokens(sequence->work->model, tokens, count, err)) return false;
    return count <= sequence->work->context - sequence->length ||
           gguf_fail(err, GGUF_ERR_ARGUMENT, "the context of %zu tokens is full", sequence->work->context);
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
