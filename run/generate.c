#include "run/generate.h"

#include "libgguf/support/platform.h"

enum { OPEN_ENDED_TOKENS = 4096 }; /* A model's own context may need a cache of many gigabytes. */

typedef struct {
    gguf_outfile *file;
    size_t row_bytes;
} logits_sink;

static bool write_logits(void *context, size_t position, const float *logits, size_t count, gguf_error *err) {
    const logits_sink *sink = context;
    return gguf_outfile_write(sink->file, (uint64_t)position * sink->row_bytes, logits,
                              count * sink->row_bytes, err);
}

/* Passes on the text from `*shown`, but for a character that the next token may complete. */
static void show_text(const run_generation *g, const gguf_buffer *text, size_t *shown, bool is_last) {
    size_t end = text->size;
    for (size_t back = 1; !is_last && back <= 3 && back <= end - *shown; back++) {
        unsigned char byte = (unsigned char)text->data[end - back];
        if (byte < 0xC0) continue;
        if (!gguf_utf8_valid_prefix(text->data + end - back, back)) end -= back;
        break;
    }
    if (g->on_text && end > *shown) g->on_text((gguf_str){ text->data + *shown, end - *shown });
    *shown = end;
}

static bool continue_from(float *logits, run_sequence *sequence, size_t vocabulary, size_t most,
                          run_generation *g, run_reply *reply, gguf_error *err) {
    size_t shown = 0, steps = 0;
    double started = gguf_platform_seconds();
    while (reply->tokens.count < most) {
        int32_t token = run_sample(&g->sampler, logits, vocabulary);
        if (g->tok && tokenizer_is_stop(g->tok, token)) break;
        if (g->tok) tokenizer_decode(g->tok, token, &reply->text);
        if (!token_list_append(&reply->tokens, token, err)) return false;
        show_text(g, &reply->text, &shown, false);
        if (reply->tokens.count == most) break;
        if (!(logits = run_sequence_append(sequence, &token, 1, NULL, NULL, err))) return false;
        steps++;
    }
    reply->tokens_per_second = steps ? (double)steps / (gguf_platform_seconds() - started) : 0;
    show_text(g, &reply->text, &shown, true);
    return gguf_buffer_finish(&reply->text, err);
}

bool run_generate(run_model *model, run_generation *g, run_reply *reply, gguf_error *err) {
    size_t prompt = g->prompt->count, context = g->context ? g->context : model->hp.context;
    *reply = (run_reply){ 0 };
    if (!prompt) return gguf_fail(err, GGUF_ERR_ARGUMENT, "the prompt has no tokens; give one with -p");
    if (prompt > context)
        return gguf_fail(err, GGUF_ERR_ARGUMENT,
                         "the prompt has %zu tokens, and the context only %zu; shorten it%s", prompt, context,
                         run_model_check_positions(model, prompt, &(gguf_error){ 0 }) ? ", or raise -c" : "");
    if (!g->context && g->most_tokens == SIZE_MAX) context = GGUF_MIN(context, prompt + OPEN_ENDED_TOKENS);
    size_t most = GGUF_MIN(g->most_tokens, context - prompt);

    run_sequence *sequence = run_sequence_create(model, prompt + most, g->precision, err);
    if (!sequence) return false;
    logits_sink sink = { g->logits, model->hp.vocabulary * sizeof(float) };
    double started = gguf_platform_seconds();
    float *logits =
        run_sequence_append(sequence, g->prompt->ids, prompt, g->logits ? write_logits : NULL, &sink, err);
    reply->prompt_per_second = (double)prompt / (gguf_platform_seconds() - started);
    bool ok = logits && continue_from(logits, sequence, model->hp.vocabulary, most, g, reply, err);
    if (ok && reply->tokens.count == most && most < g->most_tokens)
        gguf_note(model->env, "the context of %zu tokens is full, so the text ends here", context);
    run_sequence_destroy(sequence);
    return ok;
}

void run_reply_free(run_reply *reply) {
    free(reply->tokens.ids);
    gguf_buffer_free(&reply->text);
}
