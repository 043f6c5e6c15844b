/* /v1/chat/completions and /v1/completions. Each choice is a request to the model's scheduler. To compare it
 * with another model, a second request there is given the same tokens, and neither goes on until both have
 * their logits. */
#include "run/serve/generation.h"

#include <time.h>

#include "libgguf/arch/text_rules.h"
#include "libgguf/support/random.h"
#include "run/generate/draft.h"

static bool add_other_side(serve_generation *g, const serve_models *models) {
    static const char param[] = "compare_with";
    serve_job *job = g->job;
    serve_model *other =
        serve_models_choose(models, job->request.compare_with, param, SERVE_CHAT, &job->fault);
    if (!other) return false;
    if (other == job->model) return serve_refuse(&job->fault, param, "compare_with must name another model");
    if (other->model->hp.vocabulary != job->model->model->hp.vocabulary ||
        !run_draft_check(job->model->model, other->model, &(gguf_error){ 0 }))
        return serve_refuse(&job->fault, param,
                            "%s and %s have different vocabularies, so they cannot be compared",
                            job->model->name, other->name);
    g->sides[g->side_count++].model = other;
    g->context = GGUF_MIN(g->context, other->context);
    return true;
}

static bool set_rules(serve_generation *g) {
    serve_job *job = g->job;
    serve_request *q = &job->request;
    const serve_model *m = job->model;
    for (size_t i = 0; i < q->sampling.bias_count; i++)
        if (!serve_check_ids(job, "logit_bias", (token_list){ &(int32_t){ q->sampling.biases[i].token }, 1 }))
            return false;
    run_sampling_fill_defaults(&q->sampling, &m->source->keys, &(gguf_env){ 0 });
    if (!q->has_seed) q->sampling.seed = (int64_t)(gguf_random(&job->random) >> 1);
    g->sides->rules = (run_reply_rules){
        .tok = m->tok,
        .stop_strings = q->stops,
        .stop_string_count = q->stop_count,
        .ignores_stop_tokens = q->ignores_eos,
        .records_logprobs = q->wants_logprobs,
        .top_count = GGUF_MIN(q->top_logprobs, m->model->hp.vocabulary),
        .shown_markers = serve_is_chat(g) ? chat_answer_markers(q->tools.count > 0) : NULL,
        .drops_first_space = serve_is_chat(g) && gguf_adds_space_prefix(&m->source->keys),
    };
    return true;
}

static bool prepare(serve_job *job, const serve_models *models) {
    const serve_request *q = &job->request;
    gguf_error err;
    serve_generation *g = job->state = gguf_alloc(1, sizeof *g, &err);
    if (!g) return serve_break(&job->fault, &err);
    *g = (serve_generation){ job,
                             { { job->model } },
                             .side_count = 1,
                             .prompt_count = q->endpoint == SERVE_CHAT ? 1 : q->input_count,
                             .context = job->model->context,
                             .id = gguf_random(&job->random),
                             .created = (int64_t)time(NULL) };
    g->choice_count = g->prompt_count * q->choices;
    if (!(g->choices = gguf_alloc(g->choice_count, sizeof *g->choices, &err)))
        return serve_break(&job->fault, &err);
    return (!q->compare_with || add_other_side(g, models)) && set_rules(g) && serve_prompts_prepare(g);
}

/* Choice i of a prompt has the seed plus i. */
static bool start(serve_generation *g, serve_choice *c, gguf_error *err) {
    const serve_request *q = &g->job->request;
    size_t prompt = serve_prompt_of(g, c), most = q->max_tokens;
    uint64_t seed = (uint64_t)q->sampling.seed + (size_t)(c - g->choices) % q->choices;
    for (size_t i = 0; i < g->side_count; i++)
        most = GGUF_MIN(most, g->context - g->sides[i].prompts[prompt].count);
    if (serve_is_chat(g))
        chat_answer_begin(&c->answer, (gguf_str){ g->rendered.text.data, g->rendered.text.size }, q->tools);
    for (size_t i = 0; i < g->side_count; i++) {
        serve_side *side = &g->sides[i];
        run_request *r = &c->requests[i];
        *r = (run_request){ .reply = &c->replies[i],
                            .sampler = { &q->sampling, seed },
                            .context = side->prompts[prompt].count + most,
                            .scores_prompt = !i && q->echoes && q->wants_logprobs };
        if (!run_reply_begin(r->reply, &side->rules, &side->prompts[prompt], most, err) ||
            (g->side_count > 1 &&
             !(r->logits = gguf_alloc_aligned(side->model->model->hp.vocabulary, sizeof(float), err))))
            return false;
        run_scheduler_submit(&side->model->scheduler, r);
    }
    return true;
}

