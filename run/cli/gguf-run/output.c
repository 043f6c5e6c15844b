/* Prompts and replies, for people and as JSON. */
#include <math.h>

#include "libgguf/support/json_writer.h"
#include "run/cli/gguf-run/job.h"

static void put_ids(json_writer *json, const char *name, token_list list) {
    json_begin_array(json, name);
    for (size_t i = 0; i < list.count; i++) json_put_int(json, NULL, list.ids[i]);
    json_end_array(json);
}

static void print_ids(token_list list) { put_ids(&(json_writer){ .stream = stdout }, NULL, list); }

void print_piece(gguf_str piece) {
    fwrite(piece.data, 1, piece.size, stdout);
    fflush(stdout);
}

void print_prompt(const job *self, const token_list *prompt, const gguf_buffer *text) {
    if (self->app->json) {
        json_writer json = { .stream = stdout };
        json_begin_object(&json, NULL);
        if (text) json_put_str(&json, "prompt", (gguf_str){ text->data, text->size });
        put_ids(&json, "prompt_tokens", *prompt);
        json_end_object(&json);
        return;
    }
    if (text) print_piece((gguf_str){ text->data, text->size });
    if (self->o->tokenize) print_ids(*prompt);
}

/* A token's text as a JSON string, in which spaces and newlines show; its id if there is no tokenizer. */
static void put_spelling(json_writer *json, const char *name, const tokenizer *tok, int32_t token) {
    gguf_buffer text = { 0 };
    if (tok)
        tokenizer_spell(tok, token, &text);
    else
        gguf_buffer_printf(&text, "%d", (int)token);
    json_put_str(json, name, (gguf_str){ text.data ? text.data : "", text.size });
    gguf_buffer_free(&text);
}

static void put_odds(json_writer *json, const tokenizer *tok, run_candidate odds) {
    json_put_int(json, "token", odds.token);
    if (tok) put_spelling(json, "text", tok, odds.token);
    json_put_real(json, "probability", exp((double)odds.logit));
}

static void put_steps(json_writer *json, const run_reply *reply) {
    size_t width = 1 + reply->rules->top_count;
    json_begin_array(json, "top_probs");
    for (size_t step = 0; step < reply->steps; step++) {
        json_begin_object(json, NULL);
        put_odds(json, reply->rules->tok, reply->odds[step * width]);
        json_begin_array(json, "top");
        for (size_t i = 1; i < width; i++) {
            json_begin_object(json, NULL);
            put_odds(json, reply->rules->tok, reply->odds[step * width + i]);
            json_end_object(json);
        }
        json_end_array(json);
        json_end_object(json);
    }
    json_end_array(json);
}

static void print_steps(const run_reply *reply) {
    size_t width = 1 + reply->rules->top_count;
    for (size_t i = 0; i < reply->steps * width; i++) {
        if (i % width == 0) printf("%4zu", i / width + 1);
        printf("%s %5.1f%% ", i % width == 1 ? "  |" : " ", 100 * exp((double)reply->odds[i].logit));
        put_spelling(&(json_writer){ .stream = stdout }, NULL, reply->rules->tok, reply->odds[i].token);
        if (i % width == width - 1) putchar('\n');
    }
}

static void print_json(const run_reply *reply) {
    static const char *const endings[] = {
        [RUN_AT_STOP_TOKEN] = "stop_token", [RUN_AT_STOP_STRING] = "stop_string", [RUN_AT_LENGTH] = "length",
        [RUN_AT_FULL_CONTEXT] = "context",  [RUN_INTERRUPTED] = "interrupt",
    };
    json_writer json = { .stream = stdout };
    json_begin_object(&json, NULL);
    put_ids(&json, "prompt_tokens", (token_list){ reply->history.ids, reply->prompt_count });
    put_ids(&json, "tokens", run_reply_tokens(reply));
    json_put_str(&json, "text", (gguf_str){ reply->text.data, reply->text.size });
    json_put_text(&json, "ended_by", endings[reply->ending]);
    json_put_uint(&json, "cached_tokens", reply->cached_count);
    json_put_real(&json, "prompt_per_second", reply->prompt_per_second);
    json_put_real(&json, "tokens_per_second", reply->tokens_per_second);
    if (reply->rules->top_count) put_steps(&json, reply);
    json_end_object(&json);
}

void print_reply(const job *self, const run_reply *reply) {
    const cli *app = self->app;
    token_list tokens = run_reply_tokens(reply);
    if (app->json)
        print_json(reply);
    else if (!self->tok)
        print_ids(tokens);
    else if (reply->text.size || self->o->interactive)
        putchar('\n');
    if (!app->json) print_steps(reply);
    fflush(stdout);
    if (reply->ending == RUN_AT_FULL_CONTEXT)
        gguf_note(&app->env, "the context of %zu tokens is full, so the text ends here; -c sets its size",
                  reply->history.count);
    if (!app->json && !app->quiet)
        fprintf(stderr, "prompt: %zu tokens, %.1f tokens/s; generated: %zu tokens, %.1f tokens/s\n",
                reply->prompt_count - reply->cached_count, reply->prompt_per_second, tokens.count,
                reply->tokens_per_second);
}
