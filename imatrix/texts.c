#include "imatrix/texts.h"

#include "imatrix/text_kinds.h"
#include "imatrix/text_mix.h"
#include "libgguf/support/embed.h"
#include "run/text/pairs/rankings.h"

GGUF_EMBED_TEXT(ggufkit_verification_text, "imatrix/texts/verification.txt");

/* For calibration, this is only the text of version 0.1.0. */
static void take_builtin(builtin_text purpose, run_text *text) {
    bool calibrates = purpose == TEXT_CALIBRATION;
    text->name = calibrates ? "the built-in calibration text" : "the built-in verification text";
    text->text = calibrates ? text_mix_first_file() : gguf_str_of(ggufkit_verification_text);
    text->has_queries = !calibrates;
    if (!calibrates) text_label_verification(text->text, &text->labels);
}

static void take_prompt(const chat_prompt *prompt, bool has_markers, run_text *text) {
    text->text = (gguf_str){ prompt->text.data, prompt->text.size };
    if (!has_markers) return;
    text->parse_special = true;
    text->plain = prompt->typed;
    text->plain_count = prompt->typed_count;
}

static run_text text_as_asked(const text_request *request) {
    return (run_text){ .length = request->length,
                       .skip = request->skip,
                       .most = request->max_chunks,
                       .parse_special = request->parse_special };
}

bool text_load(const text_request *request, builtin_text purpose, const gguf_source *source, run_text *text,
               data_set *storage, gguf_sha *sha, gguf_env *env, gguf_error *err) {
    *text = text_as_asked(request);
    if (!request->file_count) {
        take_builtin(purpose, text);
        if (sha) gguf_sha_add(sha, text->text.data, text->text.size);
        return true;
    }
    uint64_t chunks = request->max_chunks ? (uint64_t)request->skip + request->max_chunks : 0;
    data_request data = { .paths = request->files,
                          .path_count = request->file_count,
                          .field = request->field,
                          .tokens = chunks * (request->length ? request->length : RUN_USUAL_LENGTH),
                          .parse_special = request->parse_special,
                          .samples = purpose == TEXT_CALIBRATION && (request->max_chunks || request->skip),
                          .fixes_date = purpose == TEXT_CALIBRATION,
                          .sha = sha,
                          .images = request->images };
    if (!data_set_read(&data, source, storage, env, err)) return false;
    text->name = request->file_count == 1 ? request->files[0] : "the data set";
    take_prompt(&storage->text, storage->has_chats, text);
    if (purpose == TEXT_VERIFICATION) text->labels = storage->labels;
    return true;
}

static bool cut_mix(const text_request *request, const run_model *model, bool uses_template,
                    run_chunks *chunks, gguf_sha *sha, gguf_error *err) {
    chat_prompt mix = { 0 };
    run_text text = text_as_asked(request);
    take_builtin(TEXT_CALIBRATION, &text);
    bool ok = text_mix(model->source, uses_template, &mix, err);
    take_prompt(&mix, true, &text);
    ok = ok && run_chunks_cut(chunks, &text, model, err);
    *sha = gguf_sha_start(GGUF_SHA256);
    if (ok) gguf_sha_add(sha, mix.text.data, mix.text.size);
    if (ok && !request->max_chunks && !request->asks_for_all && request->builtin_tokens) {
        size_t most = gguf_div_up(request->builtin_tokens, chunks->length);
        if (gguf_is_reranker(&model->hp)) most = gguf_round_up(most, RANKED_DOCUMENTS);
        chunks->count = GGUF_MIN(chunks->count, most);
    }
    chat_prompt_free(&mix);
    return ok;
}

static bool cut_text(const text_request *request, builtin_text purpose, const run_model *model,
                     run_chunks *chunks, text_identity *identity, gguf_env *env, gguf_error *err) {
    data_set storage = { 0 };
    run_text text;
    gguf_sha sha = gguf_sha_start(GGUF_SHA256);
    bool is_mix = purpose == TEXT_CALIBRATION && !request->file_count;
    bool is_read = !is_mix && text_load(request, purpose, model->source, &text, &storage,
                                        identity ? &sha : NULL, env, err);
    bool ok = is_read && run_chunks_cut(chunks, &text, model, err);
    if (is_read && !ok && err->status == GGUF_ERR_ARGUMENT && request->images && request->images->count) {
        gguf_note(env, "%s has less text than a chunk, so its images go with the built-in text", text.name);
        is_mix = true;
    }
    /* An embedder or a reranker may still carry the template of the model that it was made from. */
    bool chats = !model->hp.only_embeds && !gguf_is_reranker(&model->hp);
    if (is_mix) ok = cut_mix(request, model, chats, chunks, &sha, err);
    if (ok && identity) *identity = (text_identity){ gguf_sha_digest(sha), sha.size };
    chat_prompt_free(&storage.text);
    return ok;
}

