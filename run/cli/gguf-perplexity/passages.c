/* The places where a model and its reference disagree most, as text. */
#include "run/cli/gguf-perplexity/report.h"

/* Writes tokens as one JSON string, in which spaces and newlines show. */
static bool put_tokens(json_writer *json, const char *name, const tokenizer *tok, const int32_t *tokens,
                       size_t count, gguf_error *err) {
    gguf_buffer text = { 0 };
    for (size_t i = 0; i < count; i++) tokenizer_spell(tok, tokens[i], &text);
    bool ok = gguf_buffer_finish(&text, err);
    if (ok) json_put_str(json, name, (gguf_str){ text.data, text.size });
    gguf_buffer_free(&text);
    return ok;
}

static size_t tokens_before(const run_divergence *d, const run_chunks *chunks) {
    return GGUF_MIN(d->target % chunks->length, RUN_PASSAGE_TOKENS);
}

static bool put_top_token(json_writer *json, const char *name, const tokenizer *tok, struct run_top_token top,
                          gguf_error *err) {
    json_begin_object(json, name);
    json_put_int(json, "token", top.token);
    json_put_real(json, "probability", top.probability);
    bool ok = put_tokens(json, "text", tok, &top.token, 1, err);
    json_end_object(json);
    return ok;
}

bool put_passages(json_writer *json, const run_score *score, const run_chunks *chunks, const tokenizer *tok,
                  gguf_error *err) {
    bool ok = true;
    json_begin_array(json, "worst");
    for (const run_divergence *d = score->worst; ok && d < score->worst + score->worst_count; d++) {
        const int32_t *next = chunks->tokens + d->target;
        size_t before = tokens_before(d, chunks);
        json_begin_object(json, NULL);
        json_put_real(json, "kld", d->kld);
        json_put_uint(json, "position", d->target);
        ok = put_tokens(json, "passage", tok, next - before, before, err) &&
             put_tokens(json, "next", tok, next, 1, err) &&
             put_top_token(json, "reference", tok, d->theirs, err) &&
             put_top_token(json, "model", tok, d->ours, err);
        json_end_object(json);
    }
    json_end_array(json);
    return ok;
}

static bool print_tokens(const char *lead, const tokenizer *tok, const int32_t *tokens, size_t count,
                         gguf_error *err) {
    fputs(lead, stdout);
    return put_tokens(&(json_writer){ .stream = stdout }, NULL, tok, tokens, count, err);
}

static bool print_top_token(const char *lead, const tokenizer *tok, struct run_top_token top,
                            gguf_error *err) {
    bool ok = print_tokens(lead, tok, &top.token, 1, err);
    printf(" (%.1f%%)", 100.0 * top.probability);
    return ok;
}

/* Indented, so that Markdown takes it for code and leaves it alone. */
bool print_passages(const run_score *score, const run_chunks *chunks, const tokenizer *tok, gguf_error *err) {
    bool ok = true;
    for (const run_divergence *d = score->worst; ok && d < score->worst + score->worst_count; d++) {
        const int32_t *next = chunks->tokens + d->target;
        size_t before = tokens_before(d, chunks);
        printf("    KLD %.4f at token %zu", d->kld, d->target);
        ok = print_tokens(", after ", tok, next - before, before, err) &&
             print_tokens("\n        the text has ", tok, next, 1, err) &&
             print_top_token("; the reference expects ", tok, d->theirs, err) &&
             print_top_token(", the model ", tok, d->ours, err);
        putchar('\n');
    }
    return ok;
}
