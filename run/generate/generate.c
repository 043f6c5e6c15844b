#include "run/generate/generate.h"

#include "libgguf/support/platform.h"

enum { LONG_REPLY = 4096 }; /* A reply of no set length is expected to end within this. */

static size_t context_of(const run_generator *g) { return g->context ? g->context : g->model->hp.context; }

bool run_generator_check(const run_generator *g, size_t count, gguf_error *err) {
    if (!count) return gguf_fail(err, GGUF_ERR_ARGUMENT, "the prompt has no tokens; give one with -p");
    return count <= context_of(g) ||
           gguf_fail(err, GGUF_ERR_ARGUMENT,
                     "the prompt has %zu tokens, and the context only %zu; shorten it%s", count,
                     context_of(g),
                     run_model_check_positions(g->model, count, &(gguf_error){ 0 }) ? ", or raise -c" : "");
}

/* Checks that the prompt fits the context, and limits the reply to what is left of that. */
static bool begin_reply(const run_generator *g, const token_list *prompt, run_reply *reply, gguf_error *err) {
    *reply = (run_reply){ 0 };
    return run_generator_check(g, prompt->count, err) &&
           run_model_check_tokens(g->model, prompt->ids, prompt->count, err) &&
           run_reply_begin(reply, &g->rules, prompt, GGUF_MIN(g->max_tokens, context_of(g) - prompt->count),
                           err);
}

static void end_reply(const run_generator *g, run_reply *reply) {
    if (reply->ending == RUN_AT_LENGTH && reply->max_tokens < g->max_tokens)
        reply->ending = RUN_AT_FULL_CONTEXT;
}

static void close_runner(run_generator *g) {
    run_draft_destroy(g->draft);
    run_scheduler_free(&g->scheduler);
    run_runner_destroy(g->runner);
    g->draft = NULL;
    g->runner = NULL;
}

/* For so many prompts at once, of up to `longest` tokens. A runner with room for the images is kept. */
static bool open_runner(run_generator *g, size_t longest, size_t parallel, gguf_error *err) {
    if (g->runner && g->runner->work->batch < run_least_batch(g->model)) close_runner(g);
    if (g->runner) return true;
    run_settings s = g->settings;
    size_t left = context_of(g) - longest, most = GGUF_MIN(g->max_tokens, left);
    bool is_open_ended = g->max_tokens == SIZE_MAX || g->expects_more;
    s.sequences = GGUF_MAX(parallel, g->beams);
    s.context = g->expects_more ? context_of(g) : longest + most;
    s.needed = longest + (is_open_ended ? GGUF_MIN(RUN_SHORT_REPLY, left) : most);
    s.expected = is_open_ended && !g->context ? longest + GGUF_MIN(LONG_REPLY, left) : s.context;
    run_scheduling scheduling = { .parallel = parallel,
                                  .piece = SIZE_MAX,
                                  .expects_more = g->expects_more || parallel > 1,
                                  .continues_replies = g->expects_more };
    return (!s.draft || run_draft_check(g->model, s.draft, err)) &&
           (g->runner = run_runner_create(g->model, &s, err)) &&
           run_scheduler_init(&g->scheduler, g->runner, scheduling, err);
}

static bool write_logits(void *context, size_t position, const float *logits, size_t count, gguf_error *err) {
    const run_generator *g = context;
    size_t row_bytes = g->model->hp.vocabulary * sizeof(float);
    return gguf_outfile_write(g->logits, (uint64_t)position * row_bytes, logits, count * row_bytes, err);
}

static run_request request_for(run_generator *g, run_reply *reply) {
    return (run_request){ .reply = reply,
                          .sampler = { g->sampling, g->random },
                          .context =
                              g->expects_more ? context_of(g) : reply->prompt_count + reply->max_tokens,
                          .on_logits = g->logits ? write_logits : NULL,
                          .owner = g };
}

static bool has_succeeded(const run_request *request, gguf_error *err) {
    if (request->failure.status) *err = request->failure;
    return !request->failure.status;
}

static double rate_of(run_throughput t) { return t.tokens ? (double)t.tokens / t.seconds : 0; }

static void end_if_interrupted(const run_generator *g, run_reply *reply) {
    if (!reply->ending && g->interrupted && *g->interrupted) run_reply_end(reply, RUN_INTERRUPTED);
}

