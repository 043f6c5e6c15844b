#include "run/model/chunks.h"

#include <inttypes.h>
#include <stdio.h>

#include "run/text/pairs/rankings.h"

/* Of the text's first `size` bytes. */
static bool encode_start(const tokenizer *tok, const run_text *text, size_t size, token_list *tokens,
                         gguf_error *err) {
    tokens->count = 0;
    return tokenizer_encode_ranges(tok, (gguf_str){ text->text.data, size }, text->plain, text->plain_count,
                                   TOKENIZER_ADD_BOS | (text->parse_special ? TOKENIZER_PARSE_SPECIAL : 0),
                                   tokens, err);
}

/* A text may be far longer than the chunks that are wanted. A cut changes only the tokens just before it, so
 * a start that gives many more than `needed` will do. */
static bool encode_enough(const tokenizer *tok, const run_text *text, size_t needed, token_list *tokens,
                          gguf_error *err) {
    enum { SPARE_TOKENS = 4096, USUAL_TOKEN_BYTES = 8 };
    gguf_str whole = text->text;
    if (whole.size && whole.data[whole.size - 1] == '\n') whole.size--;
    for (size_t size = USUAL_TOKEN_BYTES * (needed + SPARE_TOKENS); needed && size < whole.size; size *= 2) {
        if (!encode_start(tok, text, gguf_utf8_valid_prefix(whole.data, size), tokens, err)) return false;
        if (tokens->count >= needed + SPARE_TOKENS) return true;
    }
    return encode_start(tok, text, whole.size, tokens, err);
}

/* A passage starts after the tokens of the text before it, give or take one. `before` is scratch. */
static bool place_labels(const tokenizer *tok, const run_text *text, size_t needed, token_list *before,
                         run_chunks *chunks, gguf_error *err) {
    size_t skipped = text->skip * chunks->length;
    chunks->labels = text->labels;
    for (size_t i = 1; i < text->labels.passage_count; i++) {
        size_t *start = &chunks->labels.passages[i].start;
        if ((!needed || before->count < needed) &&
            !encode_start(tok, text, GGUF_MIN(*start, text->text.size), before, err))
            return false;
        *start = GGUF_MAX(before->count, skipped) - skipped;
    }
    return true;
}

static bool tokenize(const run_text *text, const run_model *model, token_list *tokens, run_chunks *chunks,
                     int32_t *eos, gguf_error *err) {
    tokenizer *tok = tokenizer_open(model->source, err);
    if (!tok) return false;
    gguf_str marker = text->parse_special ? (gguf_str){ 0 } : tokenizer_find_marker(tok, text->text);
    if (marker.data)
        gguf_note(model->env,
                  "%s holds special tokens such as %.*s, which are read as plain text; add --parse-special "
                  "to read them as tokens",
                  text->name, (int)marker.size, marker.data);
    chunks->bos = tokenizer_added_bos(tok);
    *eos = model->hp.only_embeds ? tokenizer_added_eos(tok) : -1;
    size_t needed = text->most ? (text->skip + text->most) * chunks->length : 0;
    bool ok =
        place_labels(tok, text, needed, tokens, chunks, err) && encode_enough(tok, text, needed, tokens, err);
    tokenizer_close(tok);
    return ok;
}

static bool make_pairs(const pair_format *format, const run_text *text, size_t needed, size_t *length,
                       token_list *pairs, gguf_error *err) {
    if (text->has_queries) return rankings_builtin(format, length, pairs, err);
    token_list tokens = { 0 };
    bool ok = encode_enough(format->tok, &(run_text){ text->text }, needed * *length, &tokens, err) &&
              rankings_of_text(format, tokens, length, pairs, err);
    free(tokens.ids);
    return ok;
}

static bool cut_pairs(run_chunks *chunks, const run_text *text, const run_model *model, gguf_error *err) {
    size_t skip = gguf_round_up(text->skip, RANKED_DOCUMENTS),
           most = gguf_round_up(text->most, RANKED_DOCUMENTS);
    pair_format format = { 0 };
    token_list pairs = { 0 };
    tokenizer *tok = tokenizer_open(model->source, err);
    bool ok = tok && pair_format_open(&format, tok, err);
    size_t length = text->length
                        ? text->length
                        : GGUF_MIN(format.frame_tokens + RANKED_USUAL_TOKENS, model->hp.longest_text);
    ok = ok && run_model_check_positions(model, length, err) &&
         pair_format_check_length(&format, length, err) &&
         make_pairs(&format, text, most ? skip + most : 0, &length, &pairs, err) &&
         (pairs.count / length > skip ||
          gguf_fail(err, GGUF_ERR_ARGUMENT, "the text makes only %zu pairs; skip fewer",
                    pairs.count / length));
    pair_format_close(&format);
    tokenizer_close(tok);
    if (!ok) {
        free(pairs.ids);
        return gguf_fail_in_file(err, text->name);
    }
    size_t count = GGUF_MIN(pairs.count / length - skip, most ? most : SIZE_MAX);
    *chunks = (run_chunks){ memmove(pairs.ids, pairs.ids + skip * length, count * length * sizeof *pairs.ids),
                            length, count, .bos = -1 };
    return true;
}