/* Keeps `count` chunks that lie evenly among all. */
static void thin_out(run_chunks *chunks, size_t count) {
    size_t length = chunks->length;
    for (size_t i = 1; i < count; i++)
        memmove(chunks->tokens + i * length, chunks->tokens + i * chunks->count / count * length,
                length * sizeof *chunks->tokens);
    chunks->count = count;
}

/* The built-in text begins with a chat and a short passage of every kind, so its start is a better sample
 * than any. The user's may keep to one subject for long. A reranker's pairs are taken by whole queries. */
bool text_chunks(const text_request *request, builtin_text purpose, const run_model *model,
                 run_chunks *chunks, text_identity *identity, gguf_env *env, gguf_error *err) {
    enum { READ_FOR_EACH_KEPT = 32 };
    if (request->max_chunks || !request->usual_tokens)
        return cut_text(request, purpose, model, chunks, identity, env, err);
    size_t length = request->length ? request->length : GGUF_MIN(RUN_USUAL_LENGTH, model->hp.longest_text),
           wanted = gguf_div_up(request->usual_tokens, length);
    bool spreads = request->file_count && !gguf_is_reranker(&model->hp);
    text_request limited = *request;
    limited.max_chunks = spreads ? READ_FOR_EACH_KEPT * wanted : wanted;
    if (!cut_text(&limited, purpose, model, chunks, identity, env, err)) return false;
    if (spreads && chunks->count > wanted) thin_out(chunks, wanted);
    return true;
}

/* For a second cut of a job's text, whose notes have been given. */
bool text_chunks_untemplated(const text_request *request, const run_model *model, run_chunks *chunks,
                             gguf_error *err) {
    gguf_env silent;
    run_model quiet = run_model_quiet(model, &silent);
    return cut_mix(request, &quiet, false, chunks, &(gguf_sha){ 0 }, err);
}

bool text_chunks_of_0_1(const text_request *request, const run_model *model, run_chunks *chunks,
                        text_identity *identity, gguf_error *err) {
    *chunks = (run_chunks){ 0 };
    if (request->file_count) return true;
    run_text text = text_as_asked(request);
    take_builtin(TEXT_CALIBRATION, &text);
    gguf_sha sha = gguf_sha_start(GGUF_SHA256);
    gguf_sha_add(&sha, text.text.data, text.text.size);
    *identity = (text_identity){ gguf_sha_digest(sha), sha.size };
    gguf_env silent;
    run_model quiet = run_model_quiet(model, &silent);
    return run_chunks_cut(chunks, &text, &quiet, err) || err->status == GGUF_ERR_ARGUMENT;
}

/* Its first chunk. */
static bool cut_builtin(builtin_text purpose, size_t length, const run_model *model, run_chunks *chunks,
                        gguf_error *err) {
    run_text text = { .length = length, .most = 1 };
    take_builtin(purpose, &text);
    return run_chunks_cut(chunks, &text, model, err);
}

/* The verification text is too short to fill the chunk, so it only ends it. calibration.txt before it is
 * context, and is not scored. */
static bool cut_long_chunk(const run_model *model, size_t length, run_chunks *chunk, gguf_error *err) {
    run_chunks end = { 0 };
    bool ok = cut_builtin(TEXT_CALIBRATION, length, model, chunk, err) &&
              cut_builtin(TEXT_VERIFICATION, RUN_USUAL_LENGTH, model, &end, err);
    if (ok) memcpy(chunk->tokens + length - end.length, end.tokens, end.length * sizeof *end.tokens);
    free(end.tokens);
    return ok;
}

bool text_measure_long(const run_model *const *models, size_t count, const run_model *reference,
                       size_t length, quant_precision precision, run_long_score *scores, gguf_error *err) {
    run_chunks chunk = { 0 };
    run_score_request request = { .model = models[0],
                                  .others = models + 1,
                                  .other_count = count - 1,
                                  .reference = reference,
                                  .chunks = &chunk,
                                  .precision = precision,
                                  .label = "scoring a long context" };
    if (!length)
        gguf_note(reference->env, "%s, so no long context is scored",
                  gguf_is_reranker(&reference->hp) ? "the model is a reranker"
                  : reference->hp.only_embeds      ? "the model only embeds"
                                                   : "the model's context fits a usual chunk");
    bool ok = !length ||
              (cut_long_chunk(reference, length, &chunk, err) && run_measure_long(&request, scores, err));
    free(chunk.tokens);
    return ok;
}
