/* Prompts and replies, for people and as JSON. */
#include <math.h>

#include "gpu/report.h"
#include "libgguf/support/show.h"
#include "run/cli/gguf-run/job.h"

void json_put_ids(json_writer *json, const char *name, token_list list) {
    json_begin_array(json, name);
    for (size_t i = 0; i < list.count; i++) json_put_int(json, NULL, list.ids[i]);
    json_end_array(json);
}

/* An image's rows show as in transformers. */
static void put_prompt_ids(const job *self, json_writer *json, const char *name, token_list prompt) {
    int32_t row = self->pictures.count ? run_vision_row_token(&self->pictures.vision, self->tok) : 0;
    json_begin_array(json, name);
    for (size_t i = 0; i < prompt.count; i++)
        json_put_int(json, NULL, run_is_image(prompt.ids[i]) ? row : prompt.ids[i]);
    json_end_array(json);
}

void print_piece(gguf_str piece) {
    show_data(stdout, piece);
    fflush(stdout);
}

void print_prompt(const job *self, const token_list *prompt, const gguf_buffer *text) {
    if (self->app->json) {
        json_writer json = { .stream = stdout };
        json_begin_object(&json, NULL);
        if (text) json_put_str(&json, "prompt", (gguf_str){ text->data, text->size });
        put_prompt_ids(self, &json, "prompt_tokens", *prompt);
        json_end_object(&json);
        return;
    }
    if (text) print_piece((gguf_str){ text->data, text->size });
    if (self->o->tokenize) put_prompt_ids(self, &(json_writer){ .stream = stdout }, NULL, *prompt);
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

static void put_candidate(json_writer *json, const tokenizer *tok, run_candidate candidate) {
    json_put_int(json, "token", candidate.token);
    if (tok) put_spelling(json, "text", tok, candidate.token);
    json_put_real(json, "probability", exp((double)candidate.logit));
}

static void put_steps(json_writer *json, const run_reply *reply) {
    size_t width = 1 + reply->rules->top_count;
    json_begin_array(json, "top_probs");
    for (size_t step = 0; step < reply->steps; step++) {
        json_begin_object(json, NULL);
        put_candidate(json, reply->rules->tok, reply->logprobs[step * width]);
        json_begin_array(json, "top");
        for (size_t i = 1; i < width; i++) {
            json_begin_object(json, NULL);
            put_candidate(json, reply->rules->tok, reply->logprobs[step * width + i]);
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
        printf("%s %5.1f%% ", i % width == 1 ? "  |" : " ", 100 * exp((double)reply->logprobs[i].logit));
        put_spelling(&(json_writer){ .stream = stdout }, NULL, reply->rules->tok, reply->logprobs[i].token);
        if (i % width == width - 1) putchar('\n');
    }
}

static void put_reply(const job *self, json_writer *json, const run_reply *reply) {
    static const char *const endings[] = {
        [RUN_AT_STOP_TOKEN] = "stop_token", [RUN_AT_STOP_STRING] = "stop_string", [RUN_AT_LENGTH] = "length",
        [RUN_AT_FULL_CONTEXT] = "context",  [RUN_INTERRUPTED] = "interrupt",
    };
    put_prompt_ids(self, json, "prompt_tokens", (token_list){ reply->history.ids, reply->prompt_count });
    json_put_ids(json, "tokens", run_reply_tokens(reply));
    json_put_str(json, "text", (gguf_str){ reply->text.data, reply->text.size });
    json_put_text(json, "ended_by", endings[reply->ending]);
    json_put_uint(json, "cached_tokens", reply->cached_count);
    if (reply->rules->top_count) put_steps(json, reply);
}

static double acceptance_of(const run_draft_counts *counts) {
    return (double)counts->accepted / (double)GGUF_MAX(counts->guessed, 1);
}

static void put_draft(json_writer *json, const run_draft_counts *counts) {
    json_begin_object(json, "draft");
    json_put_uint(json, "guessed", counts->guessed);
    json_put_uint(json, "accepted", counts->accepted);
    json_put_real(json, "acceptance_rate", acceptance_of(counts));
    json_put_uint(json, "passes", counts->passes);
    json_end_object(json);
}

static void print_json(const job *self, const run_reply *replies, size_t count, run_rates rates) {
    json_writer json = { .stream = stdout };
    json_begin_object(&json, NULL);
    if (self->o->several) {
        json_begin_array(&json, "replies");
        for (size_t i = 0; i < count; i++) {
            json_begin_object(&json, NULL);
            put_reply(self, &json, &replies[i]);
            json_end_object(&json);
        }
        json_end_array(&json);
    } else {
        put_reply(self, &json, replies);
    }
    json_put_real(&json, "prompt_per_second", rates.prompt_per_second);
    json_put_real(&json, "tokens_per_second", rates.tokens_per_second);
    if (self->o->draft) put_draft(&json, &self->generator.draft_counts);
    if (self->o->profile) put_profile(&json, self->generator.settings.profile);
    gpu_json(self->app->env.gpu, &json);
    json_end_object(&json);
}

/* A lone reply's text has been printed as it came. */
static void print_text(const job *self, const run_reply *reply, size_t index) {
    if (self->o->several) {
        printf("%s[%zu] ", index ? "\n" : "", index + 1);
        print_piece((gguf_str){ reply->text.data, reply->text.size });
    }
    if (!self->tok)
        json_put_ids(&(json_writer){ .stream = stdout }, NULL, run_reply_tokens(reply));
    else if (reply->text.size || self->o->interactive || self->o->several)
        putchar('\n');
    print_steps(reply);
}

static void print_speeds(const job *self, const run_reply *replies, size_t count, run_rates rates) {
    size_t read = 0, generated = 0;
    for (const run_reply *reply = replies; reply < replies + count; reply++) {
        read += reply->prompt_count - reply->cached_count;
        generated += run_reply_tokens(reply).count;
    }
    fprintf(stderr, "prompt: %zu tokens, %.1f tokens/s; generated: %zu tokens, %.1f tokens/s\n", read,
            rates.prompt_per_second, generated, rates.tokens_per_second);
    const run_draft_counts *counts = &self->generator.draft_counts;
    if (self->o->draft)
        fprintf(stderr, "draft: %zu of %zu guesses accepted (%.1f%%), in %zu passes of the model\n",
                counts->accepted, counts->guessed, 100 * acceptance_of(counts), counts->passes);
}

static void note_full_context(const job *self, const run_reply *replies, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (replies[i].ending != RUN_AT_FULL_CONTEXT) continue;
        char what[48] = "the text ends here";
        if (self->o->several) snprintf(what, sizeof what, "reply %zu is cut short", i + 1);
        gguf_note(&self->app->env, "the context of %zu tokens is full, so %s; -c sets its size",
                  replies[i].history.count, what);
    }
}

void print_replies(const job *self, const run_reply *replies, size_t count, run_rates rates) {
    const cli *app = self->app;
    if (app->json) print_json(self, replies, count, rates);
    for (size_t i = 0; !app->json && i < count; i++) print_text(self, &replies[i], i);
    if (!app->json && self->o->profile) print_profile(self->generator.settings.profile);
    fflush(stdout);
    note_full_context(self, replies, count);
    if (!app->json && !app->quiet) print_speeds(self, replies, count, rates);
}

void print_reply(const job *self, const run_reply *reply) {
    print_replies(self, reply, 1, (run_rates){ reply->prompt_per_second, reply->tokens_per_second });
}