bool run_chunks_cut(run_chunks *chunks, const run_text *text, const run_model *model, gguf_error *err) {
    token_list tokens = { 0 };
    int32_t eos = -1;
    size_t length = text->length ? text->length : GGUF_MIN(RUN_USUAL_LENGTH, model->hp.longest_text);
    *chunks = (run_chunks){ .length = length };
    if (gguf_is_reranker(&model->hp)) return cut_pairs(chunks, text, model, err);
    bool ok =
        run_model_check_positions(model, length, err) && tokenize(text, model, &tokens, chunks, &eos, err);
    if (ok && tokens.count / length <= text->skip)
        ok = gguf_fail(
            err, GGUF_ERR_ARGUMENT,
            "the text has %zu tokens, and at least %zu are needed; give a longer text or a smaller -c",
            tokens.count, (text->skip + 1) * length);
    if (!ok) {
        free(tokens.ids);
        return gguf_fail_in_file(err, text->name);
    }
    if (length > model->hp.context)
        gguf_note(model->env,
                  "chunks of %zu tokens are longer than the %" PRIu32 " that the model was trained on",
                  length, model->hp.context);
    chunks->count = tokens.count / length - text->skip;
    if (text->most) chunks->count = GGUF_MIN(chunks->count, text->most);
    chunks->tokens =
        memmove(tokens.ids, tokens.ids + text->skip * length, chunks->count * length * sizeof *tokens.ids);
    /* An encoder only ever sees texts between its two markers. */
    for (size_t i = 1; eos >= 0 && i <= chunks->count; i++) chunks->tokens[i * length - 1] = eos;
    return true;
}

bool run_chunks_embed(run_work *work, const run_chunks *chunks, size_t first, size_t count, run_array states,
                      gguf_error *err) {
    int32_t *tokens = gguf_alloc(chunks->length, sizeof *tokens, err);
    bool ok = tokens != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        run_array own = run_array_at(states, i * run_chunk_floats(chunks, work->model));
        if (own.kept) own.host = states.host; /* They only pass through, so the other pages stay untouched. */
        memcpy(tokens, chunks->tokens + (first + i) * chunks->length, chunks->length * sizeof *tokens);
        if (chunks->bos >= 0) tokens[0] = chunks->bos;
        ok = run_embed(work, tokens, &(run_span){ .tokens = chunks->length }, 1, own, err);
    }
    free(tokens);
    return ok && run_finish(work, err);
}

/* Progress counts only what has been waited for. But a wait drains a GPU's queue, and a layer that the GPU
 * does not keep would cross the bus again. */
static size_t chunks_between_waits(const run_work *work, size_t count) {
    enum { BATCHES = 64 };
    if (work->device->is_host) return 1;
    return run_layer_is_at_hand(work) ? GGUF_MAX(work->batch / work->positions, 1) * BATCHES : count;
}

bool run_chunks_layer(run_work *work, const run_chunks *chunks, size_t count, int layer,
                      const run_weights *weights, run_array states, gguf_error *err) {
    const run_model *model = work->model;
    size_t length = chunks->length, layers = model->hp.layers, done = (size_t)layer;
    char detail[32];
    snprintf(detail, sizeof detail, "layer %d of %zu", layer + 1, layers);
    for (size_t first = 0, most = chunks_between_waits(work, count); first < count; first += most) {
        run_sequences some = { chunks->tokens + first * length, length, GGUF_MIN(most, count - first),
                               chunks->unread };
        run_array own = run_array_at(states, first * run_chunk_floats(chunks, model));
        if (!run_layer_sequences(work, layer, weights, &some, own, err)) return false;
        run_prefetch_layer(work, layer + 1);
        if (!run_check_layer(work, layer, weights, own, some.count * length, err)) return false;
        gguf_progress_advance(model->env,
                              some.count * (length * (done + 1) / layers - length * done / layers), detail);
    }
    return true;
}

/* A GPU is so quick that the weights' way there counts, until the states are as large. */
size_t run_chunks_usual_group(const run_model *model, const run_chunks *chunks) {
    if (!model->env->gpu) return GGUF_MIN(RUN_USUAL_GROUP, chunks->count);
    uint64_t bytes = GGUF_MAX(model->layer_bytes, 512 * GGUF_MIB),
             group = gguf_div_up(bytes, run_chunk_floats(chunks, model) * sizeof(float));
    return (size_t)GGUF_MIN(gguf_round_up(group, run_sequences_at_once(model, chunks->length)),
                            chunks->count);
}

size_t run_chunks_group(const run_model *model, const run_chunks *chunks, uint64_t fixed, uint64_t each,
                        gguf_error *err) {
    size_t usual = run_chunks_usual_group(model, chunks),
           at_once = GGUF_MAX(GGUF_MIN(run_sequences_at_once(model, chunks->length), usual), 1),
           batches = gguf_env_fit(model->env, fixed, at_once * each, gguf_div_up(usual, at_once), err);
    return GGUF_MIN(batches * at_once, usual);
}

bool run_chunks_sweep(run_work *work, const run_chunks *chunks, size_t first, size_t count, run_array states,
                      gguf_error *err) {
    run_chunks group = run_chunks_from(chunks, first);
    if (!run_chunks_embed(work, chunks, first, count, states, err)) return false;
    for (int layer = 0; layer < (int)work->model->hp.layers; layer++) {
        const run_weights *weights = run_layer_weights(work, layer, err);
        if (!weights || !run_chunks_layer(work, &group, count, layer, weights, states, err)) return false;
    }
    return true;
}
