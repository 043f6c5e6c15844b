#include "inspect/diff/stream.h"

#include <math.h>

#include "quant/kernels/values.h"
#include "run/text/tokenizer/tokenizer.h"

typedef struct {
    run_model *models[2];
    run_chunks chunks;
    const gguf_env *env;
    diff_stream *result;
    quant_device *device; /* A GPU that has failed says so through any of its devices. */
    bool has_begun;
} comparison;

static bool tokenize(const gguf_source *source, const run_text *text, token_list *tokens, gguf_error *err) {
    enum { MOST_BYTES = 1 << 18 };
    gguf_str start = { text->text.data, gguf_utf8_valid_prefix(
                                            text->text.data, GGUF_MIN(text->text.size, (size_t)MOST_BYTES)) };
    if (start.size && start.data[start.size - 1] == '\n') start.size--;
    tokenizer *tok = tokenizer_open(source, err);
    bool ok = tok && tokenizer_encode(tok, start,
                                      TOKENIZER_ADD_BOS | (text->parse_special ? TOKENIZER_PARSE_SPECIAL : 0),
                                      tokens, err);
    tokenizer_close(tok);
    return ok;
}

/* A text shorter than a chunk is one chunk. */
static bool cut_text(comparison *c, run_text text, gguf_error *err) {
    enum { USUAL_LENGTH = 512 };
    token_list a = { 0 }, b = { 0 };
    bool ok = tokenize(c->models[0]->source, &text, &a, err);
    if (ok && tokenize(c->models[1]->source, &text, &b, err)) {
        size_t same = 0;
        while (same < a.count && same < b.count && a.ids[same] == b.ids[same]) same++;
        c->result->tokens_differ = same < GGUF_MAX(a.count, b.count);
        c->result->first_other_token = same;
    } else if (ok && (ok = err->status != GGUF_ERR_MEMORY)) {
        gguf_note(c->env, "the tokenizer of %s was not tried: %s", c->models[1]->source->path, err->what);
    }
    size_t context = GGUF_MIN(c->models[0]->hp.context, c->models[1]->hp.context);
    if (!text.length) text.length = GGUF_MIN(GGUF_MIN(context, (size_t)USUAL_LENGTH), GGUF_MAX(a.count, 1));
    free(a.ids);
    free(b.ids);
    return ok && run_model_check_positions(c->models[1], text.length, err) &&
           run_chunks_cut(&c->chunks, &text, c->models[0], err);
}

static bool check_comparable(const comparison *c, gguf_error *err) {
    const gguf_hparams *a = &c->models[0]->hp, *b = &c->models[1]->hp;
    int32_t highest = c->chunks.bos;
    for (size_t i = 0; i < c->chunks.count * c->chunks.length; i++)
        highest = GGUF_MAX(highest, c->chunks.tokens[i]);
    if (a->width == b->width && (uint32_t)highest < b->vocabulary) return true;
    gguf_error_set(err, GGUF_ERR_FORMAT,
                   "%s, so their streams cannot be compared; name two forms of one model",
                   a->width == b->width ? "it lacks tokens that the other model makes of the text"
                                        : "it has another width than the other model");
    return gguf_fail_in_file(err, c->models[1]->source->path);
}

/* Fails unless both sides are finite. `states` have B first, as the scoring does. */
static bool observe(const comparison *c, size_t depth, const run_array states[2], size_t count,
                    gguf_error *err) {
    diff_depth *seen = &c->result->depths[depth];
    for (size_t i = 0; i < count; i++) {
        run_array of[2];
        for (int side = 0; side < 2; side++)
            of[side] = run_array_at(states[1 - side], i * run_chunk_floats(&c->chunks, c->models[side]));
        if (!diff_depth_add(seen, c->device, of, c->chunks.length, c->models[0]->hp.width, err)) return false;
    }
    if (!seen->is_broken[0] && !seen->is_broken[1]) return true;
    c->result->depth_count = depth + 1;
    return gguf_fail(err, GGUF_ERR_FORMAT, "the residual stream is not finite");
}

/* NaN in the states is a finding, not a failure. */
static bool pass_layer(const comparison *c, run_work *work, int layer, run_array states, size_t count,
                       gguf_error *err) {
    if (layer >= (int)work->model->hp.layers) return true;
    const run_weights *weights = run_layer_weights(work, layer, err);
    size_t floats = count * run_chunk_floats(&c->chunks, work->model);
    return weights && (run_chunks_layer(work, &c->chunks, count, layer, weights, states, err) ||
                       (run_array_fetch(work->device, states, floats, err) &&
                        !quant_is_finite(GGUF_F32, states.host, floats)));
}