/* Sampling may overwrite the logits, so it gets a copy, in the runner's row, which is free between passes. */
static bool take_compared_token(serve_generation *g, serve_choice *c, gguf_error *err) {
    size_t count = g->job->model->model->hp.vocabulary;
    const float *own = c->requests[0].logits, *other = c->requests[1].logits;
    serve_comparison *all =
        gguf_grow(c->comparisons, &c->comparison_capacity, c->comparison_count + 1, sizeof *all, err);
    if (!all) return false;
    c->comparisons = all;
    if (!run_reply_step(&c->replies[0], &c->requests[0].sampler,
                        memcpy(g->job->model->runner->logits, own, count * sizeof *own), count, err))
        return false;
    int32_t token = c->replies[0].last_token;
    run_candidate ours, theirs[2];
    run_logprobs(own, count, token, 0, &ours);
    run_logprobs(other, count, token, 1, theirs);
    all[c->comparison_count++] = (serve_comparison){ token,
                                                     ours.logit,
                                                     theirs[0].logit,
                                                     theirs[1],
                                                     (float)run_logits_kld(own, other, count),
                                                     (float)run_logits_kld(other, own, count) };
    c->requests[0].has_logits = c->requests[1].has_logits = false;
    return run_reply_add(&c->replies[1], token, err);
}

static void let_go(serve_generation *g, serve_choice *c) {
    for (size_t i = 0; i < g->side_count; i++) {
        run_scheduler_cancel(&g->sides[i].model->scheduler, &c->requests[i]);
        run_sampler_free(&c->requests[i].sampler);
        free(c->requests[i].logits);
    }
    const run_reply *reply = c->replies;
    c->is_finished = true;
    g->finished++;
    g->job->completion_tokens += run_reply_tokens(reply).count + (reply->ending == RUN_AT_STOP_TOKEN);
    if ((size_t)(c - g->choices) % g->job->request.choices) return;
    g->job->prompt_tokens += reply->prompt_count;
    g->cached_tokens += reply->cached_count;
}

static bool follow(serve_generation *g, serve_choice *c, gguf_error *err) {
    const run_reply *reply = c->replies;
    for (size_t i = 0; i < g->side_count; i++)
        if (c->requests[i].failure.status) {
            *err = c->requests[i].failure;
            return false;
        }
    if (c->requests[0].has_logits && c->requests[1].has_logits && !take_compared_token(g, c, err))
        return false;
    if (!c->requests[0].has_read_prompt || (c->requests[0].has_logits && !c->comparison_count)) return true;
    if (serve_is_chat(g) &&
        !chat_answer_read(&c->answer, (gguf_str){ reply->text.data, reply->shown }, reply->ending, err))
        return false;
    if (reply->ending) let_go(g, c);
    if (g->job->request.streams) serve_write_chunks(g, c);
    return true;
}

/* No more choices start than can run, so that other requests do not queue behind them all. */
static bool advance(serve_job *job, bool *may_work) {
    serve_generation *g = job->state;
    gguf_error err;
    if (!g->started && !serve_prompts_are_ready(g)) {
        if (!*may_work) return true;
        *may_work = false;
        return serve_prompts_advance(g);
    }
    bool ok = true;
    for (serve_choice *c = g->choices; ok && c < g->choices + g->started; c++)
        ok = c->is_finished || follow(g, c, &err);
    while (ok &&
           g->started < GGUF_MIN(g->choice_count, g->finished + job->model->scheduler.settings.parallel))
        ok = start(g, &g->choices[g->started++], &err);
    if (!ok) return serve_break(&job->fault, &err);
    if (g->finished == g->choice_count) serve_write_end(g);
    return g->finished < g->choice_count;
}

static void stop(serve_job *job) {
    serve_generation *g = job->state;
    for (serve_choice *c = g->choices; c < g->choices + g->started; c++)
        if (!c->is_finished) let_go(g, c);
    for (serve_side *side = g->sides; side < g->sides + g->side_count; side++)
        while (side->taken) serve_pictures_give_back(&side->model->pictures, side->pictures[--side->taken]);
}

static void release(serve_job *job) {
    serve_generation *g = job->state;
    for (size_t i = 0; i < g->started; i++) {
        serve_choice *c = &g->choices[i];
        run_reply_free(&c->replies[0]);
        run_reply_free(&c->replies[1]);
        chat_answer_free(&c->answer);
        free(c->comparisons);
    }
    for (serve_side *side = g->sides; side < g->sides + g->side_count; side++) {
        for (size_t i = 0; side->prompts && i < g->prompt_count; i++) free(side->prompts[i].ids);
        free(side->prompts);
        free(side->pictures);
    }
    chat_prompt_free(&g->rendered);
    free(g->choices);
    free(g);
}

const serve_job_kind serve_generating = { prepare, advance, stop, release };
