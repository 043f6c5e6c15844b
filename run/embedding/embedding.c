#include "run/embedding/embedding.h"

#include "quant/kernels/kernels.h"
#include "quant/kernels/values.h"

gguf_pooling run_pooling(const gguf_hparams *hp) {
    return hp->pooling ? hp->pooling : hp->is_causal ? GGUF_POOL_LAST : GGUF_POOL_MEAN;
}

/* `row` has room for one of the matrix's. */
static void multiply(const quant_matrix *w, const float *x, float *row, float *out) {
    size_t row_bytes = gguf_dtype_bytes(w->dtype, w->columns);
    for (size_t i = 0; i < w->rows; i++) {
        quant_decode(w->dtype, (const char *)w->data + i * row_bytes, row, w->columns);
        out[i] = quant_active()->dot(GGUF_F32, row, x, w->columns);
    }
}

static bool apply_dense_modules(const run_model *model, float *embedding, gguf_error *err) {
    size_t widest = GGUF_MAX(model->hp.pooled_width, model->hp.width);
    float *hidden = gguf_alloc_aligned(2 * widest, sizeof *hidden, err);
    if (!hidden) return false;
    multiply(&model->outer.weight[GGUF_ROLE_POOLED_UP], embedding, hidden + widest, hidden);
    multiply(&model->outer.weight[GGUF_ROLE_POOLED_DOWN], hidden, hidden + widest, embedding);
    free(hidden);
    return true;
}

/* The Dense modules are linear, so the sum can go through them before it is divided. */
bool run_pool(const run_model *model, float *states, size_t count, size_t skipped, gguf_error *err) {
    const gguf_hparams *hp = &model->hp;
    size_t first = run_pooling(hp) == GGUF_POOL_LAST ? count - 1 : GGUF_MIN(skipped, count - 1);
    size_t width = hp->width, summed = run_pooling(hp) == GGUF_POOL_MEAN ? count - first : 1;
    memmove(states, states + first * width, width * sizeof *states);
    for (size_t t = first + 1; t < first + summed; t++)
        for (size_t i = 0; i < width; i++) states[i] += states[t * width + i];
    if (hp->pooled_width && !apply_dense_modules(model, states, err)) return false;
    float divisor =
        hp->normalizes ? sqrtf(quant_active()->dot(GGUF_F32, states, states, width)) : (float)summed;
    for (size_t i = 0; divisor > 0 && i < width; i++) states[i] /= divisor;
    return true;
}

static void note_surprises(const run_model *model, const run_texts *texts) {
    if (!model->hp.pooling)
        gguf_note(model->env, "%s has no pooling_type, so an embedding is %s", model->source->path,
                  run_pooling(&model->hp) == GGUF_POOL_MEAN ? "the mean over its tokens"
                                                            : "the state of its last token");
    if (texts->truncated && texts->count == 1)
        gguf_note(model->env, "the text has %zu tokens, and is truncated to %zu",
                  texts->first_truncated_tokens, texts->longest);
    else if (texts->truncated)
        gguf_note(model->env,
                  "%zu of the %zu lines are truncated to %zu tokens; the first is line %zu, which has %zu",
                  texts->truncated, texts->count, texts->longest, texts->first_truncated + 1,
                  texts->first_truncated_tokens);
}

/* Room for the longest text, and for a full batch of short ones. */
static size_t positions_for(const run_model *model, const run_texts *texts) {
    size_t positions = GGUF_MIN(GGUF_MIN(RUN_BATCH, model->hp.context), texts->tokens.count);
    for (size_t i = 0; i < texts->count; i++) positions = GGUF_MAX(positions, texts->spans[i].tokens);
    return positions;
}

/* The weights are held if more than one batch will meet them, and they fit. */
static bool make_room(run_model *model, const run_texts *texts, size_t positions, gguf_error *err) {
    uint64_t streaming =
        run_work_bytes(model, positions) + run_state_floats(model, positions) * sizeof(float);
    gguf_error too_little;
    if (texts->tokens.count > positions && !model->resident_layers &&
        gguf_env_fit(model->env, streaming, run_model_held_bytes(model), 1, &too_little))
        return run_model_hold(model, err);
    return gguf_env_has_room(model->env, streaming, err);
}

static bool embed_batches(run_work *work, const run_texts *texts, float *states,
                          run_embedding_handler *handler, void *context, gguf_error *err) {
    const run_model *model = work->model;
    const int32_t *tokens = texts->tokens.ids;
    for (const run_span *span = texts->spans, *last = span + texts->count, *end; span < last;) {
        size_t count = span->tokens;
        for (end = span + 1; end < last && count + end->tokens <= work->batch; end++) count += end->tokens;
        if (!run_forward(work, tokens, span, (size_t)(end - span), states, err)) return false;
        if (!quant_is_finite(GGUF_F32, states, count * model->hp.width)) {
            gguf_error_set(err, GGUF_ERR_FORMAT,
                           "the embedding holds NaN or infinity, so the weights are damaged; gguf-inspect "
                           "--check names the tensor");
            return gguf_fail_in_file(err, model->source->path);
        }
        for (float *state = states; span < end; state += span++->tokens * model->hp.width) {
            if (!run_pool(model, state, span->tokens, texts->unpooled, err)) return false;
            handler(context, state);
        }
        tokens += count;
        gguf_progress_advance(model->env, count, NULL);
    }
    return true;
}

bool run_embed_texts(run_model *model, const run_texts *texts, quant_precision precision,
                     run_embedding_handler *handler, void *context, gguf_error *err) {
    size_t positions = positions_for(model, texts);
    if (!run_model_check_tokens(model, texts->tokens.ids, texts->tokens.count, err) ||
        !make_room(model, texts, positions, err))
        return false;
    run_work *work = run_work_create(model, positions, precision, err);
    float *states = work ? gguf_alloc_aligned(run_state_floats(model, positions), sizeof(float), err) : NULL;
    if (states) note_surprises(model, texts);
    gguf_progress_begin(model->env, "embedding", texts->tokens.count, "tokens");
    bool ok = states && embed_batches(work, texts, states, handler, context, err);
    gguf_progress_end(model->env);
    free(states);
    run_work_destroy(work);
    return ok;
}
