#include "run/generate.h"

#include "libgguf/support/platform.h"

enum { OPEN_ENDED_TOKENS = 4096 }; /* A model's own context may need a cache of many gigabytes. */

static size_t context_of(const run_generator *g) { return g->context ? g->context : g->model->hp.context; }

static bool check_prompt(const run_generator *g, size_t count, gguf_error *err) {
    if (!count) return gguf_fail(err, GGUF_ERR_ARGUMENT, "the prompt has no tokens; give one with -p");
    return count <= context_of(g) ||
           gguf_fail(err, GGUF_ERR_ARGUMENT,
                     "the prompt has %zu tokens, and the context only %zu; shorten it%s", count,
                     context_of(g),
                     run_model_check_positions(g->model, count, &(gguf_error){ 0 }) ? ", or raise -c" : "");
}

/* Leaves in the cache only tokens that the prompt starts with, and room for `positions`. */
static bool reuse_cache(run_generator *g, const token_list *prompt, size_t positions, gguf_error *err) {
    size_t shared = 0;
    while (shared < g->cached.count && shared + 1 < prompt->count &&
           g->cached.ids[shared] == prompt->ids[shared])
        shared++;
    if (g->sequence && shared == g->cached.count && positions <= g->room) return true;
    run_sequence_destroy(g->sequence);
    g->cached.count = 0;
    g->room = g->expects_more ? GGUF_MIN(positions + OPEN_ENDED_TOKENS, context_of(g)) : positions;
    return (g->sequence = run_sequence_create(g->model, g->room, g->precision, err)) != NULL;
}

static bool write_logits(void *context, size_t position, const float *logits, size_t count, gguf_error *err) {
    const run_generator *g = context;
    size_t row_bytes = g->model->hp.vocabulary * sizeof(float);
    return gguf_outfile_write(g->logits, (uint64_t)position * row_bytes, logits, count * row_bytes, err);
}

/* Runs the tokens of `history` that the cache lacks, and returns the logits after the last. */
static float *catch_up(run_generator *g, const token_list *history, run_logits_handler *handler,
                       gguf_error *err) {
    size_t first = g->cached.count;
    for (size_t i = first; i < history->count; i++)
        if (!token_list_append(&g->cached, history->ids[i], err)) return NULL;
    return run_sequence_append(g->sequence, history->ids + first, history->count - first, handler, g, err);
}

static bool continue_from(float *logits, run_generator *g, run_reply *reply, gguf_error *err) {
    size_t passes = 0;
    double started = gguf_platform_seconds();
    while (!reply->ending) {
        if (!run_reply_step(reply, &g->sampler, logits, g->model->hp.vocabulary, err)) return false;
        if (!reply->ending && g->interrupted && *g->interrupted) run_reply_end(reply, RUN_INTERRUPTED);
        if (reply->ending) break;
        if (!(logits = catch_up(g, &reply->history, NULL, err))) return false;
        passes++;
    }
    reply->tokens_per_second = passes ? (double)passes / (gguf_platform_seconds() - started) : 0;
    return true;
}

bool run_generate(run_generator *g, const token_list *prompt, run_reply *reply, gguf_error *err) {
    *reply = (run_reply){ 0 };
    if (!check_prompt(g, prompt->count, err)) return false;
    size_t left = context_of(g) - prompt->count;
    size_t most =
        GGUF_MIN(!g->context && g->most_tokens == SIZE_MAX ? OPEN_ENDED_TOKENS : g->most_tokens, left);
    if (!run_reply_begin(reply, &g->rules, prompt, most, err) ||
        !reuse_cache(g, prompt, prompt->count + most, err))
        return false;

    reply->cached_count = g->cached.count;
    double started = gguf_platform_seconds();
    float *logits = catch_up(g, prompt, g->logits ? write_logits : NULL, err);
    reply->prompt_per_second =
        (double)(prompt->count - reply->cached_count) / (gguf_platform_seconds() - started);
    if (!logits || !continue_from(logits, g, reply, err)) return false;
    if (reply->ending == RUN_AT_LENGTH && most < g->most_tokens) reply->ending = RUN_AT_FULL_CONTEXT;
    return true;
}

void run_generator_free(run_generator *g) {
    run_sequence_destroy(g->sequence);
    run_sampler_free(&g->sampler);
    free(g->cached.ids);
}