/* Takes a group of chunks through both models. */
static bool sweep_both(void *context, run_work *const works[2], const run_array states[2], size_t first,
                       size_t count, gguf_error *err) {
    comparison *c = context;
    int layers = (int)GGUF_MAX(c->models[0]->hp.layers, c->models[1]->hp.layers);
    c->has_begun = true;
    c->result->tokens += count * c->chunks.length;
    for (int layer = -1; layer < layers; layer++) {
        for (int i = 0; i < 2; i++)
            if (layer < 0 ? !run_chunks_embed(works[i], &c->chunks, first, count, states[i], err)
                          : !pass_layer(c, works[i], layer, states[i], count, err))
                return false;
        size_t depth = (size_t)layer + 1;
        if (depth < c->result->depth_count && !observe(c, depth, states, count, err)) return false;
    }
    return true;
}

/* For models whose logits cannot be scored against each other. */
static bool sweep_without_scoring(comparison *c, const run_score_request *request, gguf_error *err) {
    run_work *works[2] = { NULL };
    run_array states[2] = { 0 };
    size_t group = run_score_sequences(request), chunks = c->chunks.count;
    bool ok = true;
    for (int i = 0; ok && i < 2; i++) {
        const run_model *model = c->models[1 - i];
        size_t floats = group * run_chunk_floats(&c->chunks, model);
        ok = gguf_env_has_room(c->env, 2 * (run_work_bytes(model, c->chunks.length) + floats * sizeof(float)),
                               err) &&
             run_score_switch(request, &works[i], model, err) &&
             (states[i] = run_array_create(works[i], floats, err)).host;
    }
    gguf_progress_begin(c->env, "running both", 2 * chunks * c->chunks.length, "tokens");
    for (size_t i = 0; ok && i < chunks; i += group)
        ok = sweep_both(c, works, states, i, GGUF_MIN(group, chunks - i), err);
    gguf_progress_end(c->env);
    run_score_release(c->device, works, states);
    return ok;
}

static bool is_the_models_fault(const comparison *c, gguf_error *err) {
    return c->device->finish(c->device, err) && err->status != GGUF_ERR_IO && err->status != GGUF_ERR_MEMORY;
}

static bool run_both(comparison *c, quant_precision precision, gguf_error *err) {
    diff_stream *out = c->result;
    run_score_request request = { c->models[1],
                                  c->models[0],
                                  .chunks = &c->chunks,
                                  .precision = precision,
                                  .label = "running both",
                                  .sweep = sweep_both,
                                  .context = c };
    out->is_scored = run_measure(&request, &out->score, err);
    if (out->is_scored) return true;
    if (!is_the_models_fault(c, err)) return false;
    gguf_note(c->env, "there is no KLD: %s%s%s", err->file, err->file[0] ? ": " : "", err->what);
    return c->has_begun || sweep_without_scoring(c, &request, err) || is_the_models_fault(c, err);
}

bool diff_compare_streams(gguf_source *a, gguf_source *b, const diff_stream_request *request,
                          diff_stream *out, const gguf_env *env, gguf_error *err) {
    comparison c = { .env = env, .result = out };
    *out = (diff_stream){ .threshold = request->threshold };
    bool ok = (c.models[0] = run_model_open(a, env, err)) && (c.models[1] = run_model_open(b, env, err)) &&
              cut_text(&c, request->text, err) && check_comparable(&c, err);
    if (ok) out->depth_count = 1 + GGUF_MIN(c.models[0]->hp.layers, c.models[1]->hp.layers);
    ok = ok && (out->depths = gguf_alloc(out->depth_count, sizeof *out->depths, err)) &&
         (c.device = run_device_create(env, request->precision, 0, 0, err)) &&
         run_both(&c, request->precision, err);
    if (c.device) c.device->destroy(c.device);
    free(c.chunks.tokens);
    run_model_close(c.models[0]);
    run_model_close(c.models[1]);
    return ok;
}

void diff_stream_free(diff_stream *stream) { free(stream->depths); }

double diff_drift_of(const diff_depth *depth) {
    return depth->is_broken[0] || depth->is_broken[1] ? NAN : diff_relative(&depth->sums);
}

int diff_first_divergent_layer(const diff_stream *stream) {
    for (size_t depth = 0; depth < stream->depth_count; depth++) {
        double drift = diff_drift_of(&stream->depths[depth]);
        if (isnan(drift) || (depth && drift > stream->threshold)) return depth ? (int)depth - 1 : 0;
    }
    return GGUF_NO_LAYER;
}