/* There is one slot, so the draft's sequence is always the request's. */
static bool continue_with_draft(run_generator *g, run_request *request, gguf_error *err) {
    run_reply *reply = request->reply;
    if ((!g->draft && !(g->draft = run_draft_create(g->runner, request->slot->sequence, g->draft_settings,
                                                    g->sampling, err))) ||
        !run_draft_begin(g->draft, err))
        return false;
    run_throughput speed = { -gguf_platform_seconds() };
    for (float *logits = request->logits;; speed.tokens++) {
        if (!logits || !run_reply_step(reply, &request->sampler, logits, g->model->hp.vocabulary, err))
            return false;
        end_if_interrupted(g, reply);
        if (reply->ending) break;
        logits = run_draft_step(g->draft, reply->last_token,
                                reply->max_tokens - run_reply_tokens(reply).count - 1, err);
    }
    speed.seconds += gguf_platform_seconds();
    reply->tokens_per_second = rate_of(speed);
    return run_draft_end(g->draft, &g->draft_counts, err);
}

/* A draft and beams take over once the prompt has been read. */
static bool run_alone(run_generator *g, run_request *request, gguf_error *err) {
    run_scheduler *s = &g->scheduler;
    run_reply *reply = request->reply;
    memset(s->throughputs, 0, sizeof s->throughputs);
    while (!request->is_done && !request->has_logits) {
        if (request->has_read_prompt) end_if_interrupted(g, reply);
        run_scheduler_step(s);
    }
    reply->prompt_per_second = rate_of(s->throughputs[RUN_PROMPT]);
    reply->tokens_per_second = rate_of(s->throughputs[RUN_GENERATED]);
    if (request->is_done) return has_succeeded(request, err);
    return g->beams > 1 ? run_search_beams(g, request->slot->sequence, request->logits, reply, err)
                        : continue_with_draft(g, request, err);
}

bool run_generate(run_generator *g, const token_list *prompt, run_reply *reply, gguf_error *err) {
    if (!begin_reply(g, prompt, reply, err) || !open_runner(g, prompt->count, 1, err)) return false;
    run_request request = request_for(g, reply);
    if ((g->beams > 1 || g->runner->draft) &&
        !(request.logits = gguf_alloc_aligned(g->model->hp.vocabulary, sizeof(float), err)))
        return false;
    run_scheduler_submit(&g->scheduler, &request);
    bool ok = run_alone(g, &request, err);
    run_scheduler_cancel(&g->scheduler, &request);
    end_reply(g, reply);
    g->random = request.sampler.state;
    run_sampler_free(&request.sampler);
    free(request.logits);
    return ok;
}

static bool begin_replies(run_generator *g, const token_list *prompts, run_reply *replies, size_t count,
                          size_t *longest, gguf_error *err) {
    for (size_t i = 0; i < count; i++) {
        *longest = GGUF_MAX(*longest, prompts[i].count);
        if (begin_reply(g, &prompts[i], &replies[i], err)) continue;
        gguf_error cause = *err;
        return gguf_fail(err, cause.status, "prompt %zu: %s", i + 1, cause.what);
    }
    return true;
}

/* A request that is done makes way for the next reply. */
static bool run_replies(run_generator *g, run_request *requests, run_reply *replies, size_t count,
                        gguf_error *err) {
    for (size_t started = 0, ended = 0; ended < count; run_scheduler_step(&g->scheduler))
        for (run_request *r = requests; r < requests + g->scheduler.settings.parallel; r++) {
            if (r->is_done) {
                if (!has_succeeded(r, err)) return false;
                end_reply(g, r->reply);
                run_sampler_free(&r->sampler);
                *r = (run_request){ 0 };
                ended++;
                gguf_progress_advance(g->model->env, 1, NULL);
            }
            if (r->reply || started == count) continue;
            *r = request_for(g, &replies[started]);
            r->sampler.state += started++;
            run_scheduler_submit(&g->scheduler, r);
        }
    return true;
}

bool run_generate_parallel(run_generator *g, const token_list *prompts, run_reply *replies, size_t count,
                           size_t parallel, run_rates *rates, gguf_error *err) {
    size_t longest = 0;
    run_request *requests;
    parallel = GGUF_MIN(parallel, count);
    if (!begin_replies(g, prompts, replies, count, &longest, err) ||
        !open_runner(g, longest, parallel, err) || !(requests = gguf_alloc(parallel, sizeof *requests, err)))
        return false;
    gguf_progress_begin(g->model->env, "generating", count, "replies");
    bool ok = run_replies(g, requests, replies, count, err);
    gguf_progress_end(g->model->env);
    *rates = (run_rates){ rate_of(g->scheduler.throughputs[RUN_PROMPT]),
                          rate_of(g->scheduler.throughputs[RUN_GENERATED]) };
    for (size_t i = 0; i < parallel; i++) {
        run_scheduler_cancel(&g->scheduler, &requests[i]);
        run_sampler_free(&requests[i].sampler);
    }
    free(requests);
    return ok;
}

void run_generator_free(run_generator *g) { close_runner(g); }
